"""Datasets with several targets, against NumPy, SciPy and datasets that hold one target each."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import optimize, stats

from srgrad import InvalidDataset, InvalidExpression, InvalidRequest

MODEL = "u = t0*exp(-t1*x); v = t2*(1 - exp(-t1*x))"
TRUTH, START = np.array([5.0, 0.7, 300.0]), [4.0, 0.5, 250.0]
NOISE = np.array([0.05, 20.0])


def model(theta, x):
    return np.column_stack([theta[0] * np.exp(-theta[1] * x), theta[2] * (1 - np.exp(-theta[1] * x))])


def frame(rows=40, seed=0, gaps=0.2):
    rng = np.random.default_rng(seed)
    x = np.linspace(0.1, 6, rows)
    y = model(TRUTH, x) + NOISE * rng.normal(size=(rows, 2))
    y[rng.random(y.shape) < gaps] = np.nan
    return pd.DataFrame({"x": x, "u": y[:, 0], "v": y[:, 1]})


FRAME = frame()
X, Y = FRAME.x.to_numpy(), FRAME[["u", "v"]].to_numpy()


def gaussian(theta, rows=slice(None)):
    """The negative log-likelihood, at each target's best variance."""
    residuals = (Y - model(theta, X))[rows]
    return -np.nansum(stats.norm.logpdf(residuals, scale=np.sqrt(np.nanmean(residuals**2, axis=0))))


def slopes(function, theta):
    steps = np.diag(1e-5 * abs(np.array(theta)))
    return np.array([(function(theta + step) - function(theta - step)) / (2 * step.sum()) for step in steps])


@pytest.fixture(scope="module")
def data(client):
    return client.register(FRAME, target=["u", "v"])


@pytest.fixture(scope="module")
def best():
    options = {"xatol": 1e-11, "fatol": 1e-13, "maxiter": 5000}
    return optimize.minimize(gaussian, TRUTH, method="Nelder-Mead", options=options).x


def test_every_format_gives_one_dataset(client, data, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    FRAME.to_parquet(tmp_path / "a.parquet")
    ids = {client.register(tmp_path / name, target="u,v").id for name in ("a.csv", "a.parquet")}
    assert ids == {data.id}
    assert (data.target_names, data.features, data.rows) == (["u", "v"], ["x"], 40)
    np.testing.assert_array_equal(data.targets(), Y)
    np.testing.assert_array_equal(data.targets(target="v"), Y[:, 1])
    assert client.register(FRAME, target=["v", "u"]).id != data.id
    whole = FRAME.dropna()
    assert client.register(whole, target=["u"]).id == client.register(whole, target="u").id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": ["u", "w"]}, "no column 'w'"),
        ({"target": ["u", "u"]}, "two roles"),
        ({"target": ["u", "v"], "sigma": "x"}, "one for each of the 2 targets"),
        ({"target": ["u", "x"]}, "column 'v': the cell is missing"),
        ({"target": ["u", "x"], "sigma": ["", "v"]}, "column 'v': the cell is missing"),
    ],
)
def test_bad_roles_are_refused(client, options, message):
    with pytest.raises(InvalidDataset, match=message):
        client.register(FRAME, **options)


@pytest.mark.parametrize(
    ("loss", "reference"),
    [
        (None, gaussian),
        ("mse", lambda theta: np.nanmean((Y - model(theta, X)) ** 2)),
        ("mae", lambda theta: np.nanmean(abs(Y - model(theta, X)))),
        (
            {"expression": "(prediction - target)^2/mean(target)", "reduction": "sum"},
            lambda theta: np.nansum((Y - model(theta, X)) ** 2) / np.nanmean(Y),
        ),
    ],
)
def test_loss_gradient_and_hessian(data, loss, reference):
    found = data.evaluate(MODEL, START, loss=loss)
    assert found.loss == pytest.approx(reference(np.array(START)), rel=1e-12)
    np.testing.assert_allclose(found.gradient, slopes(reference, START), rtol=1e-6)
    hessian = slopes(lambda theta: data.evaluate(MODEL, theta, loss=loss).gradient, START)
    found = data.derivatives(MODEL, START, loss=loss, hessian=True, hvp=[1, 2, 3])
    np.testing.assert_allclose(found["hessian"], hessian, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(found["hvp"], hessian @ [1, 2, 3], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        "t0*exp(-t1*x), t2*(1 - exp(-t1*x))",
        "left = exp(-t1*x)\nv = t2*(1 - left)\n`u` = t0*left",
        "def f(x, params):\n    left = np.exp(-params[1]*x)\n    return params[0]*left, params[2]*(1 - left)",
    ],
)
def test_ways_to_give_several_targets(data, text):
    expected = model(START, X)
    tree = data.compile(text)
    assert data.compile(tree.expression).id == tree.id
    for written in (text, tree):
        np.testing.assert_allclose(data.predict(written, START), expected, rtol=1e-14)
        np.testing.assert_allclose(data.predict(written, START, target="v"), expected[:, 1], rtol=1e-14)
        np.testing.assert_allclose(data.predict(written, START, X[:3, None], target="v"), expected[:3, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t0*x", "gives one value"),
        ("u = t0*x", "no value for the target 'v'"),
        ("a = x; v = t0*a", "no value for the target 'u'"),
        ("x, x, x", "gives 3 values"),
        ("u = t0*v; v = x", "'v' is the target"),
    ],
)
def test_a_model_must_give_every_target(data, text, message):
    with pytest.raises(InvalidExpression, match=message):
        data.evaluate(text, [1.0])


