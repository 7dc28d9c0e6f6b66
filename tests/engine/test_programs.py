"""Programs are held to NumPy's own run of the same text."""

import math
import random
import re

import numpy as np
import pytest
import sympy
from numpy import tanh

from benchmarks.programs import as_numpy_runs_it
from examples.score_programs import PARAMETERS, PROGRAMS, oscillator
from srgrad import InvalidExpression, InvalidRequest, TooLarge
from tests.engine import generated_programs as generated

COLUMNS = oscillator(60)
T, X, V = (COLUMNS[name] for name in "txv")
THETA = np.random.default_rng(1).uniform(0.3, 1.5, PARAMETERS)


@pytest.fixture(scope="module")
def data(local):
    return local.register(COLUMNS)


@pytest.mark.parametrize("number", range(50))
def test_values_and_gradient_are_numpys(data, number):
    text = PROGRAMS[number]
    model = as_numpy_runs_it(text, COLUMNS)
    np.testing.assert_allclose(data.predict(text, THETA), model(THETA), 1e-11, 1e-13)
    steps = 1e-6 * np.eye(PARAMETERS)
    losses = [
        [np.mean((model(THETA + sign * step) - COLUMNS["a"]) ** 2) for sign in (1, -1)] for step in steps
    ]
    expected = -np.diff(losses)[:, 0] / 2e-6
    np.testing.assert_allclose(data.evaluate(text, THETA).gradient, expected, 1e-6, 1e-8 * np.max(losses))


@pytest.mark.parametrize("number", range(50))
def test_its_canonical_text_and_its_formula_read_back(data, number):
    names = [f"c{index}" for index in range(PARAMETERS)]
    tree = data.compile(PROGRAMS[number], parameters=names)
    assert data.compile(tree.expression).id == tree.id
    fit = data.fit(PROGRAMS[number], THETA, max_iterations=3, formula=True)
    assert data.evaluate(fit.formula).loss == pytest.approx(fit.loss, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u = t0*x\nu*u + u", (2 * X) ** 2 + 2 * X),
        ("u = t0*x; w = u + 1; a = u*w", 2 * X * (2 * X + 1)),
        ("    k = params[1]  # rate\r\n\r\n    return k*x^2\r\n", 3 * X**2),
        ("```python\ndef f(t, x, v, params):\n    return params[0]*v\n```", 2 * V),
        ("lambda v, x, theta: theta[0]*v - x", 2 * V - X),
        ("def f(s, *p): return p[1]*s", 3 * T),
        ("def f(p, s): return p[1]*s", 3 * T),
        ("def f(α, β, params):\n    'ünï \\d code'\n    θ = params[0]\n    return θ*α − β²", 2 * T - X**2),
        (
            "def f(X, params):\n    t, x, v = X.T\n    return x*X.shape[1] + X.mean(axis=0)[2]",
            3 * X + V.mean(),
        ),
        ("def f(t, x, v): return (x > 0) + (v > 0)", (X > 0) + (V > 0)),
        ("u = x > 0\nu + (v > 0)", 1.0 * (X > 0) + (V > 0)),
        ("u = x > 0\nu ^ (v > 0)", (X > 0) ^ (V > 0)),
        ("x // 0.3 + sum(params)", X // 0.3 + 5),
        ("params[0] = abs(-params[1])\nparams[0]*x + np.finfo(float).eps", 3 * X + np.finfo(float).eps),
        (
            "from numpy import *\nwhere(x > 0, sinc(x), -inf).clip(-e, None)",
            np.where(X > 0, np.sinc(X), -np.e),
        ),
        ("import numpy as xp\nxp.std(x, ddof=1) + len(x)", np.full(60, X.std(ddof=1) + 60)),
        ("a = x + 0\na[v > 0] += 1\na", X + (V > 0)),
        ("return " + " + ".join(["x"] * 2000), 2000 * X),
    ],
)
def test_meanings(data, text, expected):
    np.testing.assert_allclose(data.predict(text, [2, 3]), expected, 1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "np.clip(a, -1, b)", "np.fmax(a, b)", "np.fmin(a, b)", "np.nan_to_num(a)", "np.hypot(a, b)",
        "np.nan_to_num(a, nan=1, posinf=2, neginf=3)", "np.ones_like(a)", "np.full_like(a, 3)",
        "np.heaviside(a, b)", "np.logaddexp(a, b)", "np.logaddexp2(a, b)", "np.sinc(a)", "np.trunc(a)",
        "np.deg2rad(a)", "np.rad2deg(a)", "np.isnan(a)", "np.isinf(a)",
        "np.isfinite(a)", "np.logical_xor(a, b)", "np.round(a, 1)", "np.around(a, -1)",
        "np.float_power(a, b)", "np.copysign(a, np.nan_to_num(b))", "np.fmax(np.log(a), 0)",
        "np.fmin(a // (0*np.sign(b)), 1)",
    ],
)  # fmt: skip
def test_numpys_functions_at_zeros_infinities_and_nan(local, text):
    values = [0.0, -0.0, 0.25, -1.0, 17.5, 1e-200, math.inf, -math.inf, math.nan]
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    # A dataset holds only finite cells, so each operand is a quotient.
    columns = {}
    for name, column in (("a", a), ("b", b)):
        columns[f"{name}1"] = np.where(np.isfinite(column), column, np.nan_to_num(np.sign(column)))
        columns[f"{name}2"] = 1.0 * np.isfinite(column)
    data = local.register(columns, np.zeros(len(a)))
    with np.errstate(all="ignore"):
        expected = eval(text, {"np": np, "a": a, "b": b}).astype(float)
    found = data.predict(f"a = a1/a2\nb = b1/b2\n{text}")
    np.testing.assert_allclose(found, np.where(np.isfinite(expected), expected, np.nan), 1e-14, 1e-16)


