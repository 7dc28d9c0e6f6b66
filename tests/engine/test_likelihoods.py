"""The likelihoods of proportions, counts, events, limits and errors in x, against other libraries."""

import warnings

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

from srgrad import InvalidRequest
from tests import oracle

LINKS = sm.families.links
FAMILIES = {
    ("bernoulli", "logit"): sm.families.Binomial(),
    ("bernoulli", "probit"): sm.families.Binomial(LINKS.Probit()),
    ("bernoulli", "cloglog"): sm.families.Binomial(LINKS.CLogLog()),
    ("bernoulli", "identity"): sm.families.Binomial(LINKS.Identity()),
    ("poisson", "log"): sm.families.Poisson(),
    ("poisson", "identity"): sm.families.Poisson(LINKS.Identity()),
}


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize("totals", [False, True])
@pytest.mark.parametrize(("name", "link"), FAMILIES)
def test_a_generalised_linear_model_is_that_of_statsmodels(local, name, link, totals):
    rng, family = np.random.default_rng(5), FAMILIES[name, link]
    x, n = rng.uniform(0, 1, 200), rng.integers(20, 60, 200) if totals else np.ones(200)
    y = (
        rng.binomial(n.astype(int), 0.2 + 0.6 * x) if name == "bernoulli" else rng.poisson(n * (1 + 6 * x))
    ) / n
    model = sm.GLM(y, sm.add_constant(x), family, var_weights=n)
    expected = model.fit(model.fit(tol=1e-13).params, method="newton")
    data = local.register(x, y, weights=n if totals else None)
    fit = data.fit("t0 + t1*x0", loss={"name": name, "link": link}, report=True)
    assert (fit.stop, fit.report.dof) == ("converged", 198)
    assert fit.theta == pytest.approx(expected.params, rel=1e-6)
    assert fit.report.standard_errors == pytest.approx(expected.bse, rel=1e-6)
    if totals or name == "poisson":
        assert fit.report.chi_square == pytest.approx(expected.deviance, rel=1e-8)
    sandwich = model.fit(expected.params, method="newton", cov_type="HC0").bse
    assert data.report(fit, errors="sandwich").standard_errors == pytest.approx(sandwich, rel=1e-5)
    bootstrap = data.report(fit, interval_method="bootstrap").intervals
    assert (abs(bootstrap - expected.conf_int()) < 0.7 * expected.bse[:, None]).all()
    curve = data.predict(fit, X=[[0.2], [0.7]], bands=True)
    means = expected.get_prediction([[1, 0.2], [1, 0.7]])
    assert curve.means == pytest.approx(means.predicted_mean, rel=1e-6)
    assert curve.confidence_band == pytest.approx(means.conf_int(), rel=1e-6)


@pytest.mark.parametrize("trials", [2, 5, 40])
def test_small_totals_do_not_look_like_a_lack_of_fit(local, trials):
    rng = np.random.default_rng(trials)
    x = rng.uniform(-3, 3, 5000)
    data = local.register(x, rng.binomial(trials, special.expit(x)) / trials, weights=np.full(5000, trials))
    good, bad = (data.fit(model, loss="bernoulli", report=True) for model in ("t0 + t1*x0", "t0"))
    assert (good.warnings, 0.005 < good.report.p_value < 0.995, bad.report.p_value < 1e-6) == ([], True, True)


@pytest.mark.parametrize(
    ("kind", "y", "f", "alpha"),
    [
        *(
            (link, y, f, 0)
            for link in ("logit", "probit")
            for y in (0, 0.25, 1)
            for f in (-300, -25, 0.3, 9, 1e4)
        ),
        *(("cloglog", y, f, 0) for y in (0, 0.25, 1) for f in (-900, -19, -17, -0.5, 3, 6)),
        *(("identity", y, f, 0) for y in (0, 0.25) for f in (1e-20, 0.5, 1 - 1e-12)),
        *(
            ("negative_binomial", y, f, alpha)
            for y, f in ((0, -600), (3, -800), (7, 2), (2, 900), (1e6, 13))
            for alpha in (1e-12, 1e-3, 0.7, 1e5)
        ),
        ("density", 0, 1e-30, 0),
    ],
)
def test_far_into_the_tails(local, kind, y, f, alpha):
    loss = kind if kind in ("negative_binomial", "density") else {"name": "bernoulli", "link": kind}
    theta = [f, alpha] if alpha else [f]
    value, gradient = oracle.value_and_gradient(
        lambda at: oracle.LIKELIHOODS[kind](mp.mpf(y), at[0], at[-1]), theta, 600
    )
    data = local.register({"y": [y], "w": [1.0]}, weights="w")
    found = data.evaluate("t0", theta, loss=loss)
    assert (found.loss, *found.gradient) == pytest.approx(
        (value, *gradient), rel=1e-9, abs=1e-190 if not alpha else 1e-15 * (1 + y)
    )
    assert np.isfinite(data.derivatives("t0", theta, loss=loss, hessian=True)["hessian"]).all()


