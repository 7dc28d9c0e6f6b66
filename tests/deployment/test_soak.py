"""Optimizers and mixed work against the compose deployment, while its parts are killed in turn.

The kills fall in the first third, so that each process then lives through the other two.
"""

import os
import re
import statistics
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from srgrad import Client, DeadlineExceeded, NotFound, Unavailable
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
OPTIMIZERS = os.environ.get("SOAK_OPTIMIZERS", "200")
# Its code and tables, and for each connection a request, its copy for a retry and a reply of 256 KiB each.
PROXY_MIB = 40 + 0.75 * (int(OPTIMIZERS) + 10)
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


def resident():
    """In MiB, by service, container and process."""
    found = {}
    for service in ("api", "worker", "scheduler", "redis", "proxy"):
        for container in containers(service):
            lines = run("docker", "exec", container, "sh", "-c", "grep -s VmRSS /proc/[0-9]*/status || true")
            found |= {
                (service, container, pid): int(size) / 1024
                for pid, size in re.findall(r"(\d+)/\D+(\d+)", lines)
            }
    return found


def web_workers(replica):
    """Their process ids, which leaves out the supervisor's."""
    lines = run("docker", "exec", replica, "sh", "-c", "grep -sl spawn_mai[n] /proc/[0-9]*/cmdline || true")
    return re.findall(r"\d+", lines)


def kill_in_turn(pause):
    (replica, other), [redis], worker = containers("api"), containers("redis"), containers("worker")[0]
    time.sleep(pause)
    run("docker", "exec", replica, "sh", "-c", f"kill -9 {web_workers(replica)[0]}")
    for container in (other, redis, worker):
        time.sleep(pause)
        run("docker", "kill", container)
        run("docker", "start", container)


def test_soak(client, tmp_path):
    start_the_cluster(client, SRGRAD_WORKERS="2")
    work, other = (MixedWork(client.create_key(name)) for name in ("first", "second"))
    samples = [defaultdict(list), defaultdict(list)]
    kinds = work.fits, work.shards, other.groups, work.job, work.uploads, other.batches, other.systems
    eventually(lambda: work.sharded.evaluate("x0").status == "ok", 300)
    command = [
        BIN / "srgrad",
        "loadtest",
        "--url",
        URL,
        "--optimizers",
        OPTIMIZERS,
        "--duration",
        str(SECONDS),
    ]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdout=log, stderr=log) as load,
        ThreadPoolExecutor(len(kinds)) as threads,
    ):
        start = time.monotonic()
        loops = [threads.submit(work.repeat, kind, start + SECONDS) for kind in kinds]
        kill_in_turn(SECONDS / 25)
        while (third := int(3 * (time.monotonic() - start) / SECONDS)) < 3:
            for process, size in resident().items() if third else ():
                samples[third - 1][process].append(size)
            time.sleep(SECONDS / 60)
        for loop in loops:
            loop.result()
    output = (tmp_path / "log").read_text()
    print(
        *output.splitlines()[-6:],
        f"answered {dict(work.answered)}",
        f"unanswered {dict(work.unanswered)}",
        sep="\n",
    )
    assert load.returncode == 0, output[-4000:]
    assert all(work.answered[kind.__name__] > 3 * work.unanswered[kind.__name__] for kind in kinds)

    lasting = sorted(samples[0].keys() & samples[1].keys())
    medians = {process: [statistics.median(third[process]) for third in samples] for process in lasting}
    print(
        *(
            f"{service}: {middle:.0f}, then {last:.0f} MiB"
            for (service, *_), (middle, last) in medians.items()
        ),
        sep="\n",
    )
    workers = {("api", replica, pid) for replica in containers("api") for pid in web_workers(replica)}
    assert len(workers & medians.keys()) == 4
    growing = {process: sizes for process, sizes in medians.items() if sizes[1] > 1.1 * sizes[0]}
    assert not {process: sizes for process, sizes in growing.items() if process[0] != "proxy"}
    # HAProxy keeps the buffers of its busiest moment, which may come at any time.
    assert max(last for (service, *_), (_, last) in medians.items() if service == "proxy") < PROXY_MIB

    # Replicas that start afresh can know only what was stored.
    compose("restart", "api")
    eventually(lambda: healthy() and client.ready(), 300)
    work.require_nothing_lost()