def test_generated_programs_give_numpys_value_or_are_refused(local):
    texts, expected = zip(*map(generated.program, range(2500)), strict=True)
    data = local.register(generated.COLUMNS, np.zeros(generated.ROWS))
    results = data.predict_batch(texts, [generated.THETA] * len(texts))
    for text, values, result in zip(texts, expected, results, strict=True):
        if not result.error:
            finite = np.where(np.isfinite(values), values, np.nan)
            np.testing.assert_allclose(result.predictions, finite, 1e-9, 1e-9, err_msg=text)
    assert sum(result.error is None for result in results) > 0.75 * len(texts)


@pytest.mark.parametrize(
    "body",
    [
        "r = np.zeros_like(x); np.divide(params[0], np.floor(x), out=r, where=np.floor(x) != 0); return r",
        "r = x.flatten(); r += 1; return r*x",
        "first = params[:2]; first *= 2; return params[0]*x + params[1]",
        "r = np.zeros(len(x), dtype=int); r[x > 0] = 2.7; return r*v",
        "terms = (p*x for p in params); return sum(terms) + sum(terms)",
        "return x/np.max(x, 0)",
        "return (v[:, None]**np.arange(3) * params[:3]).sum(axis=1)",
        "return np.exp(-(x[:, None] - params[None, :3])**2) @ params[3:6]",
        "return (params[0]*v[:, None] + x.reshape(-1, 1)).ravel()",
        "r = params[0]*x\n    if not np.all(np.isfinite(r)): return np.zeros_like(x)\n    return r + v",
        "r = params[0]*x\n    if np.isnan(r).any() or np.isinf(r).any(): r = np.nan_to_num(r)\n    return r",
        "if np.any(t < 0) or not np.isfinite(params).all():\n        raise ValueError\n    return np.sqrt(t)",
        "r = np.exp(9999*params[0]*x)\n    if np.any(np.isnan(r)): return 0*x\n    return 1/(1 + r)",
        "import math\n    try: return x*math.exp(params[0])/math.log(2*math.pi)\n    except: return v",
        "if np.any(x < 0):\n        x = x - x.min()\n    return np.sqrt(x)",
        "x = x if isinstance(x, np.ndarray) and x.ndim == 1 else 0; return np.minimum(x, float('inf'))",
    ],
)
@pytest.mark.parametrize("ending", ["", "\ndef run_search():\n    return equation"])
def test_idioms(data, body, ending):
    text = f"def equation(t, x, v, params):\n    {body}{ending}"
    with np.errstate(over="ignore"):
        expected = as_numpy_runs_it(text, COLUMNS)(THETA.copy())
    np.testing.assert_allclose(data.predict(text, THETA), expected, 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("return 0*x if np.all(np.isnan(np.log(t0*x))) else x", "np.where"),
        ("return x + np.sum(np.zeros((2, 0)))", "empty"),
        ("return x + np.sum(np.zeros(0).reshape(10**9, 0), axis=0)", "empty"),
        ("h = zip(list(h) for a in [1, 2])\nreturn list(h)", "through itself"),
    ],
)
def test_oddities_are_refused(data, text, reason):
    with pytest.raises(InvalidExpression, match=reason):
        data.predict(text, [1])


