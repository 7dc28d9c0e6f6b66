"""Parameters for each label, against the same models written with a column of 0 and 1 for each label."""

import numpy as np
import pytest
from scipy import optimize

from srgrad import InvalidExpression, InvalidRequest, InvalidTheta, TooLarge

DECAY = "t0[well]*exp(-t1*x)"


def wells(count, rows=12, seed=0, plates=3):
    rng = np.random.default_rng(seed)
    well = rng.permutation(np.repeat(np.arange(count), rows))
    x = rng.uniform(0, 4, len(well))
    plate = rng.integers(plates, size=len(well))
    heights = rng.uniform(5, 20, count)
    y = heights[well] * np.exp(-0.7 * x) + 0.1 * plate + 1 + rng.normal(0, 0.1, len(x))
    return {"well": well, "plate": plate, "x": x, "y": y}


def twins(client, columns, model, **roles):
    """The labelled dataset, the one with indicator columns, and the model for the latter.

    `model` has {0}, {1}, ... for its parameters, each followed by its category or None.
    """
    text, *categories = model
    plain, labelled, spelt, first = dict(columns), [], [], 0
    for index, name in enumerate(categories):
        labels = np.unique(columns[name]) if name else []
        plain |= {f"{name}_{label}": 1.0 * (columns[name] == label) for label in labels}
        terms = [f"t{first + at}*{name}_{label}" for at, label in enumerate(labels)] or [f"t{first}"]
        labelled.append(f"t{index}[{name}]" if name else f"t{index}")
        spelt.append(f"({' + '.join(terms)})")
        first += len(terms)
    data = client.register(columns, categories=["well", "plate"], target="y", **roles)
    return (
        data,
        text.format(*labelled),
        client.register(plain, target="y", **roles),
        text.format(*spelt),
        first,
    )


ONE = "{0}*exp(-{1}*x) + {2}", "well", None, None
TWO = "{0}*exp(-{1}*x) + {2}", "well", None, "plate"
RATES = "{1}*exp(-{0}*x) + {2}", "well", "well", None


@pytest.mark.parametrize("model", [ONE, TWO])
@pytest.mark.parametrize("roles", [{}, {"shard_bytes": 1000}])
@pytest.mark.parametrize("rows", [None, range(5, 50), [9, 3, 3, 40, 17, 20, 21, 2]], ids=str)
def test_every_route_agrees(client, model, roles, rows):
    data, text, plain, spelt, size = twins(client, wells(5), model, **roles)
    rng = np.random.default_rng(1)
    theta, direction = rng.uniform(0.5, 2, (2, size))
    ours, theirs = data.evaluate(text, theta, rows=rows), plain.evaluate(spelt, theta, rows=rows)
    assert (ours.loss, *ours.gradient) == pytest.approx((theirs.loss, *theirs.gradient), rel=1e-12)
    assert data.predict(text, theta, rows=rows) == pytest.approx(plain.predict(spelt, theta, rows=rows))
    asked = {"hessian": True, "hvp": direction, "jacobian": True, "jvp": direction, "residual_jacobian": True}
    asked |= {"vjp": rng.normal(size=len(rows or range(60))), "rows": rows}
    expected = plain.derivatives(spelt, theta, **asked)
    for key, value in data.derivatives(text, theta, **asked).items():
        assert value == pytest.approx(expected[key], rel=1e-10, abs=1e-12)
    ours, theirs = data.report(text, theta, rows=rows), plain.report(spelt, theta, rows=rows)
    assert (ours.rank, ours.aic) == (theirs.rank, pytest.approx(theirs.aic))
    assert ours.covariance == pytest.approx(theirs.covariance, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("count", [6, 210])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (ONE, {}),
        (TWO, {}),
        (RATES, {}),
        (ONE, {"loss": "log10"}),
        (ONE, {"loss": {"name": "huber", "delta": 0.1}}),
        (TWO, {"loss": {"name": "cauchy", "delta": 0.3}}),
        (("log({0}*exp(-{1}*x) + {2})", "well", None, None), {"loss": "poisson"}),
    ],
    ids=str,
)
def test_a_fit_without_a_start_is_at_the_optimum_and_has_its_errors(client, count, model, options):
    columns = wells(count)
    if options.get("loss") == "poisson":
        columns["y"] = np.random.default_rng(2).poisson(20 * columns["y"])
    data, text, plain, spelt, _ = twins(client, columns, model)
    fit = data.fit(text, report=True, **options)
    assert (fit.stop, fit.warnings) == ("converged", [])
    assert fit.loss == data.evaluate(text, fit.theta, **options).loss
    again = plain.fit(spelt, fit.theta, max_iterations=10, report=True, **options)
    assert fit.loss == pytest.approx(again.loss, rel=1e-10)
    assert fit.report.rank == again.report.rank == len(fit.theta)
    assert fit.report.standard_errors == pytest.approx(again.report.standard_errors, rel=1e-4)
    assert fit.report.correlation == pytest.approx(again.report.correlation, abs=1e-4)
    assert fit.report.metrics["r2"] > 0.95


