"""A derived quantity has the errors and intervals of a parameter, in a model that is written with it."""

import numpy as np
import pytest

from srgrad import InvalidExpression, InvalidRequest

RNG = np.random.default_rng(0)
X = np.tile(np.linspace(0.2, 6, 14), 3)
WELLS = np.repeat(["A1", "A2", "A10"], 14)
MEAN = 9 * np.exp(-np.repeat([0.4, 0.6, 0.9], 14) * X)
COLUMNS = {"well": WELLS, "x": X, "y": MEAN + RNG.normal(0, 0.6, 42)}
MODEL, NAMES = "a*exp(-k*x)", ["a", "k"]
# For each quantity q: the model with q as its first parameter.
REWRITTEN = {"log(2)/k": "a*exp(-log(2)/q*x)", "a/k": "a*exp(-a/q*x)", "a*k/(a + k)": "a*exp(-q*a/(a - q)*x)"}


@pytest.fixture(scope="module")
def data(local):
    return local.register(COLUMNS, categories="well")


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
@pytest.mark.parametrize("formula", REWRITTEN)
@pytest.mark.parametrize("kind", ["squares", "sigma", "counts", "dispersed", "priors"])
def test_as_in_a_model_that_has_it_as_a_parameter(local, kind, formula, method):
    counts = np.random.default_rng(1).negative_binomial(6, 6 / (6 + MEAN))
    data = local.register(
        X,
        counts if kind in ("counts", "dispersed") else COLUMNS["y"],
        sigma=0 * X + 1 if kind == "sigma" else None,
    )
    options = {
        "counts": {"loss": {"name": "poisson", "link": "identity"}},
        "dispersed": {"loss": "negative_binomial"},
        "priors": {"loss": "gaussian", "priors": {"a": {"mean": 8, "sd": 0.5}}},
    }.get(kind, {}) | {"interval_method": method, "resamples": 200}
    one, other = (
        ("log({})" if kind == "dispersed" else "{}").format(text.replace("*x)", "*x0)"))
        for text in (MODEL, REWRITTEN[formula])
    )
    fit = data.fit(one, parameters=NAMES, derived={"q": formula}, **options)
    found = fit.derived["q"]
    expected = data.fit(other, {"q": found.value, "a": fit.theta[0]}, report=True, **options)
    assert [found.value, found.standard_error] == pytest.approx(
        [expected.theta[0], expected.report.standard_errors[0]], rel=1e-5
    )
    assert found.interval == pytest.approx(expected.report.intervals[0], rel=2e-5)
    assert data.report(fit).derived["q"].interval == pytest.approx(found.interval, rel=1e-6)


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_each_group_has_its_own(data, method):
    options = {"parameters": NAMES, "derived": {"half": "log(2)/k"}, "interval_method": method}
    groups = data.fit_groups(MODEL, by="well", **options)
    table = groups.to_pandas()
    for well in groups.groups:
        alone = data.fit(MODEL, rows=well == WELLS, **options).derived["half"]
        row = table.loc[well, ["half", "half_error", "half_low", "half_high"]]
        assert list(row) == pytest.approx([alone.value, alone.standard_error, *alone.interval], rel=1e-5)


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_one_of_a_parameter_for_each_label_is_given_for_each(data, method):
    options = {"interval_method": method, "resamples": 100}
    fit = data.fit("a*exp(-k[well]*x)", parameters=NAMES, derived={"area": "a/k", "twice": "2*a"}, **options)
    expected = data.fit("a*exp(-a/q[well]*x)", {"q": 20, "a": 9}, report=True, **options).report
    assert list(fit.derived) == ["area[A1]", "area[A10]", "area[A2]", "twice"]
    factors = np.array([1, 1, 1, 2])
    assert [one.standard_error for one in fit.derived.values()] == pytest.approx(
        factors * expected.standard_errors, rel=1e-5
    )
    assert np.array([one.interval for one in fit.derived.values()]) == pytest.approx(
        factors[:, None] * expected.intervals, rel=2e-5
    )


@pytest.mark.parametrize("errors", ["auto", "sandwich"])
def test_many_labels(local, errors):
    x, labels = np.tile(np.arange(1.0, 6), 1200), np.arange(1200).repeat(5)
    y = 9 * np.exp(-RNG.uniform(0.2, 0.5, 1200).repeat(5) * x) + RNG.normal(0, 0.1, 6000)
    data = local.register({"g": labels, "x": x, "y": y}, categories="g")
    fit = data.fit("a*exp(-k[g]*x)", {"a": 9, "k": 0.3}, derived={"area": "a/k[g]"}, errors=errors)
    expected = data.fit("a*exp(-a/q[g]*x)", {"q": 25, "a": 9}, report=True, errors=errors).report
    assert [one.standard_error for one in fit.derived.values()] == pytest.approx(
        expected.standard_errors[:-1], rel=1e-5
    )