def test_a_guard_that_fires_leaves_no_finite_answer(data):
    text = "r = np.log(t0*x)\nif not np.all(np.isfinite(r)):\n    return 0*x\nreturn np.where(x > 0, r, 1)"
    assert data.evaluate(text, [1]).status == "non_finite"


def test_numpys_second_argument_is_the_axis_in_a_formula_too(data):
    np.testing.assert_allclose(data.predict("x/np.max(x, 0) + np.min(v, -1)"), X / X.max() + V.min())
    np.testing.assert_allclose(data.predict("max(x, 0)"), np.maximum(X, 0))
    with pytest.raises(InvalidExpression, match=r"np\.maximum"):
        data.predict("np.max(x, v)")


def test_a_value_used_twice_stays_one_node(data):
    text = "u = t0*x\n" + "u = sin(u) + 0.5*u\n" * 300 + "u"
    expected = 1.2 * X
    for _ in range(300):
        expected = np.sin(expected) + 0.5 * expected
    tree = data.compile(text)
    assert tree.nodes == 3 + 5 * 300
    assert data.compile(tree.expression).id == tree.id
    np.testing.assert_allclose(data.predict(tree, [1.2]), expected, 1e-12)
    assert data.fit(text).status == data.report(text, [1.2]).status == "ok"
    [result] = data.submit([tree], [[1.2]], "evaluate").wait()
    assert result.loss == data.evaluate(text, [1.2]).loss


def test_a_program_without_shared_values_has_its_formulas_id(data):
    program = "def f(t, x, v, params):\n    decay = np.exp(-params[1]*t)\n    return decay*params[0] - 2.5"
    assert data.compile(program).id == data.compile("t0*exp(-t1*t) - 2.5").id


def test_odd_names_and_deep_parts_read_back_from_a_program(local):
    data = local.register({"lambda": X, "v0": V, "a.b": T, "w 1": ["p", "q"] * 30, "y": X}, categories="w 1")
    text = "u = logical_and(`lambda`, v0) + a.b*t0[`w 1`]\nfor _ in range(500): u = cos(u)\npow(u > 0, u < 1)"
    tree = data.compile(text)
    assert (data.compile(tree.expression).id, tree.names) == (tree.id, ("t0[p]", "t0[q]"))


def test_a_shared_parameter_is_linear_only_if_it_is_so_everywhere(local):
    data = local.register({"x": X, "y": 3 * X + 9 * X**2})
    assert data.fit("u = t0*x\nu + u*u", [0.5]).theta == pytest.approx([3])
    assert data.fit("u = t0*x\nu + u + t1*x^2", [0.5, 0.5], max_iterations=1).theta == pytest.approx([1.5, 9])


def test_a_literal_is_lifted_once_and_in_the_order_of_the_text(data):
    text = "k = 0.5\ndef g(u): return -2.5*u\n1.5*g(k*x) + g(v)*k + 2"
    tree = data.compile(text, literals="parameters")
    assert tree.theta == (0.5, -2.5, 1.5)
    np.testing.assert_allclose(data.predict(tree, [2, 3, 5]), 30 * X + 6 * V + 2)