@pytest.mark.parametrize("count", [4, 150])
def test_bounds_and_fixed_as_written_match_scipy(client, count):
    columns = wells(count)
    data = client.register(columns, categories=["well", "plate"])
    fit = data.fit(DECAY + " + t2", [10, 1, 1.1], bounds=[[8, 15], None, None], fixed=[2])
    exact = optimize.least_squares(
        lambda t: t[columns["well"]] * np.exp(-t[-1] * columns["x"]) + 1.1 - columns["y"],
        [10] * count + [1],
        bounds=([8] * count + [-np.inf], [15] * count + [np.inf]),
        xtol=1e-14,
        ftol=1e-14,
    )
    assert fit.theta == pytest.approx([*exact.x, 1.1], rel=1e-6)
    assert [warning["code"] for warning in fit.warnings] == ["at_bound"]
    flat = data.fit(DECAY, [10] * count + [1], fixed=[1])
    assert (flat.theta[1], flat.theta[-1] != 1) == (10, True)


@pytest.mark.parametrize("count", [4, 150])
@pytest.mark.parametrize("sigma", [None, 0.1])
def test_priors_on_each_label(client, count, sigma):
    columns = wells(count) | ({"e": np.full(12 * count, sigma)} if sigma else {})
    data, text, plain, spelt, _ = twins(client, columns, ONE, sigma=sigma and "e")
    prior = {"mean": 12, "sd": 0.5}
    fit = data.fit(text, [10, 1, 1], loss="gaussian", priors={"t0": prior})
    again = plain.fit(spelt, fit.theta, loss="gaussian", priors=[prior] * count + [None] * 2)
    assert fit.loss == pytest.approx(again.loss, rel=1e-9)


def test_the_least_absolute_errors_of_many_labels_match_the_linear_program(client):
    columns = wells(120, 9)
    design, rows = np.column_stack([np.eye(120)[columns["well"]], columns["x"]]), 1080
    exact = optimize.linprog(
        np.repeat([0, 1 / rows], [121, 2 * rows]),
        A_eq=np.hstack([design, np.eye(rows), -np.eye(rows)]),
        b_eq=columns["y"],
        bounds=[(None, None)] * 121 + [(0, None)] * 2 * rows,
    )
    fit = client.register(columns, categories=["well", "plate"]).fit("t0[well] + t1*x", loss="mae")
    assert fit.loss == pytest.approx(exact.fun, rel=1e-5)


@pytest.mark.parametrize("count", [5, 60])
def test_peaks_at_their_own_places_share_a_width(client, count):
    rng = np.random.default_rng(3)
    well, x = np.repeat(np.arange(count), 70), np.tile(np.linspace(400, 700, 70), count)
    centres = rng.uniform(430, 670, count)
    y = rng.uniform(2, 9, count)[well] * np.exp(-((x - centres[well]) ** 2) / 128) + rng.normal(
        0, 0.05, len(x)
    )
    data = client.register({"well": well, "x": x, "y": y}, categories="well")
    fit = data.fit("a[well]*exp(-(x - m[well])^2/(2*s^2))", parameters=["a", "m", "s"])
    assert abs(fit.theta[count:]) == pytest.approx([*centres, 8], abs=0.4)