@pytest.mark.parametrize("options", [{}, {"theta": START}, {"theta": START, "method": "lbfgs"}])
def test_a_fit_reaches_the_likelihoods_optimum(data, best, options):
    fit = data.fit(MODEL, **options)
    assert (fit.stop, fit.warnings) == ("converged", [])
    np.testing.assert_allclose(fit.theta, best, rtol=1e-6)
    assert fit.loss == pytest.approx(gaussian(best), rel=1e-11)
    np.testing.assert_allclose(data.predict(fit.formula), model(fit.theta, X), rtol=1e-13)
    assert float(fit.sympy()["v"].subs(sympy.Symbol("x"), X[3])) == pytest.approx(model(fit.theta, X)[3, 1])


def test_a_linear_model_reaches_it_too(data):
    def loss(slope):
        residuals = Y - slope * X[:, None] * [1, 50]
        return (np.isfinite(Y).sum(axis=0) * np.log(np.nanmean(residuals**2, axis=0))).sum()

    expected = optimize.minimize_scalar(loss, (0, 2), tol=1e-12).x
    assert data.fit("u = t0*x; v = 50*t0*x").theta[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("exact", [["u"], ["u", "v"]])
def test_an_exact_target_does_not_hide_the_other(client, exact):
    columns = frame(gaps=0).assign(u=0.0)
    columns["v"] = model(TRUTH, X)[:, 1] if "v" in exact else columns.v
    fit = client.register(columns, target=["u", "v"]).fit("u = 0*x; v = t0*(1 - exp(-t1*x))")
    alone = client.register(columns[["x", "v"]]).fit("t0*(1 - exp(-t1*x))")
    np.testing.assert_allclose(fit.theta, alone.theta, rtol=1e-6)


def test_rows_are_the_datasets_own(data):
    for rows in (range(5, 30), [7, 3, 9, 20, 11, 3]):
        assert data.evaluate(MODEL, START, rows=rows).loss == pytest.approx(gaussian(START, list(rows)))
        np.testing.assert_allclose(data.predict(MODEL, START, rows=rows), model(START, X[list(rows)]))
    fit = data.fit(MODEL, START, validation_rows=range(30, 40))
    assert fit.loss == pytest.approx(gaussian(fit.theta, slice(30)))
    assert fit.validation_loss == pytest.approx(gaussian(fit.theta, slice(30, 40)))
    cause = data.evaluate("u = x; v = log(t0 - x)", [3.0], explain=True).cause
    assert cause == {
        "row": int(np.argmax((X > 3) & np.isfinite(Y[:, 1]))),
        "expression": "log(t0 - x)",
        "of": "value",
    }


@pytest.mark.parametrize("loss", [None, "gaussian", "huber", "log10"])
def test_a_chosen_target_is_as_a_dataset_of_its_own(client, data, loss):
    alone, text = client.register(FRAME[["x", "v"]].dropna()), "t0*(1 - exp(-t1*x))"
    ours, theirs = data.fit(text, loss=loss, target="v"), alone.fit(text, loss=loss)
    assert ours.loss == pytest.approx(theirs.loss, rel=1e-9)
    ours, theirs = data.report(ours), alone.report(theirs)
    np.testing.assert_allclose(ours.intervals, theirs.intervals, rtol=1e-5)
    np.testing.assert_allclose([ours.aic, ours.metrics["r2"]], [theirs.aic, theirs.metrics["r2"]], rtol=1e-6)


def test_each_item_may_choose_its_target(data):
    texts, own = (
        ["t0*exp(-t1*x)", MODEL, "t0*x", "t0*x", "t0*x"],
        [{"target": "u"}, {}, {"target": "v"}, {"target": "w"}, {}],
    )
    expected = [data.fit(text, **options).loss for text, options in zip(texts[:3], own, strict=False)]
    for fits in (data.fit_batch(texts, per_item=own), data.submit(texts, per_item=own).wait()):
        np.testing.assert_allclose([fit.loss for fit in fits[:3]], expected, rtol=1e-10)
        assert "no target 'w'" in str(fits[3].error)
        assert "gives one value" in str(fits[4].error)


@pytest.mark.parametrize("rows", [3, 3000])
def test_predictions_have_a_column_for_each_target(data, rows):
    x = np.linspace(0, 9, rows)[:, None]
    expected, fit = model(START, x[:, 0]), data.fit(MODEL)
    np.testing.assert_allclose(data.predict(MODEL, START, x), expected)
    joint, chosen = data.predict_batch([MODEL] * 2, [START] * 2, x, per_item=[{}, {"target": "u"}])
    np.testing.assert_allclose(joint.predictions, expected)
    np.testing.assert_allclose(chosen.predictions, expected[:, 0])
    np.testing.assert_allclose(data.population([MODEL] * 2).predict([START] * 2, x), [expected] * 2)
    for found in (data.predict(fit, X=x, bands=True), *data.predict_batch([fit], X=x, bands=True)):
        np.testing.assert_allclose(found.prediction_band.mean(axis=2), model(fit.theta, x[:, 0]), atol=1e-9)


def test_targets_that_share_nothing_have_the_errors_of_their_own_fits(client):
    columns = frame(gaps=0).assign(u=lambda them: them.u.where(them.index % 8 == 0))
    data, texts = (
        client.register(columns, target=["u", "v"]),
        {"u": "t0*exp(-t1*x)", "v": "t0*(1 - exp(-t1*x))"},
    )
    fit = data.fit("u = t0*exp(-t1*x); v = t2*(1 - exp(-t3*x))")
    report, bands, squares = data.report(fit), data.predict(fit, X=X[:, None], bands=True), []
    for at, (name, text) in enumerate(texts.items()):
        alone = client.register(columns[["x", name]].dropna())
        own = alone.fit(text)
        np.testing.assert_allclose(report.intervals[2 * at :][:2], alone.report(own).intervals, rtol=1e-6)
        expected = alone.predict(own, X=X[:, None], bands=True)
        np.testing.assert_allclose(bands.confidence_band[:, at], expected.confidence_band, atol=1e-4)
        np.testing.assert_allclose(bands.prediction_band[:, at], expected.prediction_band, atol=1e-4)
        squares.append((own.loss * alone.rows, columns[name].var(ddof=0) * alone.rows))
    left, total = np.sum(squares, axis=0)
    assert report.metrics["r2"] == pytest.approx(1 - left / total)
    assert report.log_likelihood == pytest.approx(-fit.loss)


def test_a_target_that_is_met_exactly_by_its_parameters_gives_no_errors(client):
    columns = frame(gaps=0).assign(u=lambda them: them.u.where(them.index < 2))
    report = client.register(columns, target=["u", "v"]).fit(MODEL, START, report=True).report
    assert np.isnan(report.standard_errors).all()
    assert [warning["code"] for warning in report.warnings] == ["too_few_rows"]


@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_other_intervals_are_near_walds(client, method):
    data = client.register(frame(400), target=["u", "v"])
    fit = data.fit(MODEL)
    wald, other = (
        data.report(fit).intervals,
        data.report(fit, interval_method=method, resamples=300).intervals,
    )
    assert (abs(other - wald) < 0.2 * np.diff(wald)).all()


def test_each_target_has_its_sigma(client):
    columns = FRAME.assign(u_err=NOISE[0], v_err=np.where(FRAME.v.isna(), np.nan, NOISE[1]))
    data = client.register(columns, target=["u", "v"])
    assert (data.sigmas, data.features) == ({"u": "u_err", "v": "v_err"}, ["x"])
    peer = optimize.least_squares(
        lambda theta: ((Y - model(theta, X)) / NOISE)[np.isfinite(Y)],
        TRUTH,
        "3-point",
        xtol=1e-14,
        ftol=1e-14,
    )
    fit = data.fit(MODEL, report=True)
    np.testing.assert_allclose(fit.theta, peer.x, rtol=1e-7)
    errors = np.sqrt(np.diag(np.linalg.inv(peer.jac.T @ peer.jac)))
    np.testing.assert_allclose(fit.report.standard_errors, errors, rtol=1e-5)
    assert (fit.report.chi_square, fit.report.dof) == (pytest.approx(2 * peer.cost), np.isfinite(Y).sum() - 3)
    mixed = client.register(columns.drop(columns="u_err"), target=["u", "v"])
    assert mixed.fit("t0*x", target="v", report=True).report.loss_name == "gaussian"
    with pytest.raises(InvalidRequest, match="'u' has none"):
        mixed.fit(MODEL)


def test_weights_count_rows(client):
    weights = np.arange(40) % 3
    weighted = client.register(FRAME, target=["u", "v"], weights=weights).evaluate(MODEL, START)
    assert weighted.loss == pytest.approx(gaussian(START, np.repeat(np.arange(40), weights)))


def test_a_loss_checks_the_observed_cells(client):
    data = client.register({"x": [1, 2, 3], "u": [1, np.nan, 2], "v": [np.nan, 4, 2.5]}, target=["u", "v"])
    assert data.fit("t0", target="u", loss="poisson").theta[0] == pytest.approx(np.log(1.5))
    with pytest.raises(InvalidRequest, match=r"'v' to be a count.*row 2 holds 2\.5"):
        data.fit("t0, t1", loss="poisson")


def test_shards_agree_with_the_whole(client, data):
    parts = [FRAME[:1].fillna(1), FRAME[:25], FRAME[25:]]
    sharded = client.join(client.register(part, target=["u", "v"]).id for part in parts)
    for other, rows in (
        (sharded, range(1, 41)),
        (client.register(FRAME, target=["u", "v"], shard_bytes=400), None),
    ):
        assert other.shards
        for options in ({}, {"target": "u"}):
            assert other.fit(MODEL, START, rows=rows, **options).loss == pytest.approx(
                data.fit(MODEL, START, **options).loss
            )


@pytest.fixture(scope="module")
def runs():
    return pd.concat([frame(15, seed).assign(run=seed) for seed in range(4)], ignore_index=True)


def test_each_group_has_its_own_variances(client, runs):
    found = client.register(runs, target=["u", "v"], categories="run").fit_groups(
        MODEL, by="run", standard_errors=True
    )
    for run in range(4):
        alone = client.register(frame(15, run), target=["u", "v"]).fit(MODEL, report=True)
        np.testing.assert_allclose(found.theta[run], alone.theta, rtol=1e-6)
        np.testing.assert_allclose(found.standard_errors[run], alone.report.standard_errors, rtol=1e-5)


def test_parameters_for_each_label(client, runs):
    x, y, run = runs.x.to_numpy(), runs[["u", "v"]].to_numpy(), runs.run.to_numpy()

    def loss(theta):
        residuals = y - model([theta[run], theta[4], theta[5]], x)
        return -np.nansum(stats.norm.logpdf(residuals, scale=np.sqrt(np.nanmean(residuals**2, axis=0))))

    data = client.register(runs, target=["u", "v"], categories="run")
    fit = data.fit(MODEL.replace("t0", "t0[run]"), report=True)
    assert fit.loss == pytest.approx(loss(fit.theta))
    np.testing.assert_allclose(slopes(loss, fit.theta) * fit.report.standard_errors, 0, atol=1e-4)


def test_intervals_cover_on_few_rows(client):
    count = 600
    trials = pd.concat(
        [frame(6, seed, gaps=0).assign(trial=seed) for seed in range(count)], ignore_index=True
    )
    data = client.register(trials, target=["u", "v"], categories="trial")
    rows = [{"rows": range(6 * trial, 6 * trial + 6)} for trial in range(count)]
    fits = data.fit_batch([MODEL] * count, [TRUTH] * count, per_item=rows, report=True)
    low, high = np.transpose([fit.report.intervals for fit in fits], (2, 0, 1))
    np.testing.assert_allclose(((low < TRUTH) & (high > TRUTH)).mean(axis=0), 0.95, atol=0.03)
