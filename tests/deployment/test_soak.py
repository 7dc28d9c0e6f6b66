"""Optimizers and mixed work against the compose deployment, while its parts are killed in turn.

One replica and one Dask worker are spared, so that their memory can be watched from start to end.
"""

import os
import re
import statistics
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle

import numpy as np
import pytest

from srgrad import Client, DeadlineExceeded, NotFound, Unavailable
from srgrad.search import find_formulas
from tests.deployment.compose import (
    DECAY,
    ENVIRONMENT,
    URL,
    X,
    compose,
    containers,
    healthy,
    run,
    start_the_cluster,
)
from tests.processes import BIN, eventually

SECONDS = int(os.environ.get("SOAK_SECONDS", "150"))
OPTIMIZERS = int(os.environ.get("SOAK_OPTIMIZERS", "200"))
KEYS = ("first", "second", "third", "fourth")
SECONDS_BETWEEN_KILLS = min(SECONDS / 6, 60)
# Its code and tables, and for each connection a request, its copy for a retry and a reply of 256 KiB each.
PROXY_MIB = 40 + 0.75 * (OPTIMIZERS + 10)
RATES = np.linspace(0.5, 2, 30)


class MixedWork:
    """Each kind checks its answer. What the service acknowledges is noted, to be asked for at the end."""

    def __init__(self, key):
        self.client = client = Client(URL, api_key=key, retries=12)
        self.whole = client.register(X, 2 * np.exp(-X))
        self.sharded = client.register(X, 2 * np.exp(-X), shard_bytes=12_000)
        wells, x = np.repeat(np.arange(len(RATES)), 20), np.tile(X[::150], len(RATES))
        self.plate = client.register(
            {"well": wells, "x0": x, "y": 2 * np.exp(-RATES[wells] * x)}, categories="well"
        )
        self.kept, self.deleted, self.jobs = {}, [], []
        self.answered, self.unanswered = Counter(), Counter()

    def fits(self, turn):
        assert self.whole.fit(DECAY, seed=turn).theta == pytest.approx([2, 1])

    def shards(self, turn):
        assert self.sharded.evaluate(DECAY, [turn, 1]).loss == pytest.approx(
            (turn - 2) ** 2 * np.mean(np.exp(-2 * X))
        )

    def groups(self, _):
        assert self.plate.fit_groups(DECAY, [1, 1], by="well").theta[:, 1] == pytest.approx(RATES)

    def batches(self, turn):
        results = self.whole.evaluate_batch([DECAY] * 300, np.tile([turn, 1.0], (300, 1)))
        expected = (turn - 2) ** 2 * np.mean(np.exp(-2 * X))
        assert [result.loss for result in results] == pytest.approx([expected] * 300)

    def systems(self, _):
        fit = self.whole.fit("du/dx0 = -t0*u; u(0) = t1; y = u", [2, 1], rows=range(100))
        assert fit.theta == pytest.approx([1, 2], rel=1e-5)

    def searches(self, turn):
        front = find_formulas(self.whole, generations=50, operators=["*", "exp"], seed=turn)
        assert self.whole.predict(front.best.formula) == pytest.approx(2 * np.exp(-X))

    def job(self, turn):
        self.jobs.append((turn, self.whole.submit([f"{DECAY} + {turn}*0"] * 50, [[1, 2]] * 50)))
        time.sleep(2)

    def uploads(self, turn):
        data = self.client.register({"x0": np.ones(5000), "y": np.full(5000, turn)})
        if turn % 2:
            self.kept[turn] = data.id, data.compile("t0*x0").id
            return
        # A delete that is sent again may find that its first try has worked.
        with suppress(NotFound):
            data.delete()
        self.deleted.append(data.id)

    def repeat(self, kind, end):
        turn = 0
        while time.monotonic() < end:
            turn += 1
            try:
                kind(turn)
                self.answered[kind.__name__] += 1
            except (Unavailable, DeadlineExceeded):
                self.unanswered[kind.__name__] += 1
            time.sleep(0.5)

    def require_nothing_lost(self):
        for turn, (dataset, tree) in self.kept.items():
            data = self.client.dataset(dataset)
            assert data.evaluate(data.tree(tree), [0]).loss == turn**2
        assert not set(self.deleted) & {data.id for data in self.client.datasets()}
        for _, job in self.jobs:
            assert np.array([fit.theta for fit in job.wait()]) == pytest.approx(np.tile([2, 1], (50, 1)))


def resident(watched):
    """In MiB, by service and process, for one container of each service."""
    found = {}
    for service, container in watched.items():
        lines = run("docker", "exec", container, "sh", "-c", "grep -s VmRSS /proc/[0-9]*/status || true")
        found |= {(service, pid): int(size) / 1024 for pid, size in re.findall(r"(\d+)/\D+(\d+)", lines)}
    return found


