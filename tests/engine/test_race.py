"""A race keeps the fits that would have been the best, and tells the truth about the others."""

import numpy as np
import pytest

from benchmarks import workload
from benchmarks.racing import DATA
from srgrad import InvalidRequest


def population(rows, count):
    trees = workload.finite_trees("mixed", count, rows)
    return [tree.text for tree in trees], [tree.theta for tree in trees]


@pytest.mark.parametrize("kind", DATA)
def test_the_best_are_as_good_as_those_of_full_fits(local, kind):
    rows = DATA[kind](30_000)
    data, (texts, thetas) = local.register(rows), population(rows, 120)
    full, raced = (data.fit_batch(texts, thetas, max_iterations=10, keep=keep) for keep in (None, 10))
    best, kept = (
        sorted(fit.loss for fit in full)[:10],
        sorted(fit.loss for fit in raced if fit.stop != "dropped"),
    )
    assert len(kept) == 10
    assert np.mean(np.divide(kept, best)) < 1.02
    assert [fit.loss for fit in raced] == [
        one.loss for one in data.evaluate_batch(texts, [fit.theta for fit in raced])
    ]


@pytest.fixture(scope="module")
def data(client):
    rows = DATA["heavy-tailed features"](8000)
    columns = {f"x{at}": rows[:, at] for at in range(5)} | {
        "g": np.arange(8000) % 2,
        "y": rows[:, -1],
        "z": rows[:, 0],
    }
    return client.register(columns, target=["y", "z"], categories="g")


MODELS = ["t0*x0", "t0*x2/x3", "t0*x2/x3 + t1*x4^2", "t0*log(-x0)", "t0*(", "t0*x1"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True},
        {"loss": "huber"},
        {"rows": range(500)},
        {"validation_rows": range(900), "gradient": True},
        {"bounds": {"t0": [0, 9]}},
    ],
    ids=str,
)
@pytest.mark.parametrize("as_a_job", [False, True])
def test_only_those_that_are_kept_are_finished(data, options, as_a_job):
    asked = {"target": "y", "keep": 2, "report": True, "prune": True, "formula": True, **options}
    fits = data.submit(MODELS, **asked, timeout=20).wait() if as_a_job else data.fit_batch(MODELS, **asked)
    assert [fit.stop for fit in fits] == ["dropped", "converged", "converged", "dropped", None, "dropped"]
    assert [bool(fit.report and fit.pruned) for fit in fits] == [False, True, True, False, False, False]
    alone = data.fit(MODELS[2], target="y", **options)
    assert fits[2].loss == pytest.approx(alone.loss, rel=1e-8)
    if "validation_rows" not in options:
        scope = {name: options[name] for name in options.keys() & {"loss", "rows"}}
        assert fits[0].loss == pytest.approx(data.evaluate(fits[0].formula, target="y", **scope).loss)


def test_labels_and_several_targets_race_too(data):
    fits = data.fit_batch(["y = t0*x1; z = t1*x1", "y = t0[g]*x2/x3; z = t1*x0 + x1/100"], keep=1)
    assert [fit.stop for fit in fits] == ["dropped", "converged"]


def test_keep_is_for_many_fits(data):
    assert "dropped" not in [fit.stop for fit in data.fit_batch(MODELS, keep=9, target="y")]
    with pytest.raises(InvalidRequest, match="keep"):
        data.fit("t0*x0", keep=1, target="y")
    with pytest.raises(InvalidRequest, match="keep"):
        data.fit_batch(MODELS, keep=0, target="y")


def test_weights_sigma_and_shards_race_as_one_table_does(client):
    rows, rng = DATA["heavy-tailed features"](9000), np.random.default_rng(0)
    columns = {f"x{at}": rows[:, at] for at in range(5)} | {
        "y": rows[:, -1],
        "w": rng.integers(0, 3, 9000),
        "s": rng.uniform(1, 2, 9000),
    }
    for roles in ({"weights": "w"}, {"sigma": "s"}, {"weights": "w", "shard_bytes": 200_000}):
        data = client.register(columns, target="y", features=list(columns)[:5], **roles)
        fits = data.fit_batch(MODELS, keep=1, prune=True)
        assert (fits[2].stop, fits[2].loss) == ("converged", pytest.approx(data.fit(MODELS[2]).loss))
        assert fits[2].pruned.loss == pytest.approx(fits[2].loss, rel=0.05)


def test_a_race_that_runs_out_of_time_still_answers(data):
    fits = data.fit_batch(["t0*sin(t1*x0 + t2)*x1^t3"] * 300, keep=2, prune=True, target="y", timeout=0.3)
    assert {fit.stop or fit.error.code for fit in fits} <= {"dropped", "deadline", "converged"}