def test_a_negative_binomial_is_that_of_statsmodels(local):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 3000, 500)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x / 1000)))
    expected = sm.NegativeBinomial(y, sm.add_constant(x / 1000)).fit(method="newton", disp=False, tol=1e-12)
    data, model = local.register(x, y), "a + b*x0/1000"
    fit = data.fit(model, parameters=["a", "b"], loss="negative_binomial", report=True)
    assert (fit.names, fit.warnings) == (["a", "b", "loss.alpha"], [])
    assert [*fit.theta, fit.report.aic] == pytest.approx([*expected.params, expected.aic], rel=1e-6)
    assert fit.report.standard_errors == pytest.approx(expected.bse, rel=1e-5)
    for start in ([0, 0], fit.named, {"a": None, "b": 1, "alpha": None}):
        names = ["a", "b"] if isinstance(start, list) else None
        assert data.fit(model, start, parameters=names, loss="negative_binomial").theta == pytest.approx(
            fit.theta, rel=1e-6
        )
    assert (
        data.fit(model, parameters=["a", "b"], loss="negative_binomial", bounds={"loss.alpha": [1, 2]}).theta[
            2
        ]
        == 1
    )
    low, high = data.predict(fit, bands=True).prediction_band.T
    assert 0.95 <= np.mean((low <= y) & (y <= high)) < 0.99


def test_counts_that_scatter_less_than_poissons_end_at_its_fit(local):
    x = np.linspace(0, 1, 80)
    data = local.register(x, np.random.default_rng(0).binomial(20, 0.3 + 0.5 * x))
    fit, plain = (data.fit("t0 + t1*x0", loss=loss) for loss in ("negative_binomial", "poisson"))
    assert [*fit.theta, fit.loss] == pytest.approx([*plain.theta, 0, plain.loss], rel=1e-7)
    assert (fit.stop, [warning["code"] for warning in fit.warnings]) == ("converged", ["at_bound"])
    assert data.evaluate("t0", [1, -1e-9], loss="negative_binomial").status == "non_finite"
    curve = data.predict(plain, bands=True)
    assert (abs(curve.prediction_band - stats.poisson.ppf([0.025, 0.975], curve.means[:, None])) <= 1).all()


def least(function, start):
    """An independent optimum, from the truth."""
    start = np.array(start)
    with np.errstate(all="ignore"):
        options = {"xatol": 1e-9, "fatol": 1e-10, "maxfev": 20_000}
        found = optimize.minimize(
            lambda s: np.nan_to_num(function(s * start), nan=1e300),
            0 * start + 1,
            method="Nelder-Mead",
            options=options,
        )
    return found.x * start, found.fun


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["poisson", "negative_binomial", "bernoulli"])
def test_a_peak_of_counts_or_a_dose_response_needs_no_start(local, kind, seed):
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-5, 5)
    x = unit * np.linspace(1, 100, 150)
    truth = [
        10 ** rng.uniform(0.7, 3),
        unit * rng.uniform(20, 80),
        unit * rng.uniform(2, 9),
        10 ** rng.uniform(-1, 1),
    ]
    peak, weights = "t0*exp(-((x0 - t1)/t2)^2) + t3", None

    def mean(t):
        return t[0] * np.exp(-(((x - t[1]) / t[2]) ** 2)) + t[3]

    if kind == "poisson":
        y, loss = rng.poisson(mean(truth)), {"name": kind, "link": "identity"}
        best = least(lambda t: -stats.poisson.logpmf(y, mean(t)).sum(), truth)[1]
    elif kind == "negative_binomial":
        y, loss, peak = rng.negative_binomial(5, 5 / (5 + mean(truth))), kind, f"log({peak})"
        best = least(
            lambda t: -stats.nbinom.logpmf(y, 1 / t[4], 1 / (1 + t[4] * mean(t))).sum(), [*truth, 0.2]
        )[1]
    else:

        def chance(t):
            return t[0] + (t[1] - t[0]) / (1 + (t[2] / x) ** t[3])

        truth, weights, peak = [0.1, 0.9, truth[1], 4], np.full(150, 12), "t0 + (t1 - t0)/(1 + (t2/x0)^t3)"
        y, loss = rng.binomial(12, chance(truth)) / 12, {"name": kind, "link": "identity"}
        best = least(lambda t: -12 * (y * np.log(chance(t)) + (1 - y) * np.log1p(-chance(t))).sum(), truth)[1]
    assert local.register(x, y, weights=weights).fit(peak, loss=loss).loss <= best + 1e-5


