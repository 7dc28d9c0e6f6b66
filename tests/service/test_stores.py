"""One contract, for SQLite and for a real Redis, and the stored formats."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from srgrad import Client
from srgrad_service.settings import Settings
from srgrad_service.stores.opening import open_store
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.stores.sqlite import SqliteStore
from srgrad_service.wire.errors import StoreUnavailable


@pytest.fixture
def store(tmp_path, redis_url):
    with closing(open_store(Settings(data_dir=tmp_path, redis_url=redis_url))) as opened:
        yield opened


def test_tables(store):
    assert [store.add("t", "b", b"\0one"), store.add("t", "b", b"two"), store.add("t", "a", b"")] == [
        True,
        False,
        True,
    ]
    assert store.add("u", "b", b"other")
    assert (store.keys("t"), store.get("t", ["b", "c", "a"]), store.get("t", [])) == (
        ["a", "b"],
        [b"\0one", None, b""],
        [],
    )
    assert [store.remove("t", "a"), store.remove("t", "a")] == [True, False]
    store.drop("t")
    store.sweep()
    assert (store.keys("t"), store.keys("u")) == ([], ["b"])


def test_expiring_keys(store):
    assert [store.keep("kept", b"1", 60), store.keep("kept", b"2", 60)] == [True, False]
    assert [store.fetch("kept", 0.01), store.fetch("absent", 60)] == [b"2", None]
    assert store.keep("read", b"3", 1)
    assert store.fetch("read", 60) == b"3"
    assert store.claim("lease", 60)
    assert not store.claim("lease", 0.01, renewing=True)
    time.sleep(1.05)
    assert [store.fetch("kept", 60), store.fetch("read", 60), store.claim("lease", 60)] == [None, b"3", True]


def test_one_of_many_callers_wins(store):
    with ThreadPoolExecutor(40) as threads:
        assert sum(threads.map(lambda _: store.claim("lease", 60), range(200))) == 1
        assert sum(threads.map(lambda _: store.add("t", "k", b""), range(200))) == 1


def test_sqlite_keeps_the_newest_expiring_keys_within_its_budget(tmp_path):
    with closing(SqliteStore(tmp_path / "store", budget=350)) as store:
        for number in range(10):
            store.keep(str(number), bytes(99), 60 + number)
        store.sweep()
        assert [number for number in range(10) if store.fetch(str(number), 60)] == [7, 8, 9]


def test_a_newer_format_is_refused_by_name(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreUnavailable, match="upgrade"):
        SqliteStore(tmp_path / "store", budget=0)
    with pytest.raises(StoreUnavailable, match="newer format"):
        DatasetRecord.decode(b'{"format": 99}')


def opened(fixture, folder, monkeypatch):
    """A client on what a release stored. Never regenerate a fixture: add one for each new format."""
    stored = Path(__file__).with_name(fixture)
    shutil.copytree(stored / "columns", folder / "columns")
    with closing(sqlite3.connect(folder / "srgrad.sqlite")) as database:
        database.executescript((stored / "store.sql").read_text())
    monkeypatch.setenv("SRGRAD_JOB_TTL", "1e12")
    return Client.local(folder)


def test_what_format_1_stored_still_opens(tmp_path, monkeypatch):
    with opened("format-1", tmp_path, monkeypatch) as client:
        single, joined = sorted(client.datasets(), key=lambda data: data.rows)
        assert (single.features, single.target, joined.shards) == (["a"], "y", [single.id] * 2)
        assert single.evaluate(single.tree("f026d3c723d6036340b7d32e9b294d0a"), [2], loss="sse").loss == 8
        assert joined.evaluate("t0*a + 1", [2], loss="sse").loss == 16
        for job in ("07f6f264316d300fa01ec0e89bb733dd", "3863cdb01c101bbd77cd9d876fcdf59c"):
            assert [result.loss for result in client.job(job).wait()] == [2, 2]


def test_datasets_keep_their_roles_and_unfinished_jobs_their_loss(tmp_path, monkeypatch):
    """Release 73db322 stored these. The dataset of the three jobs has a sigma, which they did not use."""
    x, y = np.array([1, 2, 3]), np.array([2e-6, 0, 7e-6])
    with opened("format-2", tmp_path, monkeypatch) as client:
        errors = client.dataset("642ec51550f8457c3255a1b0f2ced339")
        assert (errors.features, errors.target, errors.sigma) == (["x", "y"], "yerr", None)
        [plain] = client.job("7f7ed9d528f581f9d6760b34be4d8fde").wait()
        [logarithmic] = client.job("99d2424fd52bd0268a7d4d687e04f465").wait()
        [fit] = client.job("31977d2e9ef9eca524a54c58781d8f2e").wait()
    assert plain.loss == pytest.approx(np.mean((y - 1e-6 * x) ** 2), abs=0)
    assert logarithmic.loss == pytest.approx(
        np.mean((np.arcsinh(1e5 * y) - np.arcsinh(0.1 * x)) ** 2) / np.log(10) ** 2
    )
    assert fit.theta == pytest.approx([x @ y / (x @ x)], abs=0)


def test_categories_and_wide_joins_still_open(tmp_path, monkeypatch):
    """Release 73db322 stored the first in format 2, and the second in format 3."""
    with opened("format-3", tmp_path, monkeypatch) as client:
        wells, wide, joined = sorted(client.datasets(), key=lambda data: (len(data.features), data.rows))
        assert wells.labels("well") == {"a": 2, "b": 2}
        fit = wells.fit(wells.tree("e50ccb3c13e267631d153931e5427f60"))
        assert fit.named == pytest.approx({"t0[a]": 2, "t0[b]": 3})
        assert (joined.shards, joined.features) == ([wide.id] * 110, wide.features)
        assert joined.evaluate("x98", loss="sse").loss == 110
        assert client.join([wide.id] * 110).id == joined.id
        assert client.join([wells.id] * 2).labels("well") == {"a": 4, "b": 4}


@pytest.mark.parametrize(
    "case", json.loads(Path(__file__).with_name("ids.json").read_text()), ids=lambda case: case["id"]
)
def test_ids_are_those_of_the_first_release(server, case):
    data = server.register(case["dataset"])
    assert data.id == case["id"]
    assert [data.ask("trees", **tree["request"])["id"] for tree in case["trees"]] == [
        tree["id"] for tree in case["trees"]
    ]
