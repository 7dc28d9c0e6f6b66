"""Differential equations and recurrences, against closed forms and SciPy's integrators."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize

from benchmarks import systems
from srgrad import DeadlineExceeded, InvalidExpression, InvalidRequest, TooLarge

T = np.linspace(0, 8, 33)
DECAY = "dy/dt = -t0*y; y(0) = t1"


def slopes(function, theta, step=1e-5):
    steps = np.diag(step * abs(np.array(theta)))
    return np.array([(function(theta + one) - function(theta - one)) / (2 * one.sum()) for one in steps]).T


@pytest.fixture(scope="module")
def data(client):
    return client.register(
        {"time": T, "y": 3 * np.exp(-0.4 * T) + np.random.default_rng(0).normal(0, 0.03, 33)}
    )


@pytest.mark.parametrize(
    ("system", "closed", "theta"),
    [
        (DECAY, "t1*exp(-t0*time)", [0.4, 3]),
        (DECAY, "t1*exp(-t0*time)", [9.0, 0]),
        ("dy/dtime = t0*y*(1 - y)  # logistic", "1/(1 + (1/t1 - 1)*exp(-t0*time))", [1.5, 0.01]),
        ("dy/dt = t0*cos(t1*t)\ny(-1) = 0", "t0/t1*(sin(t1*time) + sin(t1))", [2, 3]),
        (
            "dx/dt = v; dv/dt = -t0^2*x; x(0) = 1; v(0) = 0\nhalf = t1/2\ny = half*x",
            "t1/2*cos(t0*time)",
            [3, 5],
        ),
        ("dy/dt = t0*t^7; y(0) = 0", "t0*time^8/8", [2.0]),
        ("dy/dt = t0*(t > 3.1); y(0) = 0", "t0*max(time - 3.1, 0)", [2.0]),
        ("dy/dt = -t0*(y - t1*cos(t)) - t1*sin(t); y(0) = t1 + 1", "t1*cos(time) + exp(-t0*time)", [1e7, 2]),
        ("next(y) = t0*y + 1; y(0) = t1", "t0^(4*time)*t1 + (1 - t0^(4*time))/(1 - t0)", [0.9, 3]),
    ],
)
def test_values_and_derivatives_match_closed_forms(data, system, closed, theta):
    expected = data.derivatives(closed, theta, jacobian=True)["jacobian"]
    values, tree = data.predict(closed, theta), data.compile(system)
    assert data.compile(tree.expression).id == data.tree(tree.id).id
    for model in (system, tree):
        np.testing.assert_allclose(data.predict(model, theta), values, atol=1e-6 * abs(values).max())
        found = data.derivatives(model, theta, jacobian=True)["jacobian"]
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
    for loss in ("mse", "huber", {"expression": "abs(prediction - target)*t0"}):
        ours, theirs = (data.evaluate(model, theta, loss=loss) for model in (system, closed))
        assert ours.loss == pytest.approx(theirs.loss, rel=1e-6)
        np.testing.assert_allclose(ours.gradient, theirs.gradient, atol=1e-5 * abs(theirs.gradient).max())


def test_accuracy_is_the_tolerance(data):
    errors = [
        abs(data.predict(DECAY, [2, 1], accuracy=each) / np.exp(-2 * T) - 1)[:16].max()
        for each in (1e-4, 1e-8, 1e-12)
    ]
    np.testing.assert_allclose(np.log10(errors), [-4, -8, -12], atol=1.5)


def test_a_value_does_not_depend_on_what_else_is_asked(data):
    whole = data.predict(DECAY, [0.4, 3])
    np.testing.assert_array_equal(data.predict(DECAY, [0.4, 3], rows=[20, 3, 3]), whole[[20, 3, 3]])
    alone = data.evaluate(DECAY, [0.4, 3], gradient=False).loss
    batch = data.evaluate_batch(
        ["t0*time", DECAY, "dy/dt = t0*y^2; y(0) = 1", DECAY], [[1], [0.4, 3], [1], [1, 1]]
    )
    assert [one.status for one in batch] == ["ok", "ok", "non_finite", "ok"]
    assert batch[1].loss == alone


def test_a_long_chain_matches_the_matrix_exponential(data):
    rates = [
        f"dc{at}/dt = t0*({f'c{at - 1}' if at else 0} - c{at}); c{at}(0) = {int(not at)}" for at in range(12)
    ]
    matrix = 2 * (np.eye(12, k=-1) - np.eye(12))
    expected = [linalg.expm(matrix * at)[-1, 0] for at in T]
    np.testing.assert_allclose(data.predict("\n".join([*rates, "y = c11"]), [2]), expected, atol=1e-8)


def test_odebench_matches_lsoda(client, shared):
    for system in systems.odebench(shared):
        system = system._replace(times=system.times[:30])
        exact = system.solved()
        data = client.register(system._replace(observed=exact).columns, target=list(system.outputs))
        found = data.predict(system.text, system.theta).reshape(exact.shape)
        np.testing.assert_allclose(found, exact, atol=1e-5 * abs(exact).max(), err_msg=system.name)


def test_robertsons_stiff_problem(client, shared):
    system, _ = systems.real(shared, "robertson")
    data, theta = (
        client.register(system.columns, target=list(system.outputs)),
        np.array([*system.theta.values()]),
    )
    np.testing.assert_allclose(
        data.predict(system.text, system.theta), system.solved(), rtol=1e-6, atol=1e-14
    )
    expected = slopes(lambda at: system.solved(at, 1e-12).T.ravel(), theta, 1e-4) * theta
    found = data.derivatives(system.text, system.theta, jacobian=True)["jacobian"] * theta
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(data.fit(system.text, parameters=list(system.theta)).theta, theta, rtol=1e-4)


@pytest.mark.parametrize("name", systems.REAL)
def test_real_problems_need_no_start(client, shared, name):
    system, case = systems.real(shared, name)
    data = client.register(system.columns, target=list(system.outputs))
    bounds = [(0, None)] * len(system.theta) if "bounds" in case else None
    fit = data.fit(system.text, parameters=list(system.theta), loss="sse", bounds=bounds)
    assert (fit.loss, fit.stop) == (pytest.approx(case["recomputed"]["sse"], rel=1e-5), "converged")


def test_hidden_states_in_any_units_need_no_start(client):
    reached = []
    for system in systems.hidden(systems.HIDDEN, 1, np.random.default_rng(0)):
        data = client.register(system.columns, target=list(system.outputs))
        fit = data.fit(system.text, parameters=list(system.theta))
        reached.append(fit.loss <= data.evaluate(system.text, system.theta).loss)
    assert all(reached)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"bounds": [(0.5, 1), None]}, {"fixed": [1]}])
def test_fits_and_reports_are_those_of_the_closed_form(data, options):
    ours, theirs = (data.fit(text, [0.7, 2.9], **options) for text in (DECAY, "t1*exp(-t0*time)"))
    assert (ours.stop, ours.warnings) == (theirs.stop, theirs.warnings)
    np.testing.assert_allclose(ours.theta, theirs.theta, rtol=1e-5)
    np.testing.assert_allclose(data.predict(ours.formula), data.predict(theirs), rtol=1e-4)
    for method in ("wald", "bootstrap", *["profile"] * ("loss" not in options)):
        found, expected = (
            data.report(fit, interval_method=method, resamples=50).intervals for fit in (ours, theirs)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    found, expected = (
        data.predict(fit, X=[[12], [2.2]], bands=True).prediction_band for fit in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-2)


def test_a_state_without_an_initial_value_starts_at_the_datasets_first_time(client):
    data = client.register({"year": 1990 + T, "y": 3 * np.exp(-0.4 * T)})
    fit = data.fit("dy/dt = -t0*y")
    assert (fit.stop, fit.warnings) == ("converged", [])
    np.testing.assert_allclose(fit.theta, [0.4, 3], rtol=1e-7)
    for model in (fit, fit.formula):
        np.testing.assert_allclose(
            data.predict(model, X=[[2000], [1989]]), [3 * np.exp(-4), np.nan], rtol=1e-6
        )


@pytest.fixture(scope="module")
def runs():
    """Four tanks that are filled for a short while, with their rows shuffled and some times repeated."""
    rng, frames = np.random.default_rng(1), []
    for run, first in enumerate([1.0, 2, 3, 4]):
        times = np.sort([*T, 2.001, 5, 5]) + run
        flow, since = 1000.0 * (times == run + 2), np.maximum(times - run - 2, 0)
        added = 1000 / 0.4 * (np.exp(-0.4 * np.maximum(since - 0.001, 0)) - np.exp(-0.4 * since))
        exact = first * np.exp(-0.4 * (times - run)) + added
        frames.append(pd.DataFrame({"run": run, "time": times, "flow": flow, "exact": exact}))
    frame = pd.concat(frames).sample(frac=1, random_state=0).reset_index(drop=True)
    return frame.assign(y=frame.exact + rng.normal(0, 0.01, len(frame)))


TANK = "dy/dtime = flow - t0*y"


@pytest.mark.parametrize("shard_bytes", [None, 2000])
def test_series_with_inputs_and_their_own_initial_values(client, runs, shard_bytes):
    data = client.register(runs.drop(columns="exact"), categories="run", shard_bytes=shard_bytes)
    text = f"{TANK}; y(first) = t1[run]"
    np.testing.assert_allclose(data.predict(text, [0.4, 1, 2, 3, 4], series="run"), runs.exact, rtol=1e-7)
    fit = data.fit(text, series="run", report=True)
    assert (fit.stop, fit.warnings) == ("converged", [])
    assert (abs(fit.theta - [0.4, 1, 2, 3, 4]) < 4 * fit.report.standard_errors).all()
    later = data.predict(fit, X=pd.DataFrame({"time": [5.0], "flow": [0.0], "run": [3]}))
    np.testing.assert_allclose(later, fit.theta[4] * np.exp(-2 * fit.theta[0]), rtol=1e-7)


def test_each_group_is_a_series(client, runs):
    groups = client.register(runs.drop(columns="exact"), categories="run").fit_groups(TANK, by="run")
    for run in range(4):
        alone = client.register(runs[runs.run == run][["time", "flow", "y"]]).fit(TANK)
        np.testing.assert_allclose(groups.theta[run], alone.theta, rtol=1e-5)


def test_a_recurrence_needs_no_start(client):
    def orbit(theta):
        values = [theta[1]]
        for _ in range(39):
            values.append(theta[0] * values[-1] * (1 - values[-1]))
        return np.array(values)

    seen = orbit([3.3, 0.02]) + np.random.default_rng(0).normal(0, 0.005, 40)
    data = client.register({"year": np.arange(2000, 2040)[::-1], "p": seen[::-1]})
    fit = data.fit("next(p) = t0*p*(1 - p)")
    expected = optimize.least_squares(lambda theta: orbit(theta) - seen, [3.3, 0.02], xtol=1e-14).x
    np.testing.assert_allclose(fit.theta, expected, rtol=1e-5)
    np.testing.assert_allclose(data.predict(fit, X=[[2000], [2001]]), orbit(fit.theta)[:2])
    with pytest.raises(InvalidRequest, match="must begin where"):
        data.predict(fit, X=[[2040]])


def test_a_job_gives_what_a_request_does(data):
    texts = [DECAY, data.compile("dy/dt = -t0*y^2"), "t0*time"]
    np.testing.assert_allclose(
        [fit.loss for fit in data.submit(texts).wait()], [data.fit(text).loss for text in texts]
    )


def test_a_blow_up_says_when(data):
    found = data.evaluate("dy/dt = t0*y^2; y(0) = 1", [0.3], explain=True)
    assert (found.status, found.cause["row"]) == ("non_finite", 14)
    assert found.cause["time"] == pytest.approx(1 / 0.3, rel=1e-6)
    endless = data.evaluate("dy/dt = v; dv/dt = -t0*y", [1e14, 1, 0], explain=True)
    assert 0 < endless.cause["time"] < 0.25


def test_a_deadline_holds_inside_an_integration(client):
    times = np.linspace(0, 1, 500_000)
    data, started = client.register({"time": times, "y": times}), time.monotonic()
    with pytest.raises(DeadlineExceeded):
        data.evaluate("dy/dt = v; dv/dt = -t0*y", [1e14, 1, 0], timeout=0.5)
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dy/dt = -y*z", "line 1: unknown name 'z'.*a state needs an equation"),
        ("dy/dt = 1\n\ndy/dt = 2", "line 3: 'y' is given twice; it is also on line 1"),
        ("dy/dt = 1\ndx/dt = 1\nx(0) = y", "line 3: an initial value may .* no state"),
        ("dx/dt = 1", "nothing gives the target 'y'"),
        ("dy/dt = 1\nx(0) = 1", "line 2: 'x' has an initial value, and no equation"),
        ("dy/dt = x; dx/dt = 1\ny(0) = 1\nx(1) = 1", "line 3: all initial values are for one time"),
        ("dy/dt = 1\nnext(x) = 1", "line 2: all equations must be of one kind"),
        ("dy/dday = 1", "the time 'day' is no feature"),
        ("dy/dt = a\na = b\nb = 1", "line 2: this reads a name that is assigned only later"),
        ("dy/dt = 1\nfor i in range(3): pass", "line 2: a system has only"),
        ("dy/dt = 1\ndtime/dt = 1", "line 2: 'time' is a feature"),
        ("# growth\ndy/dt = (1 +\ny(0) = 1", "line 2: "),
        ("dy/dt = mean(y)", "line 1: mean .* features alone"),
        ("a = mean(b)\nb = 1\ndy/dt = a", "line 1: mean .* features alone"),
        ("next(y) = y\ny(1) = 1", "line 2: a recurrence starts at 0"),
    ],
)
def test_a_mistake_is_refused_with_its_line(data, text, message):
    with pytest.raises(InvalidExpression, match=message):
        data.fit(text)


def test_what_a_system_cannot_do_is_refused(data):
    with pytest.raises(TooLarge, match="50 states"):
        data.fit("\n".join(f"dy{at}/dt = 1" for at in range(51)))
    with pytest.raises(InvalidRequest, match="no scale"):
        data.fit(DECAY, scale=True)
    with pytest.raises(InvalidRequest, match="no scale"):
        data.predict(DECAY, [1, 1], scaled_by=[2, 0])
    with pytest.raises(InvalidRequest, match="only first derivatives"):
        data.derivatives(DECAY, [1, 1], hessian=True)
    with pytest.raises(InvalidRequest, match="derivative by a feature"):
        data.fit(DECAY, loss={"expression": "diff(prediction, time)^2"})


def test_a_series_need_not_show_the_target(client, runs):
    hidden = runs.assign(y=runs.y.where(runs.run != 1))
    data = client.register(hidden, target=["y", "exact"], categories="run")
    fit = data.fit(f"{TANK}; y(first) = t1[run]", series="run", target="y")
    np.testing.assert_allclose(fit.theta[[0, 1, 3, 4]], [0.4, 1, 3, 4], rtol=0.02)
    assert data.predict(fit, X=np.empty((0, 2)), labels={"run": []}).shape == (0,)


def test_thousands_of_series(client):
    run, times = np.repeat(np.arange(3000), 5), np.tile(T[:5], 3000)
    data = client.register({"run": run, "time": times, "y": (1 + run) * np.exp(-times)}, categories="run")
    fit = data.fit("dy/dt = -t0*y; y(0) = t1[run]", [2, 1], series="run")
    np.testing.assert_allclose(fit.theta, [1, *range(1, 3001)], rtol=1e-6)


def test_systems_of_every_size_are_integrated_alike(local):
    time = np.linspace(0, 3, 20)
    data, sizes = local.register({"t": time, "y": np.exp(-time)}), range(1, 40)
    texts = [f"dy/dt = -({' + '.join(f't{at}' for at in range(size))})*y; y(0) = 1" for size in sizes]
    for text, size in zip(texts, sizes, strict=True):
        assert data.evaluate(text, [1 / size] * size).loss < 1e-16