DENSITIES = {
    "dnorm(x, t0, t1)": (
        lambda x, t: stats.norm.pdf(x, *t),
        lambda rng, u: (t := [500 * u, 3 * u], rng.normal(*t, 2000)),
    ),
    "exp(-x/t0)/t0": (lambda x, t: np.exp(-x / t[0]) / t[0], lambda rng, u: ([u], rng.exponential(u, 2000))),
    "dgamma(x, t0, scale=t1)": (
        lambda x, t: stats.gamma.pdf(x, t[0], 0, t[1]),
        lambda rng, u: (t := [3.5, u], rng.gamma(*t, 2000)),
    ),
    "dweibull(x, t0, t1)": (
        lambda x, t: stats.weibull_min.pdf(x, t[0], 0, t[1]),
        lambda rng, u: ([1.7, u], u * rng.weibull(1.7, 2000)),
    ),
    "t0*dnorm(x, t1, t2) + (1 - t0)*dexp(x, t3)": (
        lambda x, t: t[0] * stats.norm.pdf(x, t[1], t[2]) + (1 - t[0]) * t[3] * np.exp(-t[3] * x),
        lambda rng, u: (
            [0.1, 2 * u, 0.05 * u, 1 / u],
            u * np.append(rng.normal(2, 0.05, 200), rng.exponential(1, 1800)),
        ),
    ),
    "t0*dnorm(x, t1, t2) + (1 - t0)*dnorm(x, t3, t4)": (
        lambda x, t: t[0] * stats.norm.pdf(x, t[1], t[2]) + (1 - t[0]) * stats.norm.pdf(x, t[3], t[4]),
        lambda rng, u: (
            [0.3, 10 * u, u, 16 * u, 2 * u],
            u * np.append(rng.normal(10, 1, 90), rng.normal(16, 2, 210)),
        ),
    ),
}


@pytest.mark.parametrize("unit", [1e-6, 1, 3e4])
@pytest.mark.parametrize("model", DENSITIES)
def test_a_density_of_events_needs_no_start(local, model, unit):
    density, draw = DENSITIES[model]
    truth, x = draw(np.random.default_rng(2), unit)
    data = local.register({"x": x}, target=[])
    fit = data.fit(model, loss="density", dialect="r", report=True)
    assert fit.loss == pytest.approx(least(lambda t: -np.log(density(x, t)).sum(), truth)[1], abs=1e-5)
    assert (data.target_names, fit.warnings, np.isnan(fit.report.metrics["r2"])) == ([], [], True)
    if model.startswith("exp"):
        assert [*fit.theta, *fit.report.standard_errors] == pytest.approx(
            [x.mean(), x.mean() / 2000**0.5], rel=1e-6
        )


def test_a_dataset_without_a_target_needs_a_loss_that_reads_none(local):
    data = local.register([1.0, 2.0, 6.0], target=[])
    with pytest.raises(InvalidRequest, match="no target"):
        data.fit("t0*x0")
    assert data.fit("t0 - x0", loss={"expression": "prediction^2"}).theta == pytest.approx([3])


