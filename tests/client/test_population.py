"""Populations, and the client's own use of Arrow, against its single calls."""

import dataclasses
import pickle

import numpy as np
import pytest

from benchmarks.workload import dataset, finite_trees
from srgrad import Client, InvalidRequest, InvalidTheta
from tests.processes import Server

DATA = dataset(1200)
TREES = finite_trees("mixed", 120, DATA)
TEXTS = [tree.text for tree in TREES]


def padded(vectors):
    width = max(map(len, vectors))
    return np.array([[*vector, *[0] * (width - len(vector))] for vector in vectors])


THETAS = padded([tree.theta for tree in TREES])


@pytest.fixture(scope="module", params=["client", "local"])
def data(request):
    return request.getfixturevalue(request.param).register(DATA)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_population_gives_the_numbers_of_single_calls(data, compiled):
    options = {"loss": "huber", "rows": range(100, 300)}
    population = data.population(map(data.compile, TEXTS) if compiled else TEXTS, **options)
    losses, gradients = pickle.loads(pickle.dumps(population)).evaluate(THETAS)
    singles = [data.evaluate(tree.text, tree.theta, **options) for tree in TREES]
    assert losses.tolist() == [each.loss for each in singles]
    assert gradients.tolist() == padded([each.gradient for each in singles]).tolist()
    losses, thetas = population.fit(THETAS, max_iterations=4)
    fits = [data.fit(tree.text, tree.theta, max_iterations=4, **options) for tree in TREES]
    assert (losses.tolist(), thetas.tolist()) == (
        [fit.loss for fit in fits],
        padded([fit.theta for fit in fits]).tolist(),
    )
    expected = [tree.value(np, np.array(tree.theta), DATA.T) + 0 * DATA[:, 0] for tree in TREES]
    assert population.predict(THETAS) == pytest.approx(np.array(expected)[:, 100:300], rel=1e-6)
    assert population.predict(THETAS, X=DATA[:, :5]) == pytest.approx(np.array(expected), rel=1e-6)


def test_a_bad_model_harms_no_other(data):
    population = data.population(["t0*x0 + t1", "t0*(", "log(-t0*x0)", "x0"])
    thetas = [[1, 2, 0], [0, 0, 0], [1, 0, 0], [0, 0, 0]]
    losses, gradients = population.evaluate(thetas)
    assert (np.isfinite(losses).tolist(), population.sizes.tolist()) == (
        [True, False, False, True],
        [2, 0, 1, 0],
    )
    assert (np.isnan(gradients).any(axis=1).tolist(), gradients.shape) == (
        [False, False, True, False],
        (4, 3),
    )
    assert {place: error.code for place, error in population.errors.items()} == {1: "invalid_expression"}
    assert np.isnan(population.predict(thetas)).all(axis=1).tolist() == [False, True, True, False]
    assert population.fit()[1][0] == pytest.approx(np.polyfit(DATA[:, 0], DATA[:, 5], 1))
    with pytest.raises(InvalidTheta, match="4 rows of 2 entries"):
        population.evaluate([[1]] * 4)
    with pytest.raises(InvalidRequest, match="unknown field 'los'"):
        data.population(["x0"], los="mae")
    assert [array.shape for array in data.population([]).evaluate(np.zeros((0, 2)))] == [(0,), (0, 2)]


def test_a_population_of_trees_sends_nothing_and_outlives_their_expiry(tmp_path, client):
    trees = list(map(client.register(DATA).compile, TEXTS))
    with Server(tmp_path, max_batch_items=50) as server, Client(server.url) as other:
        data = other.register(DATA)
        expected = [each.loss for each in data.evaluate_batch(TEXTS, [tree.theta for tree in TREES])]
        # This server has never seen their ids, and takes fewer items at once than there are.
        assert data.population(trees).evaluate(THETAS)[0].tolist() == expected
    assert len(data.population(trees)) == len(trees)


def plain(result):
    if dataclasses.is_dataclass(result):
        return {
            field.name: plain(getattr(result, field.name))
            for field in dataclasses.fields(result)
            if field.repr
        }
    if isinstance(result, np.ndarray):
        assert result.flags.writeable
        return repr(result.tolist())
    return repr(result) if isinstance(result, float | Exception) else result


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("evaluate_batch", {"explain": True, "scale": True}),
        ("fit_batch", {"max_iterations": 3, "report": True, "validation_rows": range(9), "gradient": True}),
        ("report_batch", {}),
        ("predict_batch", {"X": DATA[:7, :5]}),
    ],
)
@pytest.mark.parametrize(
    "odd", [([], []), (["t0*(", "log(t0 - x0)", "x0"], [[1], [1.5], None]), (["a*x0"], [{"a": 2}])]
)
def test_a_large_batch_gives_the_results_of_small_ones(data, method, options, odd):
    texts, thetas = 5 * TEXTS + odd[0], 5 * [np.float32(tree.theta) for tree in TREES] + odd[1]
    ask = getattr(data, method)
    in_json = [
        each
        for at in range(0, len(texts), 40)
        for each in ask(texts[at : at + 40], thetas[at : at + 40], **options)
    ]
    assert list(map(plain, ask(texts, thetas, **options))) == list(map(plain, in_json))
