"""SymPy's expression for a tree has the tree's own values."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import sympy

from srgrad_engine.operators.table import ARITIES, CODES
from tests.oracle import OPERATORS

POINTS = -2.5, -0.7, -0.2, 0.0, 0.0005, 0.5, 1.5, 2.0


@pytest.fixture(scope="module")
def data(local):
    return local.register(np.random.default_rng(0).uniform(1, 2, (20, 4)))


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_keeps_its_meaning(data, name):
    features = [f"x{at}" for at in range(ARITIES[CODES[name]])]
    expression = data.compile([*features, name]).sympy()
    checked = 0
    for point in itertools.product(POINTS if len(features) < 3 else (-0.7, 0.0, 2.0), repeat=len(features)):
        with mp.workdps(40):
            expected = OPERATORS[name](*map(mp.mpf, point))
        no_width = name == "voigt_profile" and point[1] <= 0
        if mp.isfinite(expected) and not no_width and not (name in ("atan2", "mod", "rem") and point[1] == 0):
            exact = dict(zip(features, map(sympy.Rational, point), strict=True))
            assert float(expression.subs(exact)) == pytest.approx(float(expected), rel=1e-12), point
            checked += 1
    assert checked


def test_names_become_symbols_and_are_never_run(local):
    x = np.linspace(1, 2, 9)
    odd = "__import__('os').abort()"
    data = local.register({odd: x, "gamma": x**2, "y": 3 * x - x**2})
    tree = data.compile(f"a*`{odd}` + b*gamma + gamma(pi)", parameters=["a", "b"])
    a, b, gamma = sympy.symbols("a b gamma")
    assert tree.sympy() == a * sympy.Symbol(odd) + b * gamma + sympy.gamma(sympy.pi)


@pytest.mark.parametrize(
    "model",
    ["x0 - t0*x1", "x0 + t0*x1", "-t0*x1 + x0", "x0 - t0", "x0 - -(t0*x1)", "x0 - t0/x1", "t0^2 - x0"],
)
@pytest.mark.parametrize("value", [-1.5, 1.5])
def test_a_fitted_formula_has_no_double_sign(data, model, value):
    fit = data.fit(model, [value], max_iterations=0, formula=True)
    assert "--" not in fit.formula.replace(" ", "")
    assert "+-" not in fit.formula.replace(" ", "")
    expected = data.predict(model, [value], [[2.0, 3.0, 0.0]])
    assert data.predict(fit.formula, None, [[2.0, 3.0, 0.0]]) == expected
    assert float(fit.sympy().subs({"x0": 2, "x1": 3})) == pytest.approx(expected[0])
