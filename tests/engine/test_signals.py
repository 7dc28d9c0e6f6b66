"""Fits find narrow and fast signals, say when one is left, and end in the conventional form."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import scanning
from benchmarks.curves import curves
from benchmarks.signals import SIGNALS

REPORTED = list(map(json.loads, Path(__file__).with_name("reported_searches.jsonl").read_text().splitlines()))
PEAK = "t0*exp(-(x0 - t1)^2/(2*t2^2)) + t3"
X = np.linspace(0, 10, 200)
NOISE = np.random.default_rng(0).normal(size=200)


def bell(x, centre, width):
    return np.exp(-((x - centre) ** 2) / (2 * width**2))


def codes(fit):
    return [warning["code"] for warning in fit.warnings]


def plate(client, x, rows):
    wells = np.repeat(np.arange(len(rows)), len(x))
    return client.register(
        {"well": wells, "x0": np.tile(x, len(rows)), "y": np.ravel(rows)}, categories="well"
    )


@pytest.mark.parametrize("case", REPORTED, ids=[case["name"] for case in REPORTED])
def test_a_reported_search(server, case):
    reply, expected = server.register(case["dataset"]).ask(case["route"], **case["request"]), case["expect"]
    if "loss_at_most" in expected:
        assert reply["loss"] <= expected["loss_at_most"]
        assert reply["stop"] == "converged"
    for field in {"loss", "gradient"} & expected.keys():
        assert reply[field] == pytest.approx(expected[field], rel=expected["rtol"])


@pytest.mark.parametrize("family", SIGNALS, ids=[family.name for family in SIGNALS])
def test_a_generated_signal(client, family):
    [curve] = curves([family], 1, 3)
    fit = client.register(curve.x, curve.y).fit(curve.expression)
    assert scanning.solves(curve, fit.theta)
    assert (fit.stop, fit.warnings) == ("converged", [])


def test_other_tools_examples(client, shared):
    found = {case["name"]: (fit, reaches) for case, fit, reaches in scanning.examples(client, shared)}
    assert [name for name, (_, reaches) in found.items() if not reaches] == []
    # Its two rates are equal at the optimum, where the Jacobian is singular.
    merged = found["MGH/6 Jennrich-Sampson"][0]
    assert (merged.stop, merged.warnings) == ("converged", [])


@pytest.mark.parametrize("loss", ["poisson", "huber", "mae"])
def test_a_narrow_line_under_another_loss(client, loss):
    x, rng = np.arange(16384.0), np.random.default_rng(1)
    mean = 2 + 30 * bell(x, 9000.3, 4)
    y = rng.poisson(mean) if loss == "poisson" else mean + rng.standard_t(2, len(x))
    fit = client.register(x, y).fit(f"log({PEAK})" if loss == "poisson" else PEAK, loss=loss)
    assert fit.theta[1:3] == pytest.approx([9000.3, 4], abs=0.7)


@pytest.mark.parametrize(
    ("model", "signal"),
    [
        ("t0*sign(sin(t1*x0 + t2))", lambda x: np.sign(np.sin(9 * x + 1))),
        ("t0*sin(t1*x0 + t2)*cos(t3*x0 + t4)", lambda x: np.sin(9 * x + 1) * np.cos(0.7 * x)),
        ("t0*sin(sqrt(t1/t2)*x0)", lambda x: np.sin(40 * x)),
        ("t0*(sin(t1*(x0 - t2))/(t1*(x0 - t2)))^2", lambda x: np.sinc((x - 40) / 0.2) ** 2),
        ("t0 - t1*(abs(mod(x0 - t2, t3) - t3/2) < t4)", lambda x: -1.0 * (abs(x % 3.7 - 1.3) < 0.06)),
    ],
)
def test_other_ways_to_write_a_period(client, model, signal):
    rng = np.random.default_rng(2)
    x, noise = rng.uniform(0, 100, 3000), rng.normal(0, 0.1, 3000)
    assert client.register(x, signal(x) + noise).fit(model).loss <= np.mean(noise**2)


def test_a_scan_keeps_to_bounds_and_weights_and_is_seeded(client):
    x = np.arange(5000.0)
    y = 9 * bell(x, 1000, 3) + 7 * bell(x, 3000, 3) + 5 * bell(x, 4000, 3)
    columns = {"x0": x, "w": abs(x - 3000) > 50, "y": y + np.random.default_rng(3).normal(0, 0.3, 5000)}
    data = client.register(columns, weights="w")
    first, second = (data.fit(PEAK, bounds={"t1": [2000, None]}) for _ in range(2))
    assert first.theta[1] == pytest.approx(4000, abs=0.5)
    assert first.theta.tolist() == second.theta.tolist()


@pytest.mark.parametrize(
    ("model", "start", "x", "signal"),
    [
        ("t0 + t1*x0", None, np.linspace(0, 10, 15), lambda x: (x - 5) ** 2),
        ("t0 + t1*x0", None, np.arange(16000.0), lambda x: 10 * bell(x, 9000, 3)),
        ("t0 + t1*x0", None, np.arange(100.0), lambda x: 3 * np.sin(1.6 * x)),
        (PEAK, [9, 300, 3, 0], np.arange(1e5), lambda x: 9 * bell(x, 300, 3) + 9 * bell(x, 70_000, 2)),
        ("t0*sin(t1*x0)", [9, 1], np.sort(NOISE[:80]) * 20, lambda x: 9 * np.sin(x) + 5 * np.sin(17 * x)),
    ],
)
def test_a_fit_that_leaves_a_signal_says_so(client, model, start, x, signal):
    data = client.register(x, signal(x) + np.random.default_rng(4).normal(size=len(x)))
    for fit in (data.fit(model, start), *data.fit_batch([model] * 2, [start] * 2)):
        assert (fit.stop, codes(fit)) == ("converged", ["residual_pattern"])
        assert "along x0" in fit.warnings[0]["detail"]
    assert not data.fit(model, start, max_iterations=30).warnings


NOISES = {
    "normal": lambda f, rng: f + rng.normal(0, 0.3, f.shape),
    "heavy tails": lambda f, rng: f + 0.2 * rng.standard_t(3, f.shape),
    "proportional": lambda f, rng: f * rng.normal(1, 0.05, f.shape),
    "counts": lambda f, rng: rng.poisson(f),
    "none": lambda f, _: f,
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("x", [X[::8], X, np.repeat(X[::8], 3), np.sort(NOISE[:60] % 1) * 10])
@pytest.mark.parametrize(
    ("model", "theta", "curve"),
    [
        (PEAK, [30, 5, 0.6, 1], lambda x: 30 * bell(x, 5, 0.6) + 1),
        ("t0*sin(t1*x0) + t2", [3, 2, 9], lambda x: 3 * np.sin(2 * x) + 9),
    ],
)
def test_right_fits_are_seldom_warned_of_a_pattern(client, noise, x, model, theta, curve):
    rows = NOISES[noise](np.tile(curve(x), (400, 1)), np.random.default_rng(5))
    fits = plate(client, x, rows).fit_groups(model, theta, by="well")
    assert codes(fits).count("residual_pattern") < 4


def test_each_well_ends_as_it_would_alone(client):
    rng, x = np.random.default_rng(6), np.linspace(0, 100, 41)
    heights = rng.choice([0, 0, 3, 40], 32)
    rows = [5 + height * bell(x, rng.uniform(10, 90), 3) + rng.normal(0, 0.5, 41) for height in heights]
    fits = plate(client, x, rows).fit_groups(PEAK, by="well")
    alone = np.array([client.register(x, row).fit(PEAK).loss for row in rows])
    assert (fits.loss <= alone * (1 + 1e-6)).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "theta", "curve"),
    [
        (
            "t0/(pi*t2)/(1 + ((x0 - t1)/t2)^2)",
            [9, 4, 0.5],
            lambda x: 9 / (np.pi * 0.5) / (1 + (2 * x - 8) ** 2),
        ),
        (
            "t0 + (t1 - t0)/(1 + exp((t2 - x0)/t3))",
            [1, 8, 5, 0.7],
            lambda x: 1 + 7 / (1 + np.exp((5 - x) / 0.7)),
        ),
        (
            "t0*exp(-t1*x0)*cos(t2*x0 + t3)",
            [3, 0.2, 4.4, -2.5],
            lambda x: 3 * np.exp(-0.2 * x) * np.cos(4.4 * x - 2.5),
        ),
        ("t0*sin(2*pi*(x0 - t1)/t2)", [3, 1.1, 1.5], lambda x: 3 * np.sin(2 * np.pi * (x - 1.1) / 1.5)),
        (
            "t0*exp(-t1*x0) + t2*exp(-t3*x0)",
            [4, 0.2, 9, 3],
            lambda x: 4 * np.exp(-0.2 * x) + 9 * np.exp(-3 * x),
        ),
        (
            "t0*exp(-(x0 - t1)^2/(2*t2^2)) + t3*exp(-(x0 - t4)^2/(2*t5^2))",
            [2, 3, 0.8, 5, 7, 0.3],
            lambda x: 2 * bell(x, 3, 0.8) + 5 * bell(x, 7, 0.3),
        ),
    ],
)
def test_the_conventional_optimum_comes_back_in_every_well(client, seed, model, theta, curve):
    rows = curve(X) + np.random.default_rng(seed).normal(0, 0.01, (12, len(X)))
    assert client.register(X, rows[0]).fit(model, seed=seed).theta == pytest.approx(theta, rel=0.02)
    fits = plate(client, X, rows).fit_groups(model, by="well", seed=seed)
    assert fits.theta == pytest.approx(np.tile(theta, (12, 1)), rel=0.02)


def test_a_start_or_a_bound_overrules_the_convention(client):
    data = client.register(X, 5 * bell(X, 4, 0.5) + 0.01 * NOISE)
    assert data.fit(PEAK, [5, 4, -1, 0]).theta[2] == pytest.approx(-0.5, rel=0.01)
    assert data.fit(PEAK, bounds={"t2": [None, 0]}).theta[2] == pytest.approx(-0.5, rel=0.01)
