"""These walk the operator table, so a new entry is tested by existing."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import sympy

from scripts.derive_coefficients import module_text
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.vector import coefficients
from tests import oracle
from tests.accuracy import ULPS, worst_error
from tests.engine.direct import predictions

ARITY = {operator.name: ARITIES[code] for code, operator in BY_CODE.items() if operator.public}


@pytest.fixture(scope="module")
def one_row(local):
    return local.register({"y": [0.25]})


@pytest.mark.parametrize("name", ARITY)
def test_value_gradient_and_hessian_match_mpmath(one_row, name):
    rng = np.random.default_rng(1)
    expression = f"{name}({', '.join(f't{place}' for place in range(ARITY[name]))})"

    def loss(point):
        return (oracle.OPERATORS[name](*point) - 0.25) ** 2

    defined = 0
    for theta in (
        rng.uniform(-2.5, 3, (12, ARITY[name])) * (0.14 if name == "lambertw_lower" else 1)
    ).tolist():
        value, gradient = oracle.value_and_gradient(loss, theta)
        result = one_row.evaluate(expression, theta)
        if math.isnan(value):
            assert result.status == "non_finite"
            continue
        defined += 1
        assert result.loss == pytest.approx(value, rel=1e-13)
        assert result.gradient == pytest.approx(gradient, rel=1e-11, abs=1e-30)
        curvature = one_row.derivatives(expression, theta, hessian=True)["hessian"]
        assert curvature == pytest.approx(np.array(oracle.hessian(loss, theta)), rel=1e-9, abs=1e-20)
    assert defined


@pytest.mark.parametrize("name", ULPS)
def test_error_over_the_whole_range(name):
    assert worst_error(name, 1500) <= ULPS[name]


SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.0,
    -3.0,
    5e-324,
    -1e-310,
    1.7e308,
    -1.7e308,
    math.inf,
    -math.inf,
    math.nan,
]
IN_NUMPY = {
    **{name: getattr(np, name) for name in ULPS if hasattr(np, name)},
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "erfcx": scipy.special.erfcx,
    "sigmoid": scipy.special.expit,
    "softplus": lambda a: np.logaddexp(0, a),
    "sqrt": np.sqrt,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


@pytest.mark.parametrize("name", IN_NUMPY)
def test_special_values_are_those_of_the_c_library(name):
    rows = np.array(list(itertools.product(SPECIAL, repeat=ARITY[name])))
    with np.errstate(all="ignore"):
        expected = IN_NUMPY[name](*rows.T)
    values = predictions(f"{name}({', '.join(f'x{place}' for place in range(ARITY[name]))})", rows)
    np.testing.assert_allclose(values, expected, rtol=1e-15, atol=1e-323)
    if name not in ("min", "max"):
        assert np.signbit(values[expected == 0]).tolist() == np.signbit(expected[expected == 0]).tolist()


SMOOTH = "add sub mul div pow powabs aq id abs sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt sqrtabs cbrt square log logabs exp recip cube neg erf softplus min max atan2"  # noqa: E501


def random_postfix(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return [
            [f"t{rng.integers(3)}", f"x{rng.integers(2)}", float(rng.uniform(0.2, 2))][
                rng.choice(3, p=[0.45, 0.4, 0.15])
            ]
        ]
    name = str(rng.choice(SMOOTH.split()[:7] if rng.random() < 0.5 else SMOOTH.split()))
    return [*(token for _ in range(ARITY[name]) for token in random_postfix(rng, depth - 1)), name]


@pytest.mark.parametrize("rows", [1, 15, 16, 17, 255, 256, 257, 8191, 8192, 8193, 20_000])
def test_random_trees_match_mpmath_on_both_sides_of_a_block(local, rows):
    rng = np.random.default_rng(rows)
    # A few distinct rows, repeated, keep the oracle quick. The last is unlike the others.
    distinct = rng.uniform(0.1, 0.9, (6, 3))
    chosen = np.append(rng.integers(5, size=rows - 1), 5)
    data, counts = local.register(distinct[chosen]), np.bincount(chosen).tolist()
    compared = 0
    while compared < 12:
        postfix, theta = random_postfix(rng, 4), rng.uniform(0.2, 1.2, 3).tolist()

        def mse(point, postfix=postfix):
            errors = [oracle.value_of(postfix, ARITY, point, row) - row[-1] for row in distinct.tolist()]
            return mp.fsum(count * error**2 for count, error in zip(counts, errors, strict=True)) / rows

        loss, gradient = oracle.value_and_gradient(mse, theta)
        if np.isfinite([loss, *gradient]).all():
            compared += 1
            result = data.evaluate(postfix, theta)
            assert result.loss == pytest.approx(loss, rel=1e-10), postfix
            assert result.gradient == pytest.approx(gradient, rel=1e-8, abs=1e-11 * (1 + loss)), postfix


@pytest.mark.parametrize(
    ("expression", "theta", "gradient"),
    [
        ("abs(t0)", [0], [0]),
        ("sqrtabs(t0)", [0], [0]),
        ("relu(t0)", [0], [0]),
        ("1/(1 + exp(t0))", [800], [0]),
        ("0^t0", [2], [0]),
        ("t0^t1", [0, 2], [0, 0]),
        ("where(t0 > 0, log(t0), t1)", [-1, 1.25], [0, 2]),
        ("max(t0, -sqrt(t1))", [1.25, 0], [2, 0]),
        ("min(t0, t1)", [1.25, 1.25], [2, 0]),
        ("cbrt(t0)", [-8], [-0.375]),
        ("cbrt(t0 - t0) + t1", [3, 1.25], [0, 2]),
        ("sqrt(-sin(t0) + sin(t0)) + t0", [1.25], [2]),
        ("acos(exp(t0)/exp(t0)) + t1", [3, 1.25], [0, 2]),
        ("fmax(log(t0), t1)", [-1, 1.25], [0, 2]),
        ("hypot(t0, t1)", [0, 1.25], [0, 2]),
        ("logaddexp(t0, t1) - log(2)", [1.25, 1.25], [1, 1]),
        ("sin_over(t0)", [1e-9], [-5e-10]),
    ],
)
def test_slopes_at_the_edges(one_row, expression, theta, gradient):
    result = one_row.evaluate(expression, theta)
    assert (result.status, result.gradient.tolist()) == ("ok", pytest.approx(gradient, rel=1e-15, abs=0))


@pytest.mark.parametrize(
    "text", ["cos(sin(t0*x0))", "sin(cos(t0*x0))", "cos(t0*x0) - sin(t0*x0)", "cos(sin(x0))*sin(t0)*cos(t0)"]
)
def test_a_sine_beside_a_cosine(local, text):
    def loss(theta):
        return sympy.lambdify(["t0", "x0"], text, "mpmath")(theta[0], mp.mpf(0.75)) ** 2

    value, gradient = oracle.value_and_gradient(loss, [1.5])
    data = local.register([[0.75]], [0.0])
    result, alone = data.evaluate(text, [1.5]), data.evaluate(text, [1.5], gradient=False)
    assert [alone.loss, result.loss, *result.gradient] == pytest.approx([value, value, *gradient], rel=1e-13)


def test_scalar_factors_whose_product_underflows_keep_the_slope(local):
    data = local.register([1e300], [-1.0])
    assert data.evaluate("t0*t1*x0*t2", [1, 1e-200, 1e-200]).gradient == pytest.approx(
        [2e-100, 2e100, 2e100], rel=1e-14, abs=0
    )


@pytest.mark.parametrize("numerator", [0.0, 1e-320, 1e-200, 3.0, 1e150])
def test_slopes_of_a_scalar_over_a_column(local, numerator):
    x, y = np.array([1.0, 3.0]), np.array([2.0, -5.0])
    residual = numerator / (x + 1) - y
    expected = [residual @ (1 / (x + 1)), residual @ (-numerator / (x + 1) ** 2)]
    found = local.register(x, y).evaluate("t0/(x0 + t1)", [numerator, 1]).gradient
    assert found == pytest.approx(expected, rel=1e-14, abs=1e-322)


def test_division_is_not_rewritten_as_a_product(local):
    assert local.register([[49.0]], [0.0]).predict("x0/49 + x0/t0", [49]).tolist() == [2]


def test_the_coefficients_are_those_that_the_script_derives():
    with open(coefficients.__file__) as committed:  # noqa: PTH123
        assert committed.read() == module_text()


def nearly_halfway(rng):
    """Two integers whose quotient is all but halfway between two floats."""
    divisor, miss = int(rng.integers(2**52, 2**53)) | 1, int(rng.choice([-3, -1, 1, 3]))
    halfway = miss * pow(divisor, -1, 2**54) % 2**54
    return (divisor * halfway - miss) >> 54, divisor


def test_quotients_are_rounded_correctly():
    rng = np.random.default_rng(0)
    hard = np.array([nearly_halfway(rng) for _ in range(4000)], np.float64)
    any_bits = rng.integers(0, 2**64, (20_000, 2), np.uint64).view(np.float64)
    edges = [
        sign * np.nextafter(2.0**power, to)
        for power in (-1022, -900, 0, 1022, 1023)
        for to in (0, np.inf)
        for sign in (1, -1)
    ]
    pairs = [hard, hard * 2.0**-1010, any_bits, list(itertools.product(SPECIAL + edges, repeat=2))]
    rows = np.concatenate(pairs)
    with np.errstate(all="ignore"):
        for text, expected in {"x0/x1": rows[:, 0] / rows[:, 1], "x1^-1": 1 / rows[:, 1]}.items():
            found, defined = predictions(text, rows), ~np.isnan(expected)
            assert np.array_equal(found, expected, equal_nan=True)
            assert np.array_equal(np.signbit(found[defined]), np.signbit(expected[defined]))
