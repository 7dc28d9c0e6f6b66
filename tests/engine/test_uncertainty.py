"""Standard errors, intervals and bands, against lmfit, statsmodels, SciPy and closed forms."""

import json
from pathlib import Path

import lmfit
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from srgrad import DeadlineExceeded, InvalidRequest

REPORTED = list(map(json.loads, Path(__file__).with_name("reported_reports.jsonl").read_text().splitlines()))
DECAY, LINE = "a*exp(-k*x0) + c", "t0 + t1*x0"
TRUTH = {"a": 5.0, "k": 0.6, "c": 1.0}
X = np.linspace(0, 5, 50)


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def noisy(noise=0.3, seed=0):
    return decay(X, **TRUTH) + np.random.default_rng(seed).normal(0, noise, len(X))


def codes(result):
    return [warning["code"] for warning in result.warnings]


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["name"])
def test_errors_depend_on_no_offset_and_know_what_was_fixed(server, case):
    report = server.register(case["dataset"]).ask("report", **case["request"])
    expected = case["expect"]
    found, exact = np.array([report["standard_errors"], expected["standard_errors"]], float)
    assert found == pytest.approx(exact, rel=expected["rtol"], nan_ok=True)
    assert report["rank"] == expected.get("rank", 2)


@pytest.mark.parametrize("loss", ["mse", "gaussian", "cauchy"])
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 2.46e6), (3600, 1.7e9)])
def test_the_error_of_a_slope_follows_the_unit_of_x(client, loss, unit, offset):
    plain, moved = (
        client.register(x, noisy(), sigma=np.full(50, 0.3)).fit(LINE, loss=loss, report=True).report
        for x in (X, unit * X + offset)
    )
    assert (moved.rank, moved.standard_errors[1] * unit) == (2, pytest.approx(plain.standard_errors[1], 1e-5))


def test_a_sigma_that_the_loss_does_not_read_changes_nothing(client):
    without, with_sigma = (
        client.register(X, noisy(), sigma=sigma).report(DECAY, TRUTH, loss="mse")
        for sigma in (None, np.full(50, 0.001))
    )
    for name in ("aic", "bic", "mdl", "log_likelihood", "standard_errors"):
        assert getattr(with_sigma, name) == pytest.approx(getattr(without, name))


@pytest.mark.parametrize("fixed", [[], ["c"]])
def test_errors_correlations_and_profiles_match_lmfit(client, fixed):
    model, y = lmfit.Model(decay), noisy()
    start = model.make_params(
        **{name: {"value": value, "vary": name not in fixed} for name, value in TRUTH.items()}
    )
    theirs = model.fit(y, start, x=X, fit_kws={"xtol": 1e-13, "ftol": 1e-13})
    data = client.register(X, y)
    fit = data.fit(DECAY, TRUTH, fixed=fixed)
    report = data.report(DECAY, fit.named, fixed=fixed, interval_method="profile")
    assert fit.named == pytest.approx(theirs.best_values, rel=1e-6)
    assert (report.names, codes(report)) == (list(TRUTH), ["fixed"] * len(fixed))
    free = len(theirs.var_names)
    assert report.covariance[:free, :free] == pytest.approx(theirs.covar, rel=1e-4)
    assert report.correlation[0, 1] == pytest.approx(theirs.params["a"].correl["k"], rel=1e-4)
    # lmfit leaves out the constant of the normal likelihood.
    assert report.aic == pytest.approx(theirs.aic + 50 * (1 + np.log(2 * np.pi)))
    ends = [[low[1], high[1]] for low, _, high in theirs.conf_interval(sigmas=[0.95]).values()]
    assert report.intervals[:free] == pytest.approx(np.array(ends), rel=1e-4)
    assert np.isnan(report.intervals[free:]).all()


def test_the_profile_of_a_linear_model_is_the_t_interval(client):
    exact = sm.OLS(noisy(), sm.add_constant(X)).fit()
    report = client.register(X, noisy()).report(LINE, exact.params, interval_method="profile", confidence=0.9)
    assert report.intervals == pytest.approx(exact.conf_int(0.1), rel=1e-6)


def test_the_profile_of_a_likelihood_uses_chi_squared(client):
    counts = np.array([0, 2, 1, 0, 3])
    best = np.log(counts.mean())

    def rise(level):
        return 2 * np.diff([stats.poisson.logpmf(counts, np.exp(at)).sum() for at in (level, best)])[0]

    ends = [optimize.brentq(lambda at: rise(at) - stats.chi2.ppf(0.95, 1), best, far) for far in (-5, 5)]
    data = client.register(counts, counts)
    report = data.report("t0", [best], loss="poisson", interval_method="profile")
    assert report.intervals[0] == pytest.approx(ends, rel=1e-5)


