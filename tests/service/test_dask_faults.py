"""Trouble in Dask: long jobs, short memory, and a scheduler that is slow, stopped or cut off."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srgrad import Client
from tests.processes import Cluster, Registered, Server, eventually
from tests.service.link import Link

ROWS = np.random.default_rng(0).normal(size=(2000, 2))
ENDLESS = {"method": "adam", "max_iterations": 10**9}


@pytest.fixture(scope="module")
def on_dask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with (
        Cluster(folder, workers=1, memory_limit="900MiB") as cluster,
        Link(cluster.scheduler.port) as cluster.link,
        Server(folder, dask_scheduler=cluster.link.address) as server,
    ):
        yield cluster, server, Client(server.url, retries=0)


def test_a_long_job_starves_nothing_and_stops_when_cancelled(on_dask):
    cluster, _, client = on_dask
    data, worker = client.register(ROWS), cluster.workers[0].family()[0]
    assert len(data.submit(["t0*x0"]).wait()) == 1
    endless = data.submit(["t0*x0"] * 2000, **ENDLESS)
    eventually(lambda: endless.progress().state == "running")
    short = data.submit(["t0*x0"] * 3)
    eventually(lambda: short.progress().state == "done", 60)
    endless.cancel()
    eventually(lambda: worker.cpu_percent(0.5) < 20, 10)


def test_mapped_columns_do_not_pause_a_worker_with_a_memory_limit(on_dask):
    *_, client = on_dask
    parts = [client.register(np.full((5_000_000, 2), number)) for number in np.arange(10.0)]
    data = client.join(part.id for part in parts)
    for _ in range(2):
        assert data.evaluate("x0 + 2", timeout=30).loss == 4


def test_a_stopped_scheduler_holds_only_its_own_requests_and_only_until_their_deadline(on_dask):
    cluster, server, client = on_dask
    sharded = Registered(server, {"id": client.register(ROWS, shard_bytes=16_000).id})
    whole, scheduler = client.register(np.ones((500_000, 2))), cluster.scheduler.family()[0]
    sharded.ask("evaluate", expression="x0")
    scheduler.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(12) as threads:
            asks = [threads.submit(sharded.post, "evaluate", expression="x0", timeout=2) for _ in range(12)]
            eventually(lambda: server.metric('srgrad_running{lane="cluster"}'), 10)
            assert (
                server.metric('srgrad_running{lane="light"}')
                == server.metric('srgrad_running{lane="heavy"}')
                == 0
            )
            assert whole.fit("t0*x0", [2], timeout=1.5).stop == "converged"
            assert {ask.result(8).status_code for ask in asks} <= {503, 504}
    finally:
        scheduler.send_signal(signal.SIGCONT)
    eventually(lambda: sharded.post("evaluate", expression="x0").is_success, 60)


def mean_square(slope):
    return pytest.approx(np.mean((slope * ROWS[:, 0] - ROWS[:, 1]) ** 2))


def test_results_arrive_over_a_slow_link(on_dask):
    cluster, _, client = on_dask
    sharded, whole = client.register(ROWS, shard_bytes=16_000), client.register(ROWS)

    def loss(slope):
        return sharded.evaluate("t0*x0", [slope], timeout=30).loss

    with ThreadPoolExecutor(8) as threads:
        # The first round opens the connections.
        for delay in (0, 0.3):
            cluster.link.delay = delay
            job = whole.submit(["t0*x0"], [[2]], kind="evaluate")
            assert list(threads.map(loss, range(8))) == [mean_square(slope) for slope in range(8)]
            assert job.wait()[0].loss == mean_square(2)
    cluster.link.delay = 0


def test_a_link_that_keeps_breaking_loses_no_job_and_gives_no_500(on_dask):
    cluster, server, client = on_dask
    sharded = Registered(server, {"id": client.register(ROWS, shard_bytes=16_000).id})
    whole, jobs, replies = client.register(ROWS), [], []

    def ask():
        return sharded.post("evaluate", expression="t0*x0", theta=[2], timeout=30)

    cluster.link.delay = 0.02
    with ThreadPoolExecutor(8) as threads:
        for pause in np.linspace(0, 0.15, 6):
            eventually(lambda: ask().is_success, 60)
            jobs.append(whole.submit(["t0*x0"], [[2]], kind="evaluate"))
            asks = [threads.submit(ask) for _ in range(16)]
            time.sleep(pause)
            cluster.link.cut()
            replies += [each.result() for each in asks]
    cluster.link.delay = 0
    assert 503 in {reply.status_code for reply in replies} <= {200, 503}
    assert all(reply.json()["loss"] == mean_square(2) for reply in replies if reply.is_success)
    assert [job.wait()[0].loss for job in jobs] == [mean_square(2)] * len(jobs)
