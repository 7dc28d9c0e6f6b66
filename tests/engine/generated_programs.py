"""Seeded NumPy programs that alias, view, cast and change their arrays in place.

A program grows a statement at a time, and keeps those that NumPy runs. It ends in a weighted sum of all its
variables, so a change that reaches the wrong one shows. Only texts made here are executed.
"""

import random
import re
import warnings
from collections.abc import Iterator

import numpy as np

ROWS = 11
_rng = np.random.default_rng(0)
COLUMNS = {"x": np.append(_rng.uniform(-3, 3, ROWS - 2), [0, 2]), "v": _rng.uniform(-2, 4, ROWS)}
THETA = np.array([1.7, -0.6, 2.3, 0.45])

# In a template, R is an array of rows, B one of booleans, P a short array, M a matrix with rows, S a scalar,
# L a list and G an iterator. N is a new name, K a small integer, O a sign and F a function of two operands.
_TEMPLATES = """
N = R; N = R[:]; N = R[...]; N = R.T; N = +R; N = -R; N = R.copy(); N = R.flatten(); N = R.ravel()
N = R.reshape(-1); N = R.squeeze(); N = np.asarray(R); N = np.array(R); N = np.asarray(R, dtype=float)
N = np.array(R, copy=False); N = np.atleast_1d(R); N = np.real(R); N = np.float64(R); N = R.real
N = R.astype(float); N = R.astype(int); N = R.astype(bool); N = R.astype(float, copy=False)
N = np.asarray(R, int); N = np.int64(R); N = sum([R]); N = np.sum([R], axis=0); N = np.nan_to_num(R)
N = R > S; N = R < R; N = R != 0; N = ~B; N = B & B; N = B | B; N = B ^ B; N = B + B; N = B * B; N = B + B + B
N = R & R; N = R | R; N = ~R; N = R ^ R; N = B & B ^ B; N = np.add(B, B); N = np.maximum(B, B); N = abs(R)
N = R O R; N = R O S; N = S O R; N = R O K; N = B O K; N = R // R; N = R % R; N = R ** 2; N = R / K
N = np.F(R, R); N = np.F(R, S); N = np.F(B, B); N = np.add(B, B, dtype=float); N = np.where(B, R, S)
N = np.where(B, K, K); N = np.where(B, B, B); N = np.where(R, R, K); N = np.select([B, B], [R, K], K)
N = np.sign(R); N = np.floor(R); N = np.round(R); N = np.square(R); N = np.exp(R / 9); N = np.sin(R)
N = np.reciprocal(R); N = np.clip(R, -1, 2); N = np.clip(R, -0.5, S); N = R.clip(min=0); N = np.negative(R)
N = np.zeros_like(R); N = np.ones_like(R); N = np.full_like(R, 2.5); N = np.full_like(R, S, dtype=float)
N = np.zeros(len(R)); N = np.zeros(R.shape, dtype=int); N = np.ones(R.size, bool); N = np.full(len(R), K)
N = np.full(R.shape, S); N = np.polyval(P, R); N = np.polyval(P[:1], R); N = np.logical_and(R, R)
R O= R; R O= S; R O= K; R /= 2; R //= 2; R **= 2; B &= B; B |= B; B ^= B; B += B; R[:] = R; R[...] = S
R[B] = S; R[B] = 2.7; R[B] O= S; R[R > 0] = K; B[B] = S; m = B → R[m] = R[m] O S; m = B → R[m] += R[m]
m = B → N = R[m] → N *= 2 → R[m] = N → N = R; R[:] += 1
np.F(R, R, out=R); N = np.F(R, S, out=R); np.F(R, R, out=R, where=B); np.add(R, R, R); np.abs(R, out=(R,))
N = np.divide(S, R, out=np.zeros_like(x), where=R != 0); np.divide(R, x, out=R, where=x != 0)
np.clip(R, -1, 1, out=R); np.nan_to_num(R, copy=False); np.greater(R, 0, out=R); np.negative(P, out=P)
N = np.mean(x); N = np.max(x, 0); N = x.min(axis=0); N = np.sum(x > 0); N = np.std(v, ddof=1)
N = np.any(x > 9)
N = P; N = P[1:]; N = P[:2]; N = P[::2]; N = P[::-1]; N = P[[0, 1]]; N = P.copy(); N = np.array(P)
N = np.asarray(P); N = P.astype(float); N = P.astype(int); N = P.flatten(); N = P.ravel(); N = P.reshape(-1)
N = P O S; N = P O P; N = P > 0; N = np.array([K, K]); N = np.array([K, S, S]); N = np.arange(3)
N = np.zeros(2)
N = np.ones(3, dtype=int); N = np.zeros_like(P); N = np.array([True, False]); N = np.concatenate([P, P])
N = P[[True, False]]; N = P.reshape(2, 2)[0]; N = P.reshape(2, 2).T.ravel(); N = (P[:, None] * P).sum(axis=0)
N = P[K]; N = P[-1]; N = P.sum(); N = np.max(P); N = np.prod(P); N = P.mean(); N = np.dot(P, P); N = len(P)
P O= S; P O= K; P O= P; P[K] = S; P[K] O= S; P[:2] = S; P[1:] = P[:-1]; P[:] = P[::-1]; P[P < 0] = K
P[[0, 1]] O= S; P[0], P[1] = P[1], P[0]; N, *_ = P; _, *N = P
N = R[:, None]; N = R.reshape(-1, 1); N = R[None, :]; N = np.column_stack([R, R]); N = np.array([R, R])
N = np.stack([R, R], axis=1); N = np.vstack([R, R]); N = R[:, None] O P; N = P[:, None] O R; N = M.T
N = M.copy(); N = M O S; N = M O M; N = M O P; N = M O R; N = np.hstack([M, M]); N = np.zeros((len(x), 2))
N = M[:, 0]; N = M[:, -1]; N = M[:, :1]; N = M[:, [0]]; N = M[0]; N = M[..., 0]; N = M[:, 0].ravel()
N = M.sum(axis=1); N = M.sum(axis=0); N = M.max(axis=-1); N = M.mean(axis=1, keepdims=True); N = M @ P
N = P @ M; N = M.ravel(); N = M.squeeze(); N = np.linalg.norm(M, axis=1); N = M.any(axis=1); N = sum(M)
M O= S; M O= P; M[:, 0] = R; M[:, -1] O= R; M[0] = R; M[B] = S; M[B, 0] = S; M[M < 0] = 0; M[:] = S
N = S O S; N = S > 0; N = (S > 0) + (S > 0); N = int(S); N = float(S); N = max(S, S); N = round(S); S O= S
N = [R, R]; N = [S, S]; N = L; N = L[:]; N = L + L; N = list(P); N = L.copy(); N = L[K]; N = sum(L)
N = np.array(L); N = [2 * e for e in L]; N = (L == L) * 1; L.append(R); L.extend(L); L += P; L *= 2
L[0] = R; L[K] O= S; for e in L: e O= 2; for e in P: e *= 2; for e in M: e += 1; for e in P: P[-1] += e
N = (e * S for e in L); N = (e + R for e in P); N = zip(P, L); N = enumerate(L); N = reversed(L)
N = reversed(P); N = sum(G); N = list(G); N = sum(a * b for a, b in G); for e in G: break
N = sum(a * b for a, b in zip(G, G)); N = sum(a * b for a, b in zip(G, P[:1])); N = twice(R); N = twice(S)
N = twice(P); N = twice(L)
"""
TEMPLATES = [each.strip() for each in re.split("[;\n]", _TEMPLATES) if each.strip()]
_OPENING = """\
def twice(a):
    a *= 2
    return a

def model(x, v, params):
"""