@pytest.mark.parametrize("method", ["wald", "profile"])
@pytest.mark.parametrize(
    "models",
    [
        ("u = a*exp(-k*x); v = a - a*exp(-k*x)", "u = a*exp(-a/q*x); v = a - a*exp(-a/q*x)"),
        ("du/dx = -k*u; u(0) = a; v = a - u", "du/dx = -a/q*u; u(0) = a; v = a - u"),
    ],
    ids=["targets", "system"],
)
def test_several_targets_and_systems(local, models, method):
    noise = np.random.default_rng(3).normal(0, [[0.2], [0.7]], (2, 14))
    data = local.register(
        {"x": X[:14], "u": MEAN[:14] + noise[0], "v": 9 - MEAN[:14] + noise[1]}, target=["u", "v"]
    )
    found = data.fit(models[0], {"a": 9, "k": 0.4}, derived={"q": "a/k"}, interval_method=method).derived["q"]
    expected = data.fit(models[1], {"q": 22, "a": 9}, report=True, interval_method=method).report
    assert found.interval == pytest.approx(expected.intervals[0], rel=1e-4)


def test_what_the_data_do_not_determine_is_null_with_the_reason(data):
    derived = {"product": "a*b", "ratio": "a/b", "held": "2*c", "root": "sqrt(-k)"}
    start = {"a": 3, "b": 3, "k": 1, "c": 0}
    report = data.fit("a*b*exp(-k*x) + c", start, fixed=["c"], derived=derived, report=True).report
    expected = data.fit(MODEL, parameters=NAMES, report=True).report.standard_errors[0]
    errors = [one.standard_error for one in report.derived.values()]
    assert errors == pytest.approx([expected, np.nan, np.nan, np.nan], rel=1e-5, nan_ok=True)
    said = {
        warning["code"] for warning in report.warnings if any(name in warning["detail"] for name in derived)
    }
    assert said == {"undetermined", "fixed", "non_finite"}


def test_a_profile_may_be_open_or_end_at_a_bound(local):
    data = local.register([0, 1, 2, 3, 4], [5.2, 4.6, 5.1, 4.5, 4.9])
    options = {
        "parameters": NAMES,
        "derived": {"half": "log(2)/k"},
        "interval_method": "profile",
        "report": True,
    }
    free = data.fit("a*exp(-k*x0)", **options)
    assert free.derived["half"].interval == pytest.approx(
        (np.log(2) / free.report.intervals[1, 1], np.nan), rel=1e-5, nan_ok=True
    )
    assert "half" in free.report.warnings[0]["detail"]
    bounded = data.fit("a*exp(-k*x0)", bounds={"k": [0.001, None]}, **options)
    assert bounded.derived["half"].interval[1] == pytest.approx(np.log(2) / 0.001)


def test_batches_jobs_and_arrow_give_each_item_its_own(client):
    data, derived = client.register(COLUMNS, categories="well"), {"half": "log(2)/k"}
    starts = [{"a": 9, "k": 1}, {"k": 1, "a": 9}, {"a": 9, "c": 1}] * 250
    models = [MODEL, MODEL, "a*exp(-c*x)"] * 250
    expected = data.fit(MODEL, starts[0], derived=derived).derived["half"]
    for fits in (
        data.fit_batch(models, starts, derived=derived, report=True),
        data.submit(models, starts, derived=derived, report=True).wait(),
    ):
        assert [fit.report.derived["half"].interval for fit in fits[:2]] == [
            pytest.approx(expected.interval)
        ] * 2
        assert (fits[1].derived == fits[1].report.derived, "'half'" in fits[2].error.detail) == (True, True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"derived": {"q": "k*x"}}, InvalidExpression, "without features"),
        ({"derived": {"q": "1/kk"}}, InvalidExpression, "derived 'q'.*did you mean 'k'"),
        ({"derived": {"q": "t5"}}, InvalidRequest, "no such entry"),
        ({"interval_method": "profile"}, InvalidRequest, "needs `report`"),
        ({"interval_method": "profile", "report": True, "loss": "mae"}, InvalidRequest, "bootstrap"),
    ],
)
def test_refusals(data, options, error, message):
    with pytest.raises(error, match=message):
        data.fit(MODEL, parameters=NAMES, **options)