def web_workers(replica):
    """Their process ids, which leaves out the supervisor's."""
    lines = run("docker", "exec", replica, "sh", "-c", "grep -sl spawn_mai[n] /proc/[0-9]*/cmdline || true")
    return re.findall(r"\d+", lines)


def kill_a_web_worker(replica):
    eventually(lambda: web_workers(replica), 60)
    run("docker", "exec", replica, "sh", "-c", f"kill -9 {web_workers(replica)[0]}")


def kill_and_start(container):
    run("docker", "kill", container)
    run("docker", "start", container)


def kill_in_turn(spared, end):
    """The number of kills."""
    [replica], [dask_worker], [redis] = (
        set(containers(service)) - {*spared.values()} for service in ("api", "worker", "redis")
    )
    kills = cycle(
        [
            (kill_and_start, replica),
            (kill_and_start, dask_worker),
            (kill_and_start, redis),
            (kill_a_web_worker, replica),
        ]
    )
    count = 0
    while time.monotonic() + 1.5 * SECONDS_BETWEEN_KILLS < end:
        time.sleep(SECONDS_BETWEEN_KILLS)
        kill, container = next(kills)
        kill(container)
        count += 1
    return count


def load_test(key, folder):
    """One key's share of the optimizers. Gives the figures that it prints."""
    folder.mkdir()
    sizes = "--optimizers", str(OPTIMIZERS // len(KEYS)), "--duration", str(SECONDS)
    ended = subprocess.run(
        [BIN / "srgrad", "loadtest", "--url", URL, *sizes],
        cwd=folder,
        env=ENVIRONMENT | {"SRGRAD_API_KEY": key},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 0, ended.stderr[-4000:]
    return "; ".join(" ".join(line.split()) for line in ended.stdout.splitlines()[-6:])


def median_memory(watched, start):
    """In the middle third of the run and in the last, for each process that lives through both."""
    samples = [defaultdict(list), defaultdict(list)]
    while (third := int(3 * (time.monotonic() - start) / SECONDS)) < 3:
        for process, size in resident(watched).items() if third else ():
            samples[third - 1][process].append(size)
        time.sleep(SECONDS / 60)
    lasting = sorted(samples[0].keys() & samples[1].keys())
    return {process: [statistics.median(third[process]) for third in samples] for process in lasting}


def test_soak(client, tmp_path):
    start_the_cluster(client, SRGRAD_WORKERS="2")
    spared = {service: containers(service)[0] for service in ("api", "worker", "scheduler", "proxy")}
    keys = {name: client.create_key(name) for name in KEYS}
    works = first, second, third, fourth = [MixedWork(key) for key in keys.values()]
    kinds = [
        *(first.fits, first.shards, first.uploads),
        *(second.groups, second.job),
        *(third.batches, third.systems, third.uploads),
        *(fourth.searches, fourth.job),
    ]
    eventually(lambda: first.sharded.evaluate("x0").status == "ok", 300)
    with ThreadPoolExecutor(len(keys) + len(kinds) + 1) as threads:
        start = time.monotonic()
        loads = [threads.submit(load_test, key, tmp_path / name) for name, key in keys.items()]
        loops = [threads.submit(kind.__self__.repeat, kind, start + SECONDS) for kind in kinds]
        kills = threads.submit(kill_in_turn, spared, start + SECONDS)
        medians = median_memory(spared, start)
    for name, work in zip(KEYS, works, strict=True):
        print(f"{name}: answered {dict(work.answered)}, unanswered {dict(work.unanswered)}")
    for (service, _), (middle, last) in medians.items():
        print(f"{service}: {middle:.0f}, then {last:.0f} MiB")
    print(f"{kills.result()} kills", *(load.result() for load in loads), sep="\n")
    for kind, loop in zip(kinds, loops, strict=True):
        loop.result()
        assert kind.__self__.answered[kind.__name__] > 3 * kind.__self__.unanswered[kind.__name__]

    assert len({("api", pid) for pid in web_workers(spared["api"])} & medians.keys()) == 2
    growing = {process: sizes for process, sizes in medians.items() if sizes[1] > 1.1 * sizes[0]}
    assert not {process: sizes for process, sizes in growing.items() if process[0] != "proxy"}
    # HAProxy keeps the buffers of its busiest moment, which may come at any time.
    assert max(last for (service, _), (_, last) in medians.items() if service == "proxy") < PROXY_MIB

    # Replicas that start afresh can know only what was stored.
    compose("restart", "api")
    eventually(lambda: healthy() and client.ready(), 300)
    for work in works:
        work.require_nothing_lost()