CURVES = {
    "t0 + t1*x0": (lambda t, x: t[0] + t[1] * x, [1, 2]),
    "t0*exp(-t1*x0) + t2": (lambda t, x: t[0] * np.exp(-t[1] * x) + t[2], [9, 0.6, 1]),
    "t0*sin(t1*x0)": (lambda t, x: t[0] * np.sin(t[1] * x), [3, 1.3]),
    "t0*x0^t1": (lambda t, x: t[0] * x ** t[1], [2, 0.5]),
}


@pytest.mark.parametrize("model", CURVES)
def test_errors_in_x_give_the_orthogonal_distance_regression(local, model):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from scipy import odr
    rng, (curve, truth) = np.random.default_rng(4), CURVES[model]
    true_x, (x_sigma, sigma) = np.linspace(0.5, 8, 40), rng.uniform(0.05, 0.15, (2, 40))
    x, y = rng.normal(true_x, x_sigma), rng.normal(curve(truth, true_x), sigma)
    problem = odr.ODR(odr.RealData(x, y, x_sigma, sigma), odr.Model(curve), truth, sstol=1e-15, maxit=200)
    problem.set_job(deriv=1)
    expected, data = problem.run(), local.register({"x": x, "xerr": x_sigma, "y": y, "yerr": sigma})
    fit = data.fit(model, loss={"name": "gaussian", "x_sigma": "xerr"}, report=True)
    assert (fit.stop, fit.warnings) == ("converged", [])
    assert [*fit.theta, fit.report.chi_square] == pytest.approx(
        [*expected.beta, expected.sum_square], rel=1e-6
    )
    assert fit.report.standard_errors == pytest.approx(np.sqrt(np.diag(expected.cov_beta)), rel=1e-3)
    assert np.isfinite(data.predict(fit, bands=True).prediction_band).all()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
@pytest.mark.parametrize("known", [False, True])
def test_limits_of_detection_count_by_their_chance(local, known, unit):
    x = np.linspace(0, 10, 120)
    y = unit * (5 * np.exp(-0.5 * x) + np.random.default_rng(6).normal(0, 0.3, 120))
    low, high = 0.4 * unit, 4 * unit
    cells = [f"<{low}" if value < low else f"> {high}" if value > high else value for value in y]

    def loss(t):
        noise = stats.norm(t[0] * np.exp(-t[1] * x), 0.3 * unit if known else t[2])
        return -np.select([y < low, y > high], [noise.logcdf(low), noise.logsf(high)], noise.logpdf(y)).sum()

    theta, best = least(loss, [5 * unit, 0.5, *[0.3 * unit] * (not known)])
    data = local.register(
        {"x": x, "y": cells}, censored=True, sigma=np.full(120, 0.3 * unit) if known else None
    )
    fit = data.fit("t0*exp(-t1*x)", report=True)
    assert (fit.stop, fit.warnings, fit.names[2:]) == ("converged", [], ["loss.sigma"] * (not known))
    assert [*fit.theta, fit.loss] == pytest.approx([*theta, best], rel=1e-5)
    curvature = sm.tools.numdiff.approx_hess(0 * theta + 1, lambda shares: loss(shares * theta))
    assert fit.report.standard_errors == pytest.approx(
        theta * np.sqrt(np.diag(np.linalg.inv(curvature))), rel=1e-4
    )
    assert data.observations()["censored"].tolist() == (1.0 * (y > high) - (y < low)).tolist()
    assert np.isfinite(data.predict(fit, bands=True).prediction_band).all()
    with pytest.raises(InvalidRequest, match="limits"):
        data.fit("t0", loss="mse")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"name": "poisson", "link": "probit"}, "links of poisson are log, identity"),
        ({"name": "mse", "link": "log"}, "option of bernoulli"),
        ({"name": "gaussian", "x_sigma": "x0"}, "`sigma` column"),
        ("bernoulli", "proportion with its total as the weight"),
        ("negative_binomial", "a count"),
    ],
)
def test_refusals(local, loss, message):
    with pytest.raises(InvalidRequest, match=message):
        local.register([1, 2], [1, 0.5]).fit("t0", loss=loss)


def test_a_custom_loss_may_name_a_spare_column(local):
    data = local.register({"x": [1, 2], "s": [1, 2], "y": [3, 4]}, features="x")
    assert data.evaluate("x", loss={"expression": "(target - prediction)/s"}).loss == 1.5