def _kinds(value):
    if isinstance(value, Iterator | list):
        return "L" if isinstance(value, list) else "G"
    if isinstance(value, np.generic | float | int):
        return "S"
    if not isinstance(value, np.ndarray) or not value.size:
        return ""
    if value.shape == (ROWS,):
        return "RB" if value.dtype == bool else "R"
    return "M" if value.ndim == 2 and value.shape.count(ROWS) == 1 else "P" if value.ndim == 1 else ""


def run(text):
    """What NumPy makes of a program, on copies of the columns and of theta."""
    scope = {"np": np}
    exec(text, scope)
    with warnings.catch_warnings(action="ignore"):
        return scope["model"](*(column.copy() for column in COLUMNS.values()), THETA.copy())


def _text(lines, result):
    return _OPENING + "".join(f"    {line}\n" for line in [*lines, f"return {result}"])


def _statement(rng, variables, new):
    def filled(slot):
        fixed = {
            "N": [new],
            "K": "012",
            "O": "+-*",
            "F": ["add", "multiply", "maximum", "divide", "subtract"],
        }
        names = [name for name, value in variables.items() if slot[0] in _kinds(value) and name not in "e_"]
        return rng.choice(fixed.get(slot[0]) or names + ["0.8", "params[0]"] * (slot[0] == "S"))

    return re.sub(r"(?<![\w])[RBPMSLGNKOF](?![\w])", filled, rng.choice(TEMPLATES)).split(" → ")


def _observed(name, value):
    kinds = _kinds(value)
    if "M" in kinds:
        axis = 1 - value.shape.index(ROWS)
        return [f"{name}[{':, ' * axis}{place}]" for place in range(value.shape[axis])]
    if kinds in ("P", "L"):
        return [f"{name}[{at}]" for at, item in enumerate(value[:8]) if _kinds(item) in ("S", "R", "RB")]
    return [name] * (kinds in ("S", "R", "RB"))


def program(seed):
    """A text, and NumPy's value of it on each row."""
    rng, lines = random.Random(seed), ["b = x > 0.5"]
    variables = run(_text(lines, "locals()"))
    for _ in range(rng.randint(3, 14)):
        for _ in range(20):
            try:
                longer = [*lines, *_statement(rng, variables, f"a{len(lines)}")]
                variables, lines = run(_text(longer, "locals()")), longer
                break
            except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, SyntaxError):
                continue
    parts = [part for name, value in variables.items() if name not in "e_" for part in _observed(name, value)]
    text = _text(lines, " + ".join(f"{1 + at / 7:.3f} * {part}" for at, part in enumerate(parts)))
    return text, run(text)
