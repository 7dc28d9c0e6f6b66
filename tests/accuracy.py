"""The error of each vector routine in units in the last place, against mpmath."""

import math
import sys

import mpmath as mp
import numpy as np

from tests.engine.direct import predictions
from tests.oracle import OPERATORS

# The most that each may be off. `python -m benchmarks.accuracy` prints what is measured.
# fmt: off
ULPS = {
    "exp": 2, "log": 1, "sin": 2, "cos": 2, "tanh": 3, "pow": 1, "tan": 4, "expm1": 2, "log1p": 2, "log2": 1,
    "log10": 1, "cbrt": 1, "sinh": 3, "cosh": 2, "asin": 3, "acos": 3, "atan": 2, "atan2": 2, "asinh": 2,
    "acosh": 3, "atanh": 3, "erf": 2, "erfc": 5, "erfcx": 5, "sigmoid": 3, "softplus": 3,
}
# fmt: on


def _arguments(rng, count):
    """Every binade of both signs, the usual range, and where results overflow, vanish or cancel."""
    sign = rng.choice([-1.0, 1.0], count)
    edges = rng.choice([1, 0.5, 26.5, 708.5, 709.78, 710.4, 745, math.pi / 2, math.pi, 1e6 * math.pi], count)
    kinds = [
        sign * 2.0 ** rng.uniform(-1074, 1023.99, count),
        sign * 10 ** rng.uniform(-3, 13, count),
        rng.uniform(-30, 30, count),
        rng.uniform(-1, 1, count),
        sign * edges * (1 + rng.normal(size=count) * 10 ** rng.uniform(-16, -1, count)),
    ]
    return np.choose(rng.integers(len(kinds), size=count), kinds)


def _exact(name, operands):
    # mpmath would spell these out to no purpose: beyond here the float64 result no longer changes.
    if name in ("exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "sigmoid"):
        operands = [max(-2000.0, min(operands[0], 2000.0))]
    elif name == "erfcx":
        operands = [max(-2000.0, operands[0])]
    elif name == "softplus" and abs(operands[0]) > 2000:
        return mp.mpf(max(operands[0], 0))
    return OPERATORS[name](*map(mp.mpf, operands))


def _ulps(value, exact):
    if mp.isnan(exact):
        return 0.0 if math.isnan(value) else math.inf
    if abs(exact) > sys.float_info.max:
        return 0.0 if abs(value) >= sys.float_info.max and value * mp.sign(exact) > 0 else math.inf
    return float(abs(value - exact) / math.ulp(float(exact))) if math.isfinite(value) else math.inf


def worst_error(name, count):
    rng = np.random.default_rng(0)
    columns = [_arguments(rng, count)]
    if name == "atan2":
        columns.append(_arguments(rng, count))
    if name == "pow":
        with np.errstate(all="ignore"):
            exponent = np.nan_to_num(
                rng.uniform(-760, 720, count) / np.log(np.abs(columns[0])), posinf=3, neginf=-3
            )
        columns.append(np.where((columns[0] < 0) & (np.abs(exponent) > 1), np.round(exponent), exponent))
    rows = np.column_stack(columns)
    values = predictions(f"{name}({', '.join(['x0', 'x1'][: len(columns)])})", rows)
    with mp.workdps(40):
        return max(
            _ulps(value, _exact(name, row)) for value, row in zip(values.tolist(), rows.tolist(), strict=True)
        )