def test_an_end_that_does_not_exist_is_null(client):
    x = np.arange(1.0, 9)
    data = client.register(x, 30 * x / (40 + x) + np.random.default_rng(0).normal(0, 0.25, 8))
    fit = data.fit("V*x0/(K + x0)", {"V": 30, "K": 40})
    report = data.report("V*x0/(K + x0)", fit.named, interval_method="profile", confidence=0.999)
    assert (np.isnan(report.intervals).tolist(), codes(report)) == ([[False, True]] * 2, ["no_end"])


def test_sandwich_errors_match_statsmodels(client):
    rng = np.random.default_rng(0)
    y, design = rng.poisson(rng.gamma(2, np.exp(0.4 * X) / 2)), sm.add_constant(X)
    data = client.register(X, y)
    peers = {"mse": sm.OLS(y, design), "poisson": sm.GLM(y, design, sm.families.Poisson())}
    for loss, peer in peers.items():
        exact = peer.fit(cov_type="HC0")
        report = data.report(LINE, exact.params, loss=loss, errors="sandwich")
        assert report.covariance == pytest.approx(exact.cov_params(), rel=1e-6)


@pytest.mark.parametrize(
    ("loss", "slope", "curvature"),
    [
        ("cauchy", lambda r: r / (1 + r**2), lambda r: (1 - r**2) / (1 + r**2) ** 2),
        ("soft_l1", lambda r: r / np.hypot(1, r), lambda r: np.hypot(1, r) ** -3),
        ("huber", lambda r: np.clip(r, -1, 1), lambda r: abs(r) < 1),
        ({"expression": "(target - prediction)^4"}, lambda r: r**3, lambda r: 3 * r**2),
    ],
)
def test_a_smooth_loss_gets_the_sandwich(client, loss, slope, curvature):
    y, design = 2 * X + np.random.default_rng(0).standard_t(2, 50), sm.add_constant(X)
    fit = client.register(X, y).fit(LINE, loss=loss, report=True)
    r = y - design @ fit.theta
    bread = np.linalg.inv(design.T * curvature(r) @ design)
    assert fit.report.covariance == pytest.approx(bread @ (design.T * slope(r) ** 2 @ design) @ bread, 1e-6)
    if loss in ("cauchy", "soft_l1", "huber"):
        exact = optimize.least_squares(lambda t: design @ t - y, [0, 2], loss=loss, ftol=1e-15, xtol=1e-15)
        assert fit.loss == pytest.approx(exact.cost / 50, rel=1e-9)


def test_a_prior_is_one_more_observation(client):
    design, sigma = sm.add_constant(X), np.linspace(0.2, 0.6, 50)
    exact = sm.WLS([*noisy(), -0.5], np.vstack([design, [0, 1]]), np.append(sigma, 0.02) ** -2.0)
    exact = exact.fit(cov_type="fixed scale")
    data, prior = client.register(X, noisy(), sigma=sigma), {"mean": -0.5, "sd": 0.02}
    custom = {"expression": "((target - prediction)/sigma)^2/2", "likelihood": True}
    for loss in ("gaussian", custom):
        fit = data.fit("b + m*x0", {"b": None, "m": 1}, loss=loss, priors={"m": prior}, report=True)
        assert fit.theta == pytest.approx(exact.params, rel=1e-7)
        assert fit.report.covariance == pytest.approx(exact.cov_params(), rel=1e-7)
    assert fit.loss == pytest.approx(exact.ssr / 2)
    at_the_end = data.evaluate(LINE, fit.theta, loss=custom, priors=[None, prior])
    assert (at_the_end.loss, *at_the_end.gradient) == pytest.approx((fit.loss, 0, 0), abs=1e-4)
    with pytest.raises(InvalidRequest, match="negative log-likelihood"):
        data.fit(LINE, loss="mse", priors=[None, prior])


def test_names_in_any_order(client):
    data = client.register(X, noisy())
    fit = data.fit(DECAY, {"k": None, "c": 0.5, "a": 4}, bounds={"a": [None, 4.5]}, fixed=["c"], report=True)
    (k,), _ = optimize.curve_fit(lambda x, k: decay(x, 4.5, k, 0.5), X, noisy(), xtol=1e-14, ftol=1e-14)
    assert (fit.names, fit.theta) == (["k", "c", "a"], pytest.approx([k, 0.5, 4.5], rel=1e-6))
    assert (codes(fit), codes(fit.report)) == (["at_bound"], ["at_bound", "fixed"])
    batch = data.evaluate_batch([DECAY, "b*x0"], [fit.named, {"b": 0}])
    assert [result.loss for result in batch] == [fit.loss, pytest.approx(np.mean(noisy() ** 2))]
    for options in ({"fixed": ["kk"]}, {"bounds": {"kk": [0, 1]}}):
        with pytest.raises(InvalidRequest, match="no parameter 'kk'; did you mean 'k'"):
            data.fit(DECAY, TRUTH, **options)