def test_thetas_length_is_each_items_own(data):
    results = data.predict_batch(["params[-1]*x"] * 3, [[1], [1, 2], [1, 2, 3]])
    assert [result.predictions[0] / X[0] for result in results] == pytest.approx([1, 2, 3])
    assert len(data.fit("np.polyval(params, x)", [None] * 4).theta) == 4
    assert data.fit("def f(x, k, c): return k*x + c", {"k": None, "c": None}).names == ["k", "c"]


def test_statistics_are_the_datasets_on_any_rows_and_on_shards(local, data):
    text = "(x - mean(x))/std(x) + max(abs(v)) + min(t)"
    shift = abs(V).max() + T.min()
    assert data.predict(text, X=[[0, 5, 0]]) == pytest.approx((5 - X.mean()) / X.std() + shift, rel=1e-14)
    assert data.predict(text, rows=[3]) == pytest.approx((X[3] - X.mean()) / X.std() + shift, rel=1e-14)
    assert local.register(COLUMNS, shard_bytes=500).compile(text).id == data.compile(text).id
    long = 1e9 + np.random.default_rng(0).normal(size=600_000)
    assert local.register(long, long).predict("std(x0)", rows=[0]) == pytest.approx(long.std(), rel=1e-9)


def test_the_cause_of_a_bad_result_in_a_program(data):
    cause = data.evaluate("u = t0*x\nw = log(u*u - 9)\nw + w", [1], explain=True).cause
    assert (cause["expression"], cause["of"]) == ("v0 = t0*x; log(v0*v0 - 9)", "value")
    cause = data.evaluate("u = t0 - 1\nw = sqrt(u)\nw*x + u", [1], explain=True).cause
    assert (cause["expression"], cause["of"]) == ("sqrt(t0 - 1)", "derivative")


def test_sympy_has_the_shared_values(data):
    t0, x = sympy.symbols("t0 x")
    assert data.compile("u = sin(t0*x)\nu*u + diff(u, x)").sympy() == (
        sympy.sin(t0 * x) ** 2 + t0 * sympy.cos(t0 * x)
    )


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        ("u = x\nreturn u + np.random.normal(size=len(x))", 2, "random"),
        ("import random\nu = x\nreturn u*random.random()", 3, "random"),
        ("np.random.gamma(x)", 1, "random"),
        ("u = x\nwhile True:\n    u = u + 1\nreturn u", 2, "while"),
        ("def f(x, params):\n    return f(x, params)", 2, "recursion"),
        ("def g(u): return f(u, 0)\ndef f(x, params):\n    return g(x)", 1, "recursion"),
        ("def f(x, params):\n    if x > 0:\n        return x\n    return 0", 2, "np.where"),
        ("def f(x, params):\n    if params[0] > 0:\n        return x\n    return 0", 2, "np.where"),
        ("u = 0\nfor value in x:\n    u += value\nu", 2, "rows"),
        ("u = 0\nfor i in range(len(x)):\n    u += x[i]\nu", 2, "rows"),
        ("u = x\nu - u[0]", 2, "single rows"),
        ("u = x\nnp.cumsum(u)", 2, "other rows"),
        ("u = x\nnp.diff(u, v)", 2, "other rows"),
        ("u = t0*x\nu/np.max(u)", 2, "features alone"),
        ("u = x\nnp.max(u, v)", 2, "np.maximum"),
        ("u = x\nnp.max(u, 0.0)", 2, "np.maximum"),
        ("u = x\nnp.add(u, v, t)", 2, "nest the calls"),
        ("u = x\nnp.divide(1, u, where=u != 0)", 2, "`out`"),
        ("u = x.astype(int)\nreturn u & 3", 2, "bits"),
        ("u = np.where(x > 0, 1, 0)\nu *= 0.5\nu", 2, "dtype=float"),
        ("u = x[:, None]\n(u - v).sum(axis=1)", 2, "row by row"),
        ("u = t0*x\nif np.any(u > 1): u = x\nu", 2, "np.where"),
        ("try:\n    u = math.log(x)\nexcept ValueError:\n    u = 0\nu*x", 2, "may raise"),
        ("def c(k): return lambda f: f\n@c(1)\ndef f(x, params): return x", 3, "decorator"),
        ("g = (sum(g) for _ in [1])\nreturn sum(g)", 1, "itself"),
        ("u = x\nnp.sum([u, v])", 2, "axis=0"),
        ("u = x\nnp.mean(u[u > 0])", 2, "all the rows"),
        ("u = x\nu[u > 0] + v", 2, "different rows"),
        ("u = x\nreturn u, v", 2, "several values"),
        ("def f(x, params):\n    u = x", 1, "None"),
        ("def f(x, a, b, c, d): return a*x", 1, "`parameters`"),
        ("def f(v, s, r): return s", 1, "no feature"),
        ("def f(x, params): return x\ndef g(x, params): return v", 2, "both"),
        ("u = x\nreturn params[-1]*u", 2, "theta's length"),
        ("u = x\nreturn sinc(u)", 2, "np.sinc"),
        ("u = x\nreturn u + w", 2, "unknown name 'w'"),
        ("u = x\nreturn (u +", 2, "never closed"),
        ("u = 2*x\nx = u + 1", 2, "the target is 'a'"),
        ("import os\nos.system('true')", 2, "unknown function"),
        ("u = x\nreturn u.__class__", 2, "unknown attribute"),
        ("u = x\nreturn eval('u')", 2, "unknown function"),
    ],
)
def test_the_rest_is_refused_with_its_line_and_reason(data, text, line, reason):
    with pytest.raises(InvalidExpression, match=f"^line {line}, .*{re.escape(reason)}") as refused:
        data.compile(text)
    assert text[: refused.value.position].count("\n") == line - 1


