"""A request's own functions are held to Python's run of the same text, a row at a time."""

import math
import random

import numpy as np
import pytest

from srgrad import InvalidExpression, TooLarge

FUNCTIONS = """
import math
import operator
import numpy as np

SMALL = 1e-3

def div(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 7.5

def log(a):
    return math.log(abs(a)) if abs(a) > SMALL else -2.5

def root(a):
    try:
        value = math.sqrt(a)
    except (ValueError, OverflowError):
        value = 0.25
    finally:
        shift = 1
    return value + shift

def exp(a):
    try:
        return min(math.exp(800 * a), 9.0)
    except OverflowError:
        return -1.0

def steps(a, b, low=-0.5):
    if low < a < 1 and not b:
        return b
    elif a == b or a > 2:
        a += 1
    return -a * a

def checked(a):
    try:
        if a < 0:
            raise ValueError("negative")
        return math.log(a)
    except ValueError:
        return a

def masked(a, b):
    with np.errstate(divide="ignore", invalid="ignore"):
        x = np.divide(a, b)
        if isinstance(x, np.ndarray):
            x[np.isinf(x)] = 1
            x[np.isnan(x)] = 1
        elif np.isinf(x) or np.isnan(x):
            x = 1
    return x

def power(a, b):
    try:
        return pow(abs(a), b) if abs(a) < 9 and abs(b) < 9 else 0
    except ZeroDivisionError:
        return 1.25

def positive(a):
    try:
        assert a > 0
        return a
    except AssertionError:
        return 0.75

def whole(a):
    try:
        return int(a * 1e308 * 1e308) + math.floor(a)
    except OverflowError:
        return 0.5

def like(a):
    return np.ones(np.shape(a)) + a

second = lambda a, b: b
minus = operator.neg
"""
ARITIES = {
    "div": 2,
    "log": 1,
    "root": 1,
    "exp": 1,
    "steps": 2,
    "checked": 1,
    "masked": 2,
    "power": 2,
    "positive": 1,
    "whole": 1,
    "like": 1,
    "second": 2,
    "minus": 1,
}
X, V = (grid.ravel() for grid in np.meshgrid(*[[-2.0, -0.25, 0.0, 5e-4, 0.5, 1.0, 3.0]] * 2))


@pytest.fixture(scope="module")
def data(local):
    return local.register({"x": X, "v": V, "y": X + V})


def random_tree(rng, depth):
    """As a nested tree, a postfix list and a text."""
    if not depth or rng.random() < 0.2:
        leaf = rng.choice(["x", "v", "t0", 1.5, -2])
        return leaf, [leaf], str(leaf)
    name = rng.choice([*ARITIES, "add"])
    nested, postfix, texts = zip(
        *(random_tree(rng, depth - 1) for _ in range(ARITIES.get(name, 2))), strict=True
    )
    listed = [token for tokens in postfix for token in tokens]
    return {"op": name, "args": list(nested)}, [*listed, name], f"{name}({', '.join(texts)})"


TREES = [random_tree(random.Random(seed), 4) for seed in range(300)]


def test_values_are_pythons(data):
    scope = {"add": lambda a, b: a + b, "t0": 0.75}
    exec(FUNCTIONS, scope)
    texts = [text for _, _, text in TREES]
    for text, result in zip(
        texts, data.predict_batch(texts, [[0.75]] * 300, functions=FUNCTIONS), strict=True
    ):
        code = compile(text, "<tree>", "eval")
        # Python's own floats, which raise where NumPy's would not.
        plain = {name: lambda *a, f=scope[name]: float(f(*map(float, a))) for name in ARITIES}
        expected = [
            eval(code, scope | plain | {"x": x, "v": v}) for x, v in zip(X.tolist(), V.tolist(), strict=True)
        ]
        np.testing.assert_allclose(result.predictions, expected, 1e-9, 1e-12, err_msg=text)


@pytest.mark.parametrize("literals", ["constants", "parameters"])
def test_every_notation_gives_one_tree_whose_text_needs_no_functions(data, literals):
    for nested, postfix, text in TREES[:60]:
        notations = (
            nested if isinstance(nested, dict) else text,
            postfix,
            text,
            f"y = {text}",
            f"return {text}",
        )
        trees = [data.compile(each, functions=FUNCTIONS, literals=literals) for each in notations]
        assert len({tree.id for tree in trees[:3]} | {data.compile(trees[0].expression).id}) == 1, text
        values = [data.predict(tree, [0.75] * (tree.parameters - len(tree.theta))) for tree in trees]
        np.testing.assert_allclose(values, [values[0]] * 5, 1e-12, err_msg=text)