@pytest.mark.parametrize("count", [5, 300])
def test_two_crossed_offsets_are_redundant_and_the_slope_is_not(client, count):
    data = client.register(wells(count, plates=count // 5 + 2), categories=["well", "plate"])
    fit = data.fit("t0[well] + t1[plate] + t2*x", report=True)
    assert {warning["code"] for warning in fit.warnings} - {"residual_pattern"} == {"undetermined"}
    assert fit.report.rank == len(fit.theta) - 1
    assert np.isfinite(fit.report.standard_errors).tolist() == [False] * (len(fit.theta) - 1) + [True]


def test_more_labels_than_parameters_are_allowed_and_dense_results_are_not(client):
    data = client.register(wells(5000, 4), categories=["well", "plate"])
    fit = data.fit(DECAY + " + t2", [1, 1, 0], report=True)
    assert fit.theta[-2:] == pytest.approx([0.7, 1.1], rel=0.01)
    assert (fit.report.covariance.size, np.isfinite(fit.report.standard_errors).all()) == (0, True)
    with pytest.raises(TooLarge, match="25,020,004 numbers"):
        data.derivatives(DECAY + " + t2", fit.theta, hessian=True)
    with pytest.raises(TooLarge, match="5,002"):
        data.predict(DECAY + " + t2", fit.theta, bands=True)


@pytest.fixture(scope="module")
def small(client):
    return client.register(
        {"well": ["B1", "A1", "A2", "A1"], "x": [0, 0, 0, 1], "y": [3, 2, 5, 1]}, categories="well"
    )


def test_names_and_notations(small):
    tree = small.compile(DECAY)
    assert (tree.expression, tree.parameters, tree.names) == (DECAY, 4, ("t0[A1]", "t0[A2]", "t0[B1]", "t1"))
    assert tree.id != small.compile("t0*exp(-t1*x)").id
    assert small.compile([{"param": 0, "by": "well"}, "t1", "neg", "x", "*", "exp", "*"]).id == tree.id
    fit = small.fit("a[ well ]*exp(-k*x)", {"a": None, "k": 1}, formula=True)
    assert fit.named == pytest.approx({"a[A1]": 2, "a[A2]": 5, "a[B1]": 3, "k": np.log(2)})
    assert fit.formula.startswith("t0[well]*exp(-0.693")
    assert small.fit("t0[well]*exp(-0.5*x)", literals="parameters").theta == pytest.approx(
        [2, 5, 3, -np.log(2)]
    )


def test_batches_and_jobs_mix_models(small):
    texts = [DECAY, "t0", "t0[well]", "t0[plate]", "t0[well] + t0"]
    for fits in (small.fit_batch(texts), small.submit([small.compile(DECAY), *texts[1:]]).wait()):
        assert [len(fit.theta) for fit in fits] == [4, 1, 3, 0, 0]
        assert fits[2].theta == pytest.approx([1.5, 5, 3])
        assert ["no category 'plate'" in str(fits[3].error), "two ways" in str(fits[4].error)] == [True, True]
    assert small.evaluate("t0[well]", [1.5, 5, 3], scale=True).scale == pytest.approx([1, 0], abs=1e-12)


def test_prediction_takes_labels(small):
    theta = [2, 5, 3, 0]
    assert small.predict(DECAY, theta, [[1], [1]], labels={"well": ["B1", "A1"]}).tolist() == [3, 2]
    assert small.predict(DECAY, theta, {"x": [1], "well": ["A2"]}).tolist() == [5]
    for labels, message in [
        ({"well": ["C9"]}, "no label 'C9'"),
        (None, "in `labels`"),
        ({"well": []}, "X has 1 rows"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            small.predict(DECAY, theta, [[1]], labels=labels)


def test_causes_and_refusals(small):
    assert small.evaluate("log(t0[well])", [1, -1, 1], explain=True).cause == {
        "row": 2,
        "expression": "log(t0[well])",
        "of": "value",
    }
    with pytest.raises(InvalidTheta, match="needs 4"):
        small.evaluate(DECAY, [1, 1])
    with pytest.raises(InvalidTheta, match="needs 4"):
        small.fit(DECAY, [1, 1, 1])
    with pytest.raises(InvalidExpression, match="only the model"):
        small.evaluate("t0", [1], loss={"expression": "t0[well]"})


@pytest.mark.parametrize("count", [5, 400])
def test_timestamps_cost_a_labelled_fit_and_its_errors_no_digits(client, count):
    columns = wells(count)
    columns["x"] = np.round(columns["x"] * 1024) / 1024
    data = client.register(columns | {"time": columns["x"] + 1.7e9}, categories=["well", "plate"], target="y")
    fit = data.fit("t0[well] + t1*time", [1, 1], report=True)
    x, y = (
        columns[name] - (np.bincount(columns["well"], columns[name]) / 12)[columns["well"]] for name in "xy"
    )
    slope = x @ y / (x @ x)
    error = np.sqrt(((y - slope * x) ** 2).sum() / (11 * count - 1) / (x @ x))
    # A line misses the decays that made the data.
    assert (fit.stop, {warning["code"] for warning in fit.warnings} - {"residual_pattern"}) == (
        "converged",
        set(),
    )
    assert (fit.theta[-1], fit.report.standard_errors[-1]) == pytest.approx((slope, error), rel=1e-5)


def test_each_label_keeps_its_own_bounds_and_fixed_entries(client):
    data = client.register(wells(60), categories=["well", "plate"])
    bounds = [None] * 61 + [[0, 0.3]] + [None] * 58
    fit = data.fit("t0[well]*exp(-t1[well]*x)", [10] * 60 + [0.2] * 60, bounds=bounds, fixed=[2])
    assert (fit.theta[61], fit.theta[2], fit.stop) == (0.3, 10, "converged")


def curves(client, count, curve, noise=0.01):
    rng = np.random.default_rng(0)
    well, x = np.repeat(np.arange(count), 12), np.tile(np.linspace(0.1, 2, 12), count)
    y = curve(well, rng.uniform(1, 2, count)[well], x) + rng.normal(0, noise, len(x))
    return client.register({"well": well, "x": x, "y": y}, categories="well")


@pytest.mark.parametrize("count", [60, 120])
@pytest.mark.parametrize(
    ("text", "start", "code"),
    [
        ("t0[well]*x/(t1 + x)", [1, 1], "diverging"),
        ("t0[well]*x + t1*exp(-(x - t2)^2)", [1, 1, 80], "plateau"),
    ],
)
def test_steps_of_each_label_keep_the_warnings_on_shared_parameters(client, count, text, start, code):
    data = curves(client, count, lambda _, a, x: a * (x + 0.03 * x**2))
    fit = data.fit(text, start, loss="mae", bounds={"t1": [0, None]})
    assert code in [warning["code"] for warning in fit.warnings]


def test_a_label_without_rows_is_on_a_plateau_or_at_its_prior(client):
    data, text = curves(client, 8, lambda _, a, x: a * np.exp(-x)), "t0[well]*exp(-t1[well]*x)"
    fit = data.fit(text, [1, 1], rows=range(12, 96))
    assert [warning["code"] for warning in fit.warnings] == ["plateau"]
    loss = {"expression": "(prediction - target)^2", "likelihood": True}
    fit = data.fit(text, [1, 1], rows=range(12, 96), loss=loss, priors={"t0": {"mean": 2, "sd": 0.5}})
    assert fit.theta[0] == pytest.approx(2)


@pytest.mark.parametrize("count", [6, 150])
@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_labels_on_a_wall_of_the_domain_hold_back_no_other(client, count, loss):
    data = curves(client, count, lambda well, _, x: np.where(well % 3, -x, x), noise=0)
    walled = data.fit("t0 + sqrt(t1[well])*x", [1, 0], loss=loss)
    assert walled.loss == pytest.approx(
        data.fit("t0 + t1[well]*x", [1, 0], loss=loss, bounds=[None, [0, None]]).loss, rel=1e-3
    )


@pytest.mark.parametrize("offset", [0, 2000, 1e5])
def test_two_wide_categories_reach_the_optimum_whatever_the_offset(client, offset):
    columns = wells(300, 10, plates=200)
    data = client.register(columns | {"far": columns["x"] + offset}, categories=["well", "plate"], target="y")
    near, far = (data.fit(f"t0[well] + t1[plate] + t2*{name}", [0, 0, 0]) for name in ("x", "far"))
    assert (far.stop, far.loss) == ("converged", pytest.approx(near.loss, rel=1e-8))


def test_a_first_step_does_not_land_where_the_model_is_singular(client):
    data = curves(client, 1, lambda _, a, x: a * (x + 0.03 * x**2))
    fit = data.fit("t0*(1 - exp(-t1*x))", [1, 1])
    assert (fit.stop, fit.loss) == (
        "converged",
        pytest.approx(data.fit("t0*(1 - exp(-t1*x))", [-20, -0.05]).loss),
    )
