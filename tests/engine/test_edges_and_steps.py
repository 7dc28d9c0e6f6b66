"""Fits end at their optimum on kinks, steps and edges of the domain, and tails keep their digits."""

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

from srgrad import InvalidRequest

RNG = np.random.default_rng(0)
X = np.linspace(0, 10, 200)
NOISE = RNG.normal(0, 0.3, 200)


def codes(fit):
    return [warning["code"] for warning in fit.warnings]


def least_mse(columns, y):
    design = np.column_stack([np.ones_like(y), *columns])
    return np.mean((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.parametrize("start", [None, [1, 1, 2.5]])
@pytest.mark.parametrize(
    "model",
    [
        "t0 + t1*(x0 > t2)",
        "where(x0 < t2, t0, t1)",
        "t0 + t1*heaviside(x0 - t2)",
        "t0*(x0 < t2) + t1*(x0 >= t2)",
    ],
)
def test_a_step_ends_between_the_best_two_rows(client, model, start):
    y = 0.4 * (X > 4.3) + NOISE
    fit = client.register(X, y).fit(model, start)
    assert fit.loss == pytest.approx(min(least_mse([k < X], y) for k in X[:-1]), rel=1e-9)
    assert (fit.stop, fit.warnings) == ("converged", [])


def test_a_step_across_two_features(client):
    x, noise = RNG.uniform(0, 10, (3000, 2)), RNG.normal(0, 0.2, 3000)
    for model, inside in (
        ("t0 + t1*(x0 + t2*x1 > t3)", x @ [1, 0.5] > 7),
        ("t0 + t1*((x0 - t2)^2 + (x1 - t3)^2 < t4^2)", np.hypot(*(x - [4, 6]).T) < 1.5),
    ):
        assert client.register(x, inside + noise).fit(model).loss <= np.mean(noise**2)


@pytest.mark.parametrize("seed", range(12))
def test_a_breakpoint_ends_at_its_best_place(client, seed):
    x = X[::8]
    y = 2 * np.maximum(x - x[10], 0) + np.random.default_rng(seed).normal(0, 0.5, len(x))
    fit = client.register(x, y).fit("t0 + t1*max(0, x0 - t2)")
    places = np.union1d(x[:-1], np.linspace(2, 6, 400))
    assert fit.loss <= min(least_mse([np.maximum(x - k, 0)], y) for k in places) * (1 + 1e-9)
    assert (fit.stop, fit.warnings) == ("converged", [])


@pytest.mark.parametrize("start", [None, [2, 5], [0.1, 0.1]])
@pytest.mark.parametrize(
    ("model", "loss"),
    [
        ("log(t0 + t1*x0)", "poisson"),
        ("t0 + t1*x0", {"expression": "prediction - target*log(prediction)", "likelihood": True}),
    ],
)
def test_an_optimum_on_the_edge_of_a_likelihoods_domain(client, model, loss, start):
    x = np.linspace(1, 3, 40)
    y = np.round(np.maximum(5 * (x - 1.3), 0))
    fit = client.register(x, y).fit(model, start, loss=loss)
    # The mean is 0 on the first row, and then the best slope has a closed form.
    slope = y.sum() / (x - 1).sum()
    assert fit.theta == pytest.approx([-slope, slope], rel=1e-6)
    assert (fit.stop, codes(fit)) == ("converged", ["at_bound"])


def test_least_squares_on_the_edge_of_a_root(client):
    x = np.linspace(1, 5, 30)
    y = 3 * np.sqrt(x - 1) - 2 * (x == 1)
    fit = client.register(x, y).fit("t0*sqrt(x0 - t1)", [1, 0])
    assert fit.theta == pytest.approx([3, 1], rel=1e-6)
    assert (fit.stop, codes(fit)) == ("converged", ["at_bound"])


@pytest.mark.parametrize("iterations", [25, 2000])
def test_a_linear_predictor_starts_where_its_likelihood_is_finite(client, iterations):
    year = np.arange(1990.0, 2020)
    y = RNG.poisson(np.exp(1 + 0.05 * (year - 1990)))
    expected = sm.GLM(y, sm.add_constant(year), family=sm.families.Poisson()).fit().params
    fit = client.register(year, y).fit("t0 + t1*x0", loss="poisson", max_iterations=iterations)
    assert fit.theta == pytest.approx(expected, rel=1e-6)


def test_rounding_is_no_gain(client):
    x = np.linspace(0, 2, 40)
    y = np.round(np.exp(1 + x))
    term = "lgamma(target + 1) + lgamma(1/t2) - lgamma(target + 1/t2)"
    term += " + (target + 1/t2)*log(1 + t2*exp(prediction)) - target*(log(t2) + prediction)"
    poisson = -sm.GLM(y, sm.add_constant(x), family=sm.families.Poisson()).fit().llf
    for start in (None, [1, 1, 0.5]):
        fit = client.register(x, y).fit("t0 + t1*x0", start, loss={"expression": term, "likelihood": True})
        assert fit.loss == pytest.approx(poisson, abs=1e-3)


@pytest.mark.parametrize(
    ("term", "residual"),
    [
        ("(prediction - target)^2", lambda f, y: f - y),
        ("0.5*(target - prediction)*(target - prediction)", lambda f, y: f - y),
        ("abs(log(prediction + 2) - log(target + 2))^2/3", lambda f, y: np.log((f + 2) / (y + 2))),
        ("(prediction - target)^2/(target + 2)^2", lambda f, y: (f - y) / (y + 2)),
    ],
)
def test_a_custom_square_gets_lm(client, term, residual):
    y = 3 * np.exp(-0.5 * X) + NOISE
    data, model, loss = client.register(X, y), "t0*exp(-t1*x0)", {"expression": term}
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    expected = optimize.least_squares(lambda t: residual(t[0] * np.exp(-t[1] * X), y), [1, 1], **tight).x
    by_lm, by_default = (data.fit(model, [1, 1], loss=loss, method=method) for method in ("lm", "auto"))
    assert by_lm.theta.tolist() == by_default.theta.tolist() == pytest.approx(expected, rel=1e-6)
    assert by_lm.loss == data.evaluate(model, by_lm.theta, loss=loss).loss
    with pytest.raises(InvalidRequest, match="least-squares"):
        data.fit(model, [1, 1], loss={"expression": f"-({term})"}, method="lm")


def test_priors_weigh_the_same_against_a_custom_square(client):
    data = client.register(X, 3 * np.exp(-0.5 * X) + NOISE)
    options = {
        "loss": {"expression": "(prediction - target)^2/2", "likelihood": True},
        "priors": {"t0": {"mean": 1, "sd": 0.2}},
    }
    by_lm, by_lbfgs = (data.fit("t0*exp(-t1*x0)", [1, 1], method=name, **options) for name in ("lm", "lbfgs"))
    assert by_lm.theta == pytest.approx(by_lbfgs.theta, rel=1e-6)


@pytest.mark.parametrize("x", [-60.0, -3.0, 0.0, 0.4, 27.0, 60.0, 3000.0])
@pytest.mark.parametrize(
    ("model", "exact"),
    [
        ("log(t0*exp(-t1*x0^2))", lambda a, b, x: mp.log(a * mp.exp(-b * x**2))),
        ("log(exp(t0*x0)^2/(t1*exp(x0^2)))", lambda a, b, x: mp.log(mp.exp(a * x) ** 2 / (b * mp.exp(x**2)))),
        (
            "log(t0*exp(-x0^2) + exp(-(x0 - t1)^2))",
            lambda a, b, x: mp.log(a * mp.exp(-(x**2)) + mp.exp(-((x - b) ** 2))),
        ),
        (
            "t0*exp(x0*abs(x0))*erfc(x0 + t1/1e4)",
            lambda a, b, x: a * mp.exp(x * abs(x)) * mp.erfc(x + b / 1e4),
        ),
        ("log(ndtr(t0*x0 + t1))", lambda a, b, x: mp.log(mp.ncdf(a * x + b))),
    ],
)
def test_tails_keep_their_value_and_gradient(client, model, exact, x):
    with mp.workdps(50):
        theta, at = (mp.mpf(1.5), mp.mpf(0.75)), mp.mpf(x)
        slopes = [mp.diff(lambda *t: exact(*t, at), theta, order) for order in ((0, 0), (1, 0), (0, 1))]
    found = client.register([x], [0]).evaluate(model, [1.5, 0.75], loss={"expression": "prediction"})
    assert [found.loss, *found.gradient] == pytest.approx(list(map(float, slopes)), rel=1e-7, abs=1e-30)


def test_a_profile_that_levels_off_has_no_end_however_it_is_written(client):
    age = np.array([3.0, 5, 10, 15, 20, 25])
    data = client.register(age, 300 * -np.expm1(-0.008 * age) + [-3, -2, 2, 3, 1, -2])
    models = "t0*(1 - exp(-exp(t1)*x0))", "-t0*expm1(-exp(t1)*x0)"
    plain, careful = (data.report(data.fit(model), interval_method="profile") for model in models)
    assert np.isnan(careful.intervals[1, 0])
    assert plain.intervals == pytest.approx(careful.intervals, rel=1e-5, nan_ok=True)
    bounded = data.report(data.fit(models[0], bounds=[[0, 1000], None]), interval_method="profile")
    assert bounded.intervals[0].tolist() == [pytest.approx(plain.intervals[0, 0], rel=1e-5), 1000]