@pytest.mark.parametrize("loss", ["mse", "mae"])
def test_the_bootstrap_matches_scipys_and_is_seeded(client, loss):
    y = np.random.default_rng(0).exponential(size=201)
    statistic = np.mean if loss == "mse" else np.median
    exact = stats.bootstrap([y], statistic, method="percentile", n_resamples=20_000, rng=0)
    data = client.register(y, y)
    first, same, other = (
        data.report("t0", [statistic(y)], loss=loss, interval_method="bootstrap", resamples=4000, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.intervals[0] == pytest.approx(exact.confidence_interval, abs=0.3 * exact.standard_error)
    assert first.intervals.tolist() == same.intervals.tolist()
    assert loss == "mae" or first.intervals.tolist() != other.intervals.tolist()


def test_intervals_stop_at_the_deadline(client):
    with pytest.raises(DeadlineExceeded):
        client.register(X, noisy()).report(
            DECAY, TRUTH, interval_method="bootstrap", resamples=1_000_000, timeout=0.2
        )


def test_bands_match_statsmodels_and_lmfit(client):
    new, data = np.array([-1, 2.5, 9]), client.register(X, noisy())
    line = sm.OLS(noisy(), sm.add_constant(X)).fit()
    exact = line.get_prediction(sm.add_constant(new))
    found = data.predict(LINE, line.params, new, bands=True, confidence=0.8)
    assert found.confidence_band == pytest.approx(exact.conf_int(alpha=0.2))
    assert found.prediction_band == pytest.approx(exact.conf_int(obs=True, alpha=0.2))
    curve = lmfit.Model(decay).fit(noisy(), lmfit.create_params(a=5, k=1, c={"value": 1, "vary": False}), x=X)
    found = data.predict(DECAY, curve.best_values, new, bands=True, fixed=["c"])
    assert found.confidence_band[:, 1] - found.predictions == pytest.approx(
        curve.eval_uncertainty(x=new, sigma=0.95), rel=1e-3
    )


def test_a_band_needs_only_the_prediction_to_be_determined(client):
    data = client.register(np.column_stack([X, 0 * X]), noisy())
    found = data.predict("t0*t1*x0 + t2*x1", [2, 0.25, 1], [[1, 0], [1, 1]], bands=True)
    assert found.confidence_band[0] == pytest.approx(
        data.predict("t0*x0", [0.5], [[1, 0]], bands=True).confidence_band[0]
    )
    assert (np.isnan(found.confidence_band[1]).all(), codes(found)) == (True, ["undetermined"])


@pytest.fixture(scope="module")
def experiments(local):
    """A thousand, each with its own rows of one dataset."""
    y = np.concatenate([noisy(seed=seed) for seed in range(1000)])
    return local.register(np.tile(X, 1000), y), [{"rows": range(at, at + 50)} for at in range(0, len(y), 50)]


# Of 1,000 trials, the share has a standard deviation of 0.007. The sandwich and the bootstrap have no
# correction for 50 rows, and fall a little short.
@pytest.mark.parametrize(
    ("loss", "options", "least"),
    [
        ("mse", {}, 0.93),
        ("mse", {"interval_method": "profile"}, 0.93),
        ("mse", {"errors": "sandwich"}, 0.9),
        ("mse", {"interval_method": "bootstrap", "resamples": 400}, 0.9),
        ("soft_l1", {}, 0.9),
    ],
    ids=str,
)
def test_intervals_cover_the_truth(experiments, loss, options, least):
    data, own = experiments
    fits = data.fit_batch([DECAY] * 1000, [TRUTH] * 1000, per_item=own, loss=loss)
    reports = data.report_batch(
        [DECAY] * 1000, [fit.named for fit in fits], per_item=own, loss=loss, **options
    )
    low, high = np.array([report.intervals for report in reports]).transpose(2, 0, 1)
    covered = ((low < [*TRUTH.values()]) & ([*TRUTH.values()] < high)).mean(axis=0)
    assert least < covered.min() <= covered.max() < 0.97


def test_bands_cover_the_truth(experiments):
    data, own = experiments
    fits = data.fit_batch([DECAY] * 1000, [TRUTH] * 1000, per_item=own)
    found = data.predict_batch([DECAY] * 1000, [fit.named for fit in fits], [[2.0]], per_item=own, bands=True)
    mean = decay(2.0, **TRUTH)
    observed = np.random.default_rng(0).normal(mean, 0.3, 1000)
    for band, truth in (("confidence_band", mean), ("prediction_band", observed)):
        low, high = np.array([getattr(one, band)[0] for one in found]).T
        assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.02)
