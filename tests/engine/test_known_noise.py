"""Errors where the noise is known: sigma, counts and outcomes of 0 and 1, against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from benchmarks.coverage import NOISES, coverage
from srgrad import InvalidRequest, InvalidTheta

X = np.linspace(0, 5, 30)
SIGMA = np.linspace(0.05, 0.3, 30)
Y = 3 * np.exp(-0.8 * X) + 0.5 + np.random.default_rng(0).normal(0, SIGMA)
DECAY, LINE = "t0*exp(-t1*x0) + t2", "t0 + t1*x0"


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def codes(result):
    return [warning["code"] for warning in result.warnings]


def test_a_sigma_is_used_without_being_asked_for(client):
    theta, covariance = optimize.curve_fit(
        decay, X, Y, sigma=SIGMA, absolute_sigma=True, xtol=1e-14, ftol=1e-14
    )
    chi_square = np.sum(((Y - decay(X, *theta)) / SIGMA) ** 2)
    data = client.register(X, Y, sigma=SIGMA)
    report = data.report(DECAY, data.fit(DECAY).theta)
    assert (report.loss_name, report.dof, codes(report)) == ("gaussian", 27, [])
    assert report.covariance == pytest.approx(covariance, rel=1e-5)
    assert (report.chi_square, report.p_value) == pytest.approx((chi_square, stats.chi2.sf(chi_square, 27)))
    assert (
        pytest.approx(np.array(stats.norm.interval(0.95, theta, np.diag(covariance) ** 0.5)), rel=1e-5)
        == report.intervals.T
    )
    plain = data.report(DECAY, theta, loss="mse")
    assert (plain.loss_name, plain.dof, np.isnan(plain.chi_square)) == ("mse", 27, True)


def test_a_prior_is_one_more_observation_of_chi_square(client):
    fit = client.register(X, Y, sigma=SIGMA).fit(
        DECAY, priors=[None, {"mean": 1, "sd": 0.1}, None], report=True
    )
    expected = np.sum(((Y - decay(X, *fit.theta)) / SIGMA) ** 2) + ((fit.theta[1] - 1) / 0.1) ** 2
    assert (fit.report.chi_square, fit.report.dof) == pytest.approx((expected, 28))


def test_sigmas_that_are_far_too_small_are_pointed_out_wherever_errors_are_given(client):
    data = client.register({"g": ["a"] * 30, "x0": X, "y": Y}, sigma=SIGMA / 1000, categories="g")
    fit = data.fit(DECAY, report=True)
    groups = data.fit_groups(DECAY, by="g", standard_errors=True)
    for result in (fit.report, data.predict(fit, bands=True), groups):
        assert codes(result) == ["lack_of_fit"]
    assert groups.chi_square == pytest.approx([fit.report.chi_square])


def test_the_deviance_of_counts(client):
    counts = np.random.default_rng(0).poisson(np.exp(3 - 0.3 * X))
    exact = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson()).fit()
    report = client.register(X, counts).fit(LINE, loss="poisson", report=True).report
    assert (report.chi_square, report.dof) == pytest.approx((exact.deviance, exact.df_resid))
    assert report.p_value == pytest.approx(stats.chi2.sf(exact.deviance, exact.df_resid))
    assert report.intervals == pytest.approx(exact.conf_int(), rel=1e-6)


@pytest.mark.parametrize("level", [-3, -1, 0, 1, 3])
def test_many_small_counts_fail_only_a_wrong_model(local, level):
    """At a mean near 1, the deviance of 5,000 rows lies seven standard deviations above their number."""
    rng, x = np.random.default_rng(0), np.tile(np.linspace(-1, 1, 5000), 40)
    own = [{"rows": range(at, at + 5000)} for at in range(0, len(x), 5000)]
    for spread, expected in ((0, 0), (1.5, 40)):
        counts = rng.poisson(np.exp(level + 0.5 * x + rng.normal(0, spread, len(x))))
        fits = local.register(x, counts).fit_batch(
            [LINE] * 40, [[0, 0]] * 40, per_item=own, loss="poisson", report=True
        )
        alarms = sum(codes(fit.report) == ["lack_of_fit"] for fit in fits)
        assert alarms == expected or (spread and level == -3)


def test_single_outcomes_have_no_chi_square(client):
    x = np.random.default_rng(0).normal(size=3000)
    fit = client.register(x, np.arange(3000) % 2).fit(LINE, loss="bernoulli", report=True)
    assert (np.isnan([fit.report.chi_square, fit.report.p_value]).all(), codes(fit.report)) == (True, [])


@pytest.mark.parametrize("model", [LINE, "t0[g] + t1*x0"])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-6),
        ({"errors": "sandwich"}, 1e-6),
        ({"interval_method": "profile"}, 1e-5),
        ({"interval_method": "bootstrap", "resamples": 500}, 0.08),
    ],
    ids=str,
)
def test_a_table_of_counts_is_as_its_rows_written_out(client, model, options, tolerance):
    table = {"g": np.repeat([1, 2], 4), "x0": np.tile([0, 0, 1, 1], 2), "y": np.tile([1, 0], 4)}
    counts = np.array([100, 900, 150, 850, 30, 70, 0, 5])
    reports = []
    for data in (
        client.register(table, weights=counts, categories="g"),
        client.register({name: np.repeat(column, counts) for name, column in table.items()}, categories="g"),
    ):
        reports.append(data.report(data.fit(model, loss="bernoulli"), **options))
    weighted, written = reports
    assert weighted.intervals == pytest.approx(written.intervals, abs=tolerance)
    for name in ("standard_errors", "aic", "bic", "dof"):
        assert getattr(weighted, name) == pytest.approx(getattr(written, name), rel=1e-6)


def test_a_bootstrap_of_a_billion_counted_rows_lists_none(client):
    data = client.register([0, 0], [1, 0], weights=[3e8, 7e8])
    fit = data.fit("t0", loss="bernoulli", report=True)
    width = np.diff(data.report(fit, interval_method="bootstrap").intervals)
    assert width == pytest.approx(np.diff(fit.report.intervals), rel=0.1)


SOFTPLUS = {"expression": "softplus((1 - 2*target)*prediction)", "likelihood": True}
DOSES = np.array([1.0, 2, 3, 4, 6, 8, 12, 16])


@pytest.mark.parametrize("errors", ["auto", "sandwich"])
@pytest.mark.parametrize(
    ("loss", "model", "start", "targets", "more"),
    [
        ("poisson", "log(t0*x0^t1)", [3, 1], [3, 5, 6, 11, 12, 15, 25, 29], (0, 0)),
        ("poisson", "log(t0*exp(-(x0/t1)^2))", [20, 7], [21, 19, 14, 15, 9, 4, 2, 0], (180, 0)),
        ("bernoulli", "t0 + t1*log(x0)", [0, 1], [0, 0, 1, 0, 1, 0, 1, 1], (0, 0)),
        (SOFTPLUS, "t0 + t1*log(x0)", [0, 1], [0, 0, 1, 0, 1, 0, 1, 1], (0, 0)),
        ("bernoulli", "logit(ndtr(t0 + t1*x0))", [-1, 0.2], [0, 0, 1, 0, 1, 0, 1, 1], (500, 1)),
    ],
    ids=range(5),
)
def test_a_row_without_information_harms_no_error(client, loss, model, start, targets, more, errors):
    without = client.register(DOSES, targets)
    fit = without.fit(model, start, loss=loss)
    expected = without.report(fit, errors=errors)
    found = client.register([*DOSES, more[0]], [*targets, more[1]]).report(fit, errors=errors)
    assert (found.rank, codes(found)) == (2, [])
    assert (*found.standard_errors, found.mdl) == pytest.approx((*expected.standard_errors, expected.mdl))


def test_a_dose_of_zero_with_a_sigma(client):
    dose = np.append(0, DOSES)
    y = 100 * dose**1.5 / (4**1.5 + dose**1.5) + np.random.default_rng(0).normal(0, 2, 9)
    _, covariance = optimize.curve_fit(
        lambda x, a, b, n: a * x**n / (b**n + x**n), dose, y, [100, 4, 1], np.full(9, 2), True
    )
    fit = client.register(dose, y, sigma=np.full(9, 2)).fit("t0/(1 + (t1/x0)^t2)", [90, 3, 1], report=True)
    assert fit.report.covariance == pytest.approx(covariance, rel=1e-3)


def test_a_new_rows_band_follows_its_own_weight_or_sigma(client):
    new, design = np.array([1.0, 3.0, 7.0]), sm.add_constant(X)
    exact = (
        sm.WLS(Y, design, SIGMA**-2).fit().get_prediction(sm.add_constant(new), weights=np.array([4, 1, 100]))
    )
    weighted = client.register({"x0": X, "w": SIGMA**-2, "y": Y}, weights="w")
    fit = weighted.fit(LINE)
    assert weighted.predict(
        fit, X={"x0": new, "w": [4, 1, 100]}, bands=True
    ).prediction_band == pytest.approx(exact.conf_int(obs=True))
    unknown = weighted.predict(fit, X=new, bands=True)
    assert np.isnan(unknown.prediction_band).all()
    assert "`weights`" in unknown.warnings[0]["detail"]
    alike = client.register(X, Y, sigma=np.full(30, 0.5))
    for given, sigma in (({}, 0.5), ({"sigma": 2}, 2)):
        found = alike.predict(alike.fit(LINE), X=new, bands=True, **given)
        widths = np.diff(found.prediction_band) ** 2 - np.diff(found.confidence_band) ** 2
        assert widths == pytest.approx((2 * stats.norm.ppf(0.975) * sigma) ** 2)
    with pytest.raises(InvalidRequest, match="no such column"):
        alike.predict(LINE, [1, 1], new, bands=True, weights=[1, 1, 1])


def test_bands_need_the_theta_of_a_fit(client):
    data = client.register(X, Y)
    fit = data.fit("a*exp(-k*x0) + c", parameters=["a", "k", "c"])
    with pytest.raises(InvalidTheta, match="no optimum"):
        data.predict("log(2)/k", fit.named | {"k": 0.4}, bands=True)
    rounded, far = data.predict_batch([DECAY] * 2, [fit.theta.round(2), fit.theta + 0.3], bands=True)
    assert (np.isfinite(rounded.confidence_band).all(), far.error.code) == (True, "invalid_theta")
    exact = client.register(X, decay(X, 3, 0.8, 0.5))
    assert (
        np.ptp(exact.predict(DECAY, [3, 0.8, 0.5 + 1e-12], bands=True).confidence_band, axis=1).max() < 1e-9
    )


@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e9])
def test_log10_is_free_of_units_and_its_likelihood_is_of_the_targets(client, unit):
    y = unit * np.exp(-X + np.random.default_rng(0).normal(0, 0.2, 30))
    slope, level = np.polyfit(X, np.log(y), 1)
    spread = np.std(np.log(y) - level - slope * X)
    data = client.register(X, y)
    fit = data.fit("t0*exp(t1*x0)", loss="log10", report=True)
    assert fit.theta == pytest.approx([np.exp(level), slope], rel=1e-8)
    likelihood = stats.lognorm.logpdf(y, spread, scale=np.exp(level + slope * X)).sum()
    assert fit.report.log_likelihood == pytest.approx(likelihood, abs=1e-6)
    exact = sm.OLS(np.log(y), sm.add_constant(X)).fit().get_prediction().conf_int(obs=True)
    assert data.predict(fit, bands=True).prediction_band == pytest.approx(np.exp(exact), rel=1e-6)


@pytest.mark.parametrize(("loss", "floor"), [("log10", 3e-6), ({"name": "log10", "floor": 1e-5}, 1e-5)])
def test_the_floor_of_log10_is_as_far_as_the_targets_cross_zero(client, loss, floor):
    y = np.array([0, 5e-6, -3e-6])
    expected = np.mean(((np.arcsinh(y / floor) - np.arcsinh(1e-6 / floor)) / np.log(10)) ** 2)
    assert client.register(y, y).evaluate("t0", [1e-6], loss=loss).loss == pytest.approx(expected)


@pytest.mark.parametrize("noise", [0, 0.003])
def test_targets_that_fade_to_zero_are_no_outliers_under_log10(client, noise):
    x, rng = np.linspace(0, 5, 200), np.random.default_rng(0)
    y = np.round(5 * np.exp(-1.5 * x) * 10 ** rng.normal(0, 0.02, 200) + rng.normal(0, noise, 200), 2)
    assert (y == 0).sum() > 10
    assert client.register(x, y).fit("t0*exp(-t1*x0)", loss="log10").theta == pytest.approx(
        [5, 1.5], rel=0.05
    )


def test_weights_that_are_shares_are_not_resampled_as_counts(client):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    columns = {"x": x, "y": 1.0 * (rng.random(40) < 1 / (1 + np.exp(x)))}
    plain, shared = (
        data.report(data.fit("t0 + t1*x", loss="bernoulli"), interval_method="bootstrap").intervals
        for data in (
            client.register(columns),
            client.register(columns | {"w": np.full(40, 1 / 40)}, weights="w"),
        )
    )
    np.testing.assert_allclose(shared, plain, 1e-3)


@pytest.mark.parametrize("model", ["t0*(x0 > t1)", "t0*sigmoid(9000*(x0 - t1))", "t0*where(x0 > t1, 1, 0)"])
def test_a_threshold_is_not_free_in_the_description_length(client, model):
    x = np.arange(0.25, 12, 0.5)
    data = client.register(x, 3 * (x > 6) + np.random.default_rng(0).normal(0, 0.1, 24))
    free, constant = data.report(model, [3, 6.1]), data.report(model.replace("t1", "6"), [3])
    assert free.log_likelihood == pytest.approx(constant.log_likelihood)
    assert free.mdl > constant.mdl


@pytest.mark.parametrize("rows", [6, 200])
@pytest.mark.parametrize("noise", NOISES)
def test_intervals_and_bands_cover_the_truth(local, noise, rows):
    """Of 800 trials, the share has a standard deviation of 0.008. Six single outcomes rule out little."""
    shares = np.array(coverage(local, noise, rows, 800))
    shares = shares if noise in ("sigma", "weights") else shares[:3]
    assert 0.925 < shares.min() <= shares.max() <= (1 if (noise, rows) == ("0/1", 6) else 0.975)