@pytest.mark.parametrize(
    "text",
    [
        "u = x\nfor i in range(10**9): u = u + i\nu",
        "u = x\nfor i in range(9999):\n  for j in range(9999): pass\nu",
        "u = x\nfor i in range(15000): u = u + v\nu",
        "u = [x]\nfor i in range(99): u = u + u\nsum(u)",
        "u = [x]\nfor i in range(99): u = [u, u]\nnp.sin(u)",
        "u = [x]*10**15\nx",
        "u = []\nu.append(u)\nnp.sin(u)",
        "\n".join(["def f0(u): return u", *(f"def f{n + 1}(u): return f{n}(f{n}(u))" for n in range(30))]),
        "u = 1\nreturn " + "-" * 5000 + "x",
        "u = 1\nreturn " + "x**" * 500 + "x",
        "u = 1\n" * 100_000,
        "diff(" * 30 + "sin(t0*x)" + ", x)" * 30,
        "+".join(["diff(x*x, x)"] * 101),
    ],
    ids=range(13),
)
def test_a_program_past_a_limit_is_refused(data, text):
    with pytest.raises(TooLarge):
        data.compile(text)


def test_mangled_programs_are_read_or_refused(data):
    rng, texts = random.Random(0), []
    pieces = [re.findall(r"\w+|\s+|.", text) for text in PROGRAMS]
    for _ in range(3000):
        tokens = list(rng.choice(pieces))
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(tokens))
            tokens[at] = rng.choice(
                [new for new in rng.choice(pieces) if new.isalnum() == tokens[at].isalnum()]
            )
        texts.append("".join(tokens))
    results = data.evaluate_batch(texts, [THETA] * len(texts))
    codes = {result.error and result.error.code for result in results}
    assert codes <= {None, "invalid_expression", "invalid_theta", "too_large"}
    assert 100 < sum(result.error is None for result in results) < 2500


SCALE = 2.5


def softened(u, width=SCALE):
    return tanh(u / width)


def test_the_client_takes_a_function_with_what_it_uses(data):
    weights = np.array([0.5, -1.0])

    def model(t, x, v, params):
        """It uses a helper, a global, a closure and a module."""
        return params[0] * softened(x) * SCALE + sum(w * math.pi * v for w in weights)

    np.testing.assert_allclose(data.predict(model, [2]), model(T, X, V, [2]))
    np.testing.assert_allclose(data.predict(lambda x, k: k * np.exp(x), {"k": 2}), 2 * np.exp(X))
    with pytest.raises(InvalidRequest, match="COLUMNS"):
        data.predict(lambda x: x * COLUMNS["v"])