def test_only_the_expressions_literals_are_lifted_and_each_once(data):
    tree = data.compile("div(1.5, 2.5*x) + log(0.5)", functions=FUNCTIONS, literals="parameters")
    assert tree.theta == (1.5, 2.5, 0.5)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(data.predict(tree, [3, 4, 0]), np.where(X == 0, 7.5, 3 / (4 * X)) - 2.5)


def test_the_gradient_ignores_the_branch_not_taken(data):
    found = data.evaluate("div(t0, x) + log(t1*v)", [2, 3], functions=FUNCTIONS)
    step = 1e-6 * np.eye(2)
    losses = [
        [data.evaluate("div(t0, x) + log(t1*v)", [2, 3] + s * h, functions=FUNCTIONS).loss for s in (1, -1)]
        for h in step
    ]
    assert found.gradient == pytest.approx(-np.diff(losses)[:, 0] / 2e-6, rel=1e-4)


def test_they_shadow_only_their_own_request_and_bare_names(data):
    own = "def sin(a): return 2*a"
    assert data.predict("sin(x) + np.sin(x)", functions=own) == pytest.approx(2 * X + np.sin(X))
    assert data.predict("sin(x) + np.sin(x)") == pytest.approx(2 * np.sin(X))
    assert data.predict("sin(X0)", functions=own, dialect="gplearn") == pytest.approx(2 * X)
    # A name that is only imported is no function of the request's.
    assert data.predict("log(X0)", functions="from math import log", dialect="gplearn")[2] == 0


def test_a_loss_and_a_job_may_call_them(data):
    options = {
        "functions": "def twice(a): return 2*a",
        "loss": {"expression": "twice(prediction - target)^2"},
    }
    [result] = data.submit(["twice(t0)*x"], [[0.5]], "evaluate", **options).wait()
    assert result.loss == pytest.approx(4 * np.mean(V**2))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("def f(a:\n  return a", "in `functions`, line 1"),
        ("def f(a):\n    return a*x", "in the function 'f', line 2, .*unknown name 'x'"),
        ("def f(a): return t0*a", "no parameter"),
        ("def f(a, b): return a", "lacks the argument 'b'"),
        ("def f(a): return a - np.mean(a)", "features alone"),
        ("def f(a): return a/len(a)", "number of rows"),
        ("def f(a): return a if np.all(np.isfinite(a)) else 0", "np.where"),
        ("def f(a):\n    r = a**0.5\n    return 1 if isinstance(r, complex) else r", "complex"),
        ("def f(a):\n    try: return float(a**0.5)\n    except: return 1", "complex"),
        (
            "def f(a):\n    try: return 1/np.abs(a)\n    except ZeroDivisionError: return 1",
            "NumPy's would not",
        ),
        ("def f(a):\n    try: return math.log(2, a)\n    except ValueError: return 1", "math.log"),
        ("def f(a): return f(a)", "recursion"),
        ("def f(a): return (a > 0) + (a > 1)", "Python adds two conditions"),
        ("def f(a):\n    b = a\n    b += 1\n    return a", "other name"),
        ("def f(a):\n    if a > 0: return a", "None"),
        (
            "def f(a):\n    try:\n        with np.errstate(all='raise'): return 1/a\n    except: return 0",
            "np.where",
        ),
    ],
)
def test_the_rest_is_refused_with_its_line(data, text, reason):
    with pytest.raises(InvalidExpression, match=reason):
        data.predict("f(x)", functions=text)


def test_one_that_cannot_be_read_harms_only_its_callers(data):
    text = "def good(a): return a\ndef bad(a):\n    while a: pass"
    good, bad = data.evaluate_batch(["good(x)", "bad(x)"], functions=text)
    assert (good.loss, bad.error.code) == (pytest.approx(np.mean(V**2)), "invalid_expression")


def test_calls_cannot_pass_the_limits(data):
    long = "def f(a):\n    for _ in range(3000): a = math.sin(a)\n    return a"
    branching = "def f(a):\n    for i in range(40):\n        if a > i: a = a + 1\n    return a"
    for text, functions in (
        ("f(" * 5000 + "x" + ")" * 5000, long),
        ("f(f(f(f(f(f(f(x)))))))", long),
        ("f(x)", branching),
    ):
        with pytest.raises(TooLarge):
            data.compile(text, functions=functions)
    # The client halves a batch whose calls add too many nodes.
    results = data.predict_batch([f"f(x + {at})" for at in range(1500)], X=[[0, 0]], functions=long)
    assert math.isfinite(results[-1].predictions[0])
