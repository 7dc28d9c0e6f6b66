"""Fits reach the optimum from a rough start or none, in any units, and say when they have not."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

from benchmarks import fitting
from benchmarks.curves import FAMILIES, curves, rough_starts, shared_curves
from srgrad import AsyncClient, InvalidRequest, InvalidTheta

REPORTED = list(map(json.loads, Path(__file__).with_name("reported_fits.jsonl").read_text().splitlines()))
X = np.linspace(0, 10, 80)
NOISE = np.random.default_rng(0).normal(size=80)
PEAK = "t0*exp(-(x0 - t1)^2/(2*t2^2)) + t3"
WAVE, WAVE_Y = "t0*sin(t1*x0 + t2)", 2 * np.sin(4.3 * X + 1) + 0.05 * NOISE


def peak(x, height=5.0, centre=7.0, width=0.3, floor=1.0):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2)) + floor


def codes(fit):
    return [warning["code"] for warning in fit.warnings]


def share_solved(client, problems):
    fits = (client.register(curve.x, curve.y).fit(curve.expression) for curve in problems)
    return np.mean([fitting.solves(curve, fit.theta) for curve, fit in zip(problems, fits, strict=True)])


@pytest.mark.parametrize("case", REPORTED, ids=[case["name"] for case in REPORTED])
def test_a_reported_fit(server, case):
    reply, expected = server.register(case["dataset"]).ask("fit", **case["request"]), case["expect"]
    assert reply["loss"] <= expected["loss_at_most"]
    assert reply["stop"] == expected.get("stop", "converged")
    if "theta" in expected:
        assert reply["theta"] == pytest.approx(expected["theta"], rel=expected["rtol"])


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("seed", range(6))
def test_a_phase_that_nobody_gave_is_within_half_a_turn(client, seed, noise):
    data = client.register(X, 3 * np.exp(-0.25 * X) * np.cos(4.4 * X + 0.9) + noise * NOISE)
    model = "t0*exp(-t1*x0)*cos(t2*x0 + t3)"
    free, bounded = data.fit(model, seed=seed), data.fit(model, seed=seed, bounds=[None] * 3 + [[20, 30]])
    assert abs(free.theta[2]) == pytest.approx(4.4, rel=0.01)
    assert abs(free.theta[3]) < np.pi < 20 <= bounded.theta[3]
    assert free.loss == pytest.approx(bounded.loss, abs=1e-9)


def test_generated_curves_without_a_start(client):
    assert share_solved(client, curves(FAMILIES, 2, 7)) >= 0.95


def test_the_shared_curves_and_nist_without_a_start(client, shared):
    assert share_solved(client, shared_curves(shared)) >= 0.95
    assert share_solved(client, list(fitting.nist_curves(shared))) >= 25 / 27


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rough_starts_do_better_than_scipy_and_converged_means_converged(client):
    rng, ours, theirs = np.random.default_rng(7), [], []
    for curve in curves(FAMILIES, 2, 7):
        data = client.register(curve.x, curve.y)
        for start in rough_starts(curve, rng).values():
            ours.append(fitting.judge(curve, data, data.fit(curve.expression, start)))
            theirs.append(
                any(fitting.solves(curve, fitting.by_scipy(curve, start, m)) for m in ("lm", "trf"))
            )
    assert sum(verdict.solved for verdict in ours) > sum(theirs)
    assert not any(verdict.improvable for verdict in ours)


def test_linear_parameters_are_exact_after_one_step_with_weights_bounds_and_fixed_entries(client):
    weights, y = 1 + np.arange(80) % 3, 3 - 2 * X + 0.5 * np.sin(X) + X**2 / 7 + NOISE
    data, roots = client.register(X, y, weights=weights), np.sqrt(weights)
    columns = np.column_stack([np.ones(80), X, np.sin(X)]) * roots[:, None]
    exact = optimize.lsq_linear(columns, (y - 0.1 * X**2) * roots, ([-np.inf, -1, -np.inf], np.inf), "bvls")
    fit = data.fit(
        "t0 + t1*x0 + t2*sin(x0) + t3*x0^2",
        [1e9, 1e-9, 0, 0.1],
        bounds=[None, [-1, None], None, None],
        fixed=[3],
        max_iterations=1,
    )
    assert fit.theta == pytest.approx([*exact.x, 0.1], rel=1e-9)
    assert fit.warnings == [{"code": "at_bound", "detail": "a bound holds t1"}]


@pytest.mark.parametrize("loss", ["mse", "mae", "poisson"])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (1.7e9, 3600), (1990, 3)])
def test_a_local_fit_does_not_depend_on_the_units_of_x(client, loss, origin, unit):
    y = np.random.default_rng(1).poisson(peak(X, 200, 6, 1, 20))
    model = f"log({PEAK})" if loss == "poisson" else PEAK
    plain = client.register(X, y).fit(model, [1, 5.5, 1.4, 1], loss=loss)
    moved = client.register(origin + unit * X, y).fit(
        model, [1, origin + 5.5 * unit, 1.4 * unit, 1], loss=loss
    )
    assert plain.theta[:2] == pytest.approx([200, 6], rel=0.1)
    assert moved.loss == pytest.approx(plain.loss, rel=1e-6)


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", {"name": "pinball", "tau": 0.5}, "log10"], ids=str)
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_search_finds_a_narrow_peak_under_any_loss_in_any_units(client, loss, unit):
    loss = {"name": "huber", "delta": 0.05 * unit} if loss == "huber" else loss
    data = client.register(X / unit, unit * (peak(X) + 0.05 * NOISE))
    best = data.fit(PEAK, [5 * unit, 7 / unit, 0.3 / unit, unit], loss=loss)
    assert data.fit(PEAK, loss=loss).loss <= best.loss * (1 + 1e-5)


def test_where_auto_searches(client):
    data = client.register(X, WAVE_Y)
    best = data.fit(WAVE, [2, 4.3, 1]).loss
    searched = [
        data.fit(WAVE),
        data.fit(WAVE, [2, None, 1]),
        data.fit(WAVE, [1, 1, 1], search="global"),
        data.fit_batch([WAVE], search="global")[0],
        data.submit([WAVE], [[None, None, 1]], search="global").wait()[0],
    ]
    assert [fit.loss for fit in searched] == pytest.approx([best] * 5, rel=1e-9)
    local = [
        data.fit(WAVE, [1, 1, 1]),
        data.fit(WAVE, restarts=0),
        data.fit(WAVE, search="local", restarts=0),
        data.fit_batch([WAVE], [[1, 1, 1]])[0],
    ]
    assert len({fit.loss for fit in local}) == 1
    assert local[0].loss > 100 * best
    efforts = [data.fit(WAVE, max_iterations=steps).evaluations for steps in (30, 40, 2000)]
    assert (
        data.fit(WAVE, search="local", max_iterations=30).evaluations == efforts[0] < efforts[1] < efforts[2]
    )


def test_the_client_for_asyncio_searches_too(server, client):
    data = client.register(X, WAVE_Y)

    async def fits():
        async with AsyncClient(server.url) as remote:
            same = await remote.dataset(data.id)
            return await asyncio.gather(same.fit(WAVE), same.fit(WAVE, [1, None, 1]))

    assert [fit.loss for fit in asyncio.run(fits())] == pytest.approx([data.fit(WAVE).loss] * 2)


def test_a_search_is_seeded_and_keeps_a_given_start_that_is_as_good(client):
    data = client.register(X, WAVE_Y)
    fits = [data.fit(WAVE, seed=seed) for seed in (1, 1, 2)]
    assert fits[0].theta.tolist() == fits[1].theta.tolist()
    assert fits[0].evaluations == fits[1].evaluations != fits[2].evaluations
    assert data.fit(WAVE, [2, 4.3, 1 + 20 * np.pi], search="global").theta[2] == pytest.approx(
        63.83, abs=0.05
    )


def test_a_search_honours_bounds_fixed_entries_and_weights(client):
    y = peak(X) + peak(X, 2, 3, 0.3, 0) + 0.02 * NOISE
    assert client.register(X, y).fit(PEAK).theta[1] == pytest.approx(7, abs=0.02)
    bounded = client.register(X, y).fit(
        PEAK, [None, None, None, 1], bounds=[None, [0, 5], [0, 1], None], fixed=[3]
    )
    assert bounded.theta == pytest.approx([2, 3, 0.3, 1], abs=0.03)
    assert client.register(X, y, weights=(X < 5) * 1.0).fit(PEAK).theta[1] == pytest.approx(3, abs=0.02)


def test_large_data_is_searched_on_a_sample_whole_or_in_shards(client):
    x = np.linspace(0, 10, 200_000)
    y = peak(x) + np.random.default_rng(2).normal(0, 0.3, len(x))
    for data in (client.register(x, y), client.register(x, y, shard_bytes=1 << 20)):
        fit = data.fit(PEAK)
        assert abs(fit.theta) == pytest.approx([5, 7, 0.3, 1], rel=0.01)
        assert fit.evaluations < 200


def test_a_search_returns_its_best_at_the_deadline(client):
    x = np.linspace(0, 10, 1000)
    data = client.register(x, np.random.default_rng(3).normal(size=1000))
    model = " + ".join(f"t{3 * n}*sin(t{3 * n + 1}*x0 + t{3 * n + 2})" for n in range(40))
    fit = data.fit(model, timeout=0.2)
    assert (fit.status, fit.stop) == ("ok", "deadline")
    assert fit.loss == data.evaluate(model, fit.theta).loss <= data.evaluate(model, np.ones(120)).loss


def test_only_a_fit_takes_a_null(server):
    data = server.register({"X": X[:, None].tolist(), "y": WAVE_Y.tolist()})
    assert data.post("evaluate", expression=WAVE, theta=[1, None, 1]).status_code == 422
    job = data.ask("evaluate/batch", items=[{"expression": WAVE, "theta": [1, None, 1]}])
    assert job["results"][0]["status"] == "error"


def test_a_null_cannot_be_fixed_or_evaluated_in_a_job(client):
    data = client.register(X, WAVE_Y)
    with pytest.raises(InvalidRequest, match="no value to keep"):
        data.fit(WAVE, [1, None, 1], fixed=[1])
    assert isinstance(data.submit([WAVE], [[1, None, 1]], "evaluate").wait()[0].error, InvalidTheta)


def test_a_null_beside_the_literals_of_a_stored_tree(client):
    data = client.register(X, WAVE_Y)
    tree = data.compile("t0*sin(4.2*x0 + 1.1)", literals="parameters")
    assert data.fit(tree, [None]).theta == pytest.approx([2, 4.3, 1], abs=0.03)


@pytest.mark.parametrize(
    ("expression", "y", "options", "code", "named"),
    [
        (PEAK, peak(X), {"theta": [1, 500, 1, 1]}, "plateau", "t0, t1, t2"),
        (
            "V*x0/(K + x0)",
            X + X**2 / 50,
            {"parameters": ["V", "K"], "bounds": [None, [0, None]]},
            "diverging",
            "K",
        ),
        ("t0*exp(-t1*x0) + t2", 1 + X, {}, "diverging", "t0"),
        ("t0 + t1*x0", 1.0 * (X > 5), {"loss": "bernoulli"}, "diverging", "t0, t1"),
        ("t0 + t1*(x0 > 8)", 1.0 * ((NOISE > 0) | (X > 8)), {"loss": "bernoulli"}, "diverging", "in t1;"),
        ("t0 + t1*(x0 < 8)", 3.0 * ((NOISE > 0) & (X < 8)), {"loss": "poisson"}, "diverging", "t0, t1"),
        ("t0*x0", 2 * X, {"bounds": [[0, 1]]}, "at_bound", "t0"),
        ("t0*x0", 2 * X, {"bounds": [[0, 1]], "loss": "mae"}, "at_bound", "t0"),
        ("t0*t1*x0 + t2", 2 * X + NOISE, {}, "undetermined", "of t0, t1 fit"),
    ],
)
def test_a_doubtful_fit_says_why(client, expression, y, options, code, named):
    [warning] = client.register(X, y).fit(expression, **options).warnings
    assert warning["code"] == code
    assert named in warning["detail"]


def test_a_sound_fit_has_no_warnings(server):
    data = server.register({"X": X[:, None].tolist(), "y": (peak(X) + 0.05 * NOISE).tolist()})
    for loss in ("mse", "mae", "huber"):
        assert "warnings" not in data.ask("fit", expression=PEAK, loss=loss)
    assert "warnings" not in data.ask("fit", expression=PEAK, theta=[5, 7, 0.3, 1, 9], fixed=[3])
