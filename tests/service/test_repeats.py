"""An evaluation that repeats a recent one at other thetas takes a short cut, and gets the same answers."""

import numpy as np
import pytest

from benchmarks.workload import dataset
from srgrad import Client
from tests.processes import Registered, Server, eventually

ROWS = dataset(500)
X, Y = ROWS[:, 0], ROWS[:, -1]
TEXTS = ["t0*x0 + t1", "log(t0*x0)", "x0"]
THETAS = [[2, 1], [3], []]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("repeats"), workers=1) as running:
        yield running


@pytest.fixture
def data(server):
    with Client(server.url) as client:
        registered = client.register(ROWS)
        data = Registered(server, {"id": registered.id})
        data.ids, data.registered = [registered.compile(text).id for text in TEXTS], registered
        yield data


def by_id(data, thetas, **options):
    items = [{"tree": tree, "theta": theta} for tree, theta in zip(data.ids, thetas, strict=True)]
    return data.post("evaluate/batch", items=items, **options).json()["results"]


def by_text(data, thetas, **options):
    items = [{"expression": text, "theta": theta} for text, theta in zip(TEXTS, thetas, strict=True)]
    return data.post("evaluate/batch", items=items, **options).json()["results"]


def test_each_repeat_has_its_own_thetas_and_options(server, data):
    hits = 'srgrad_cache_hits_total{cache="repeats"}'
    before = server.metric(hits)
    for slope in np.linspace(-1, 2, 7).tolist():
        thetas = [[slope, 1], [slope], []]
        for options in ({}, {"gradient": False}, {"loss": "mae"}, {"rows": {"stop": 9}}, {"explain": True}):
            assert by_id(data, thetas, **options) == by_text(data, thetas, **options)
        alone = data.post("evaluate", tree=data.ids[0], theta=thetas[0]).json()
        assert alone["loss"] == pytest.approx(np.mean((slope * X + 1 - Y) ** 2))
    eventually(lambda: server.metric(hits) >= before + 20)


@pytest.mark.parametrize(
    "thetas",
    [[[2], [1, 3], []], [[2, 1], [3], [4]], [[2, True], [3], []], [[2, None], [3], []], [[2, 1], "3", ""]],
)
def test_other_lengths_and_bad_thetas_are_checked_as_ever(data, thetas):
    for _ in range(2):
        expected = by_id(data, THETAS)
    assert by_id(data, thetas) == by_text(data, thetas) != expected
    assert by_id(data, THETAS) == expected


def test_an_items_own_rows_are_not_taken_for_a_repeat(data):
    some, every = {"tree": data.ids[2], "rows": {"stop": 9}}, {"tree": data.ids[2], "theta": []}
    for item, rows in [(some, 9), (every, 500), (every, 500), (some, 9), (some | every, 9), (every, 500)]:
        [found] = data.post("evaluate/batch", items=[item]).json()["results"]
        assert found["loss"] == pytest.approx(np.mean((X - Y)[:rows] ** 2))


def test_a_deleted_dataset_is_gone_at_once(data):
    for _ in range(3):
        assert data.post("evaluate", tree=data.ids[1], theta=[3]).status_code == 200
    data.registered.delete()
    assert data.post("evaluate", tree=data.ids[1], theta=[3]).status_code == 404
