"""Pruning finds the law in a fit that has more than it needs, and keeps what the data support."""

import math

import numpy as np
import pytest

from benchmarks import workload

RNG = np.random.default_rng(0)
A, B, N = RNG.uniform(1, 5, (3, 400))
NOISE = RNG.normal(size=400)


def pruned(local, y, model, theta=None, **options):
    return local.register({"a": A, "b": B, "n": N, "y": y}).fit(model, theta, prune=True, **options)


LAWS = [
    (1 / (1 / A + N / B), "t0/(t1/a + t2*n/b + t3*a) + t4*a + t5", [1, 1, 1, 0, 0, 0], "1/(1/a + n/b)"),
    (A * B**2 / 2, "t0*a^t1*b^t2*n^t3 + t4", [1, 1, 1, 0, 0], "a*b^2/2"),
    (2 * np.pi * np.sqrt(A / B), "t0*a^t1*b^t2", [1, 1, 1], "2*pi*sqrt(a/b)"),
    (A / (4 * np.pi * B**2), "t0*a*b^t1 + t2*n", [1, 1, 1], "a/(4*pi*b^2)"),
    (A * np.cos(B), "t0*a*sin(t1*b + t2)", [1, 1, 1.4], "a*cos(b)"),
    (
        np.exp(-(A**2) / 2) / np.sqrt(2 * np.pi),
        "t0*exp(t1*a^2 + t2*a)",
        [1, -1, 0],
        "exp(-(a^2)/2)/sqrt(2*pi)",
    ),
    (9.81 * A - 0.7 * B, "t0*a + t1*b + t2*n + t3", None, "9.81*a - 0.7*b"),
]


@pytest.mark.parametrize(("y", "model", "start", "law"), LAWS, ids=[law for *_, law in LAWS])
def test_exact_data_give_the_law(local, y, model, start, law):
    found = pruned(local, y, model, start).pruned
    assert (found.formula, found.loss < 1e-25) == (law, True)


@pytest.mark.parametrize("loss", ["mse", "gaussian", "rmse", "mae", "huber", "log10"])
def test_noisy_data_lose_only_what_they_do_not_support(local, loss):
    fit = pruned(
        local, 2.37 * A**2 / B + 0.003 * NOISE, "t0*a^t1*b^t2*n^t3 + t4*n", [1, 1, 1, 0, 0], loss=loss
    )
    factor, rest = fit.pruned.formula.split("*", 1)
    assert (float(factor), rest, fit.pruned.nodes) == (pytest.approx(2.37, rel=2e-3), "a^2/b", 7)


def test_data_saved_with_six_digits_give_the_law(local):
    saved = {
        name: [float(f"{value:.6g}") for value in column]
        for name, column in zip("aby", (A, B, A / B**4), strict=True)
    }
    assert local.register(saved).fit("t0*a^t1*b^t2 + t3", [1, 1, -3, 0], prune=True).pruned.formula == "a/b^4"


@pytest.mark.parametrize(("size", "noise"), [(1e-9, 0), (0.01, 0.01)])
def test_a_small_term_that_is_there_stays(local, size, noise):
    assert "n" in pruned(local, 3 * A + size * N + noise * NOISE, "t0*a + t1*n + t2*b").pruned.formula


def test_a_constant_is_seldom_taken_for_a_simple_number(local):
    slopes = np.random.default_rng(1).uniform(0.2, 12, 100)
    data = local.register(
        {
            "g": np.arange(100).repeat(400),
            "a": np.tile(A, 100),
            "y": (slopes[:, None] * A * (1 + 0.01 * RNG.normal(size=(100, 400)))).ravel(),
        },
        categories="g",
    )
    formulas = [one.formula for one in data.fit_groups("t0*a", by="g", prune=True).pruned]
    assert sum("." not in formula for formula in formulas) <= 4


@pytest.mark.parametrize("kind", workload.UNARY)
def test_the_formula_has_the_loss_that_is_given_and_is_never_clearly_worse(local, kind):
    rows = workload.dataset(300)
    data, trees = local.register(rows), workload.finite_trees(kind, 60, rows)
    fits = data.fit_batch(
        [tree.text for tree in trees],
        [tree.theta for tree in trees],
        max_iterations=30,
        prune=True,
        scale=True,
    )
    losses = [one.loss for one in data.evaluate_batch([fit.pruned.formula for fit in fits])]
    assert losses == pytest.approx([fit.pruned.loss for fit in fits], rel=1e-6)
    assert max(fit.pruned.loss / fit.loss for fit in fits) < 1.15
    assert np.mean([fit.pruned.nodes for fit in fits]) < 20


def test_limits_hold(local):
    y, model = 2 * A + 1e-3 * NOISE, "t0*a + t1*b + t2"
    assert pruned(local, y, model, [1, 1, 0.5], fixed=[2]).pruned.formula.endswith(" + 0.5")
    assert "b" in pruned(local, y, model, bounds=[None, [1e-5, 1], None]).pruned.formula
    assert pruned(local, y, model, bounds=[[0, 5], [-1, 1], None]).pruned.formula == "2*a"


def test_counts_and_a_loss_with_its_own_parameter(local):
    counts = np.random.default_rng(0).poisson(np.exp(1 + A / 2))
    assert "b" not in pruned(local, counts, "t0 + t1*a + t2*b", loss="poisson").pruned.formula
    loss = {"expression": "((target - prediction)/s)^2/2 + log(s)", "likelihood": True}
    fit = pruned(local, 2 * A + 0.1 * NOISE, "k*a + c*b", {"s": 1, "k": 1, "c": 1}, loss=loss)
    assert (fit.pruned.formula, fit.pruned.loss) == ("2*a", pytest.approx(fit.loss, abs=4))


def test_labels_targets_and_systems(local):
    time, well = np.tile(np.linspace(0, 4, 30), 2), np.repeat([0, 1], 30)
    u = (1.3 + well) * np.exp(-time / 2)
    data = local.register(
        {"t": time, "well": well, "u": u, "v": 2 * time}, target=["u", "v"], categories="well"
    )
    fit = data.fit("u = t0[well]*exp(t1*t) + t2; v = t3*t + t4", [1, -1, 0, 1, 0], prune=True, loss="mse")
    assert fit.pruned.formula == "u = t0[well]*exp(-t/2); v = 2*t"
    fit = data.fit("du/dt = t0*u + t1*u^2; u(0) = t2", [-1, 0, 1], prune=True, target="u", rows=range(30))
    assert fit.pruned.formula == "du/dt = -u/2; u(0) = 1.3"


def test_batches_and_jobs_agree_and_an_undefined_fit_has_no_loss(client):
    data = client.register({"a": A, "y": A**2 / 2})
    texts = ["t0*a^t1 + t2", "log(-a)*t0", "t0*("]
    for fits in (
        data.fit_batch(texts * 250, prune=True, max_iterations=30),
        data.submit(texts, prune=True).wait(),
    ):
        assert [fit.pruned and fit.pruned.loss == math.inf for fit in fits[:3]] == [False, True, None]
        assert str(fits[0].pruned.sympy()) == "a**2/2"
