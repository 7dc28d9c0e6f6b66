"""srgrad through HTTP and JSON against its peers in process. Answers are compared before anything is timed.

python -m benchmarks.speed [--chart FILE]
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from benchmarks.measuring import CORES, in_turns, on_cores, poster, serving, show, timed
from benchmarks.workload import Tree, dataset, finite_trees
from srgrad_engine.backends.cpu.fusion import ROWS_TO_REPAY
from tests.processes import BIN, Program, free_port

RNG = np.random.default_rng(0)


class Row(NamedTuple):
    """One comparison. Times are in seconds for one tree or request."""

    work: str
    peer: str
    theirs: float
    ours: float
    goal: float | None
    note: str = ""


def fresh(trees: list[Tree]) -> list[np.ndarray]:
    """Thetas that have not been seen, near enough to the trees' own to stay finite."""
    return [np.array(tree.theta) * (1 + 1e-9 * RNG.standard_normal(len(tree.theta))) for tree in trees]


def against_jax(kind: str, rows: int, count: int, goal: float) -> Iterator[Row]:
    from benchmarks.peers import jax_objective

    data = dataset(rows)
    trees = finite_trees(kind, count, data)
    objectives = [jax_objective(tree, data) for tree in trees]
    with serving() as (server, client):
        registered = client.register(data)
        ids = [registered.compile(tree.text).id for tree in trees]
        post = poster(server, registered)

        def theirs(thetas: list[np.ndarray]) -> list[Any]:
            return [objective(theta) for objective, theta in zip(objectives, thetas, strict=True)]

        def batched(thetas: list[np.ndarray], shuffled: bool = False) -> list[Any]:
            items = [{"tree": tree, "theta": theta} for tree, theta in zip(ids, thetas, strict=True)]
            if shuffled:
                RNG.shuffle(items)
            return post("evaluate/batch", {"items": items})["results"]

        def singly(thetas: list[np.ndarray]) -> list[Any]:
            return [
                post("evaluate", {"tree": tree, "theta": theta})
                for tree, theta in zip(ids, thetas, strict=True)
            ]

        # JAX is warm. Ours is too on large data, where the trees soon earn their fused loops.
        for _ in range(min(ROWS_TO_REPAY // rows + 1, 60)):
            batched(fresh(trees))
        while server.family()[0].cpu_percent(0.3) > 20:
            batched(fresh(trees))
        thetas = fresh(trees)
        undefined = 0
        for (loss, gradient), result in zip(theirs(thetas), batched(thetas), strict=True):
            expected = np.append(gradient, loss)
            found = np.array([*result["gradient"], result["loss"]], float)
            finite = np.isfinite(expected)
            np.testing.assert_allclose(
                found[finite], expected[finite], 1e-6, 1e-9 * abs(expected[finite]).max()
            )
            undefined += result["status"] == "ok" and not finite.all()
        way, other, turns = (
            ("a request each", singly, 9)
            if rows > 1000
            else ("in a new order", partial(batched, shuffled=True), 49)
        )
        times = []
        for _ in range(turns):
            # JAX is at its best on one tree again and again, so it is timed on a second call in a row.
            hot = 0.0
            for objective, first, second in zip(objectives, fresh(trees), fresh(trees), strict=True):
                objective(first)
                hot += timed(partial(objective, second))[0]
            batched(fresh(trees))
            times.append([hot, *(timed(partial(ours, fresh(trees)))[0] for ours in (batched, other))])
        jax, batch, otherwise = np.median(times, axis=0) / count
    note = f"JAX's gradient is NaN on {undefined}" if undefined else ""
    yield Row(f"Loss and gradient, {kind}, {rows:,} rows, batch of {count}", "JAX", jax, batch, goal, note)
    yield Row(f"Loss and gradient, {kind}, {rows:,} rows, {way}", "JAX", jax, otherwise, None)


def against_operon(rows: int, count: int, goal: float) -> Row:
    from benchmarks.peers import Operon

    data = dataset(rows)
    operon, trees = Operon(data, 10), finite_trees("mixed", 6 * count, data)
    built = [operon.build(tree) for tree in trees]
    with np.errstate(all="ignore"):
        errors = [
            np.median(np.abs(operon.predict(theirs) / tree.value(np, np.array(tree.theta), data.T) - 1))
            for tree, theirs in zip(trees, built, strict=True)
        ]
    assert np.mean(np.array(errors) < 1e-4) > 0.95, "Operon is not computing the same trees"
    times, good = [], []
    with serving() as (server, client):
        post = poster(server, client.register(data))
        for start in range(0, len(trees), count):
            some = trees[start : start + count]
            body = {
                "items": [{"expression": tree.text, "theta": tree.theta} for tree in some],
                "method": "lm",
                "max_iterations": 10,
            }
            theirs, thetas = timed(partial(list, map(operon.fit, built[start : start + count])))
            ours, reply = timed(partial(post, "fit/batch", body))
            times.append((theirs / count, ours / count))
            for tree, theta, fit in zip(some, thetas, reply["results"], strict=True):
                good.append(
                    tree.mse(fit["theta"], data) <= 1.01 * np.nan_to_num(tree.mse(theta, data), nan=np.inf)
                )
    # The first batch warms both up.
    theirs, ours = np.mean(times[1:], axis=0)
    work = f"Fit, 10 LM iterations, unseen text, {rows:,} rows, batch of {count}"
    return Row(work, "Operon", theirs, ours, goal, f"loss as good on {np.mean(good):.0%}")


def _fit_bodies(trees: list[Tree], count: int, **options: Any) -> list[dict[str, Any]]:
    items = [{"expression": tree.text, "theta": tree.theta} for tree in trees]
    return [
        {"items": items[at : at + count], "max_iterations": 10} | options
        for at in range(0, len(items), count)
    ]


def on_two_shards() -> Row:
    """Each has a server of its own, so that the text is new to both."""
    data, count = dataset(1000), 300
    bodies = _fit_bodies(finite_trees("mixed", 10 * count, data), count)
    with serving() as (one, whole), serving() as (two, split):
        posts = (
            poster(one, whole.register(data)),
            poster(two, split.register(data, shard_bytes=data.nbytes // 2)),
        )
        losses = [[fit["loss"] for fit in post("fit/batch", bodies[0])["results"]] for post in posts]
        assert np.isclose(*losses, rtol=1e-3).mean() > 0.9
        times = in_turns([partial(post, "fit/batch") for post in posts], bodies[1:])
    return Row(
        f"Fit on two local shards, 1,000 rows, batch of {count}", "unsplit", *np.divide(times, count), 1 / 2
    )


def with_reports() -> Row:
    data, count = dataset(1000), 200
    bodies = _fit_bodies(finite_trees("mixed", 30 * count, data), count)
    with serving() as plain, serving() as reporting:
        posts = [poster(server, client.register(data)) for server, client in (plain, reporting)]
        asks = [partial(posts[0], "fit/batch"), lambda body: posts[1]("fit/batch", body | {"report": True})]
        without, reported = (ask(bodies[0])["results"] for ask in asks)
        assert [fit["loss"] for fit in without] == [fit["report"]["loss"] for fit in reported]
        times = in_turns(asks, bodies[1:])
    return Row(
        f"Fit and report, 1,000 rows, batch of {count}", "the fit alone", *np.divide(times, count), 1 / 1.5
    )


def _seconds_a_request(url: str, script: Path) -> float:
    command = [*on_cores(CORES[1:2]), "wrk", "-t1", "-c64", "-d1s", "-s", str(script), url]
    report = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in report, report
    return 1 / float(re.findall(r"Requests/sec:\s*([\d.]+)", report)[0])


def against_an_idle_handler() -> Row:
    data, port = dataset(1000), free_port()
    trees = finite_trees("mixed", 64, data)
    command = [*on_cores(CORES[:1]), BIN / "uvicorn", "benchmarks.idle_app:app", "--app-dir", Path.cwd()]
    command += ["--host", "127.0.0.1", "--port", port, "--no-access-log"]
    with (
        serving() as (server, client),
        tempfile.TemporaryDirectory() as folder,
        Program(command, folder, port=port),
    ):
        registered = client.register(data)
        ids = [registered.compile(tree.text).id for tree in trees]
        bodies = [
            orjson.dumps({"tree": tree, "theta": theta.tolist()}).decode()
            for _ in range(100)
            for tree, theta in zip(ids, fresh(trees), strict=True)
        ]
        script = Path(folder, "requests.lua")
        script.write_text(
            f"bodies = {{{', '.join(f'[[{body}]]' for body in bodies)}}}\nsent = 0\n"
            "request = function() sent = sent % #bodies + 1\n"
            "  return wrk.format('POST', nil, {['Content-Type'] = 'application/json'}, bodies[sent]) end\n"
        )
        urls = [
            f"{root}/v1/datasets/{registered.id}/evaluate"
            for root in (f"http://127.0.0.1:{port}", server.url)
        ]
        runs = [[_seconds_a_request(url, script) for url in urls] for _ in range(11)]
    theirs, ours = map(statistics.median, zip(*runs, strict=True))
    return Row(
        "Single requests, 1,000 rows, 64 connections",
        "idle FastAPI",
        theirs,
        ours,
        1,
        f"{1 / ours:,.0f} a second",
    )


def two_threads() -> Row:
    data = dataset(1_000_000)
    trees = finite_trees("mixed", 10, data)
    with serving(CORES[:2], threads=1) as one, serving(CORES[:2]) as two:
        posts = [poster(server, client.register(data)) for server, client in (one, two)]

        def ask(post: Any, thetas: list[np.ndarray]) -> list[Any]:
            return [
                post("evaluate", {"expression": tree.text, "theta": theta})
                for tree, theta in zip(trees, thetas, strict=True)
            ]

        for thetas in [fresh(trees) for _ in range(8)]:
            assert ask(posts[0], thetas) == ask(posts[1], thetas)
        time.sleep(3)
        times = in_turns([partial(ask, post) for post in posts], [fresh(trees) for _ in range(25)])
    return Row("One request, 1,000,000 rows, two threads", "one thread", times[0] / 10, times[1] / 10, 1.6)


def draw(rows: list[Row], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.subplots()
    ratios = [row.theirs / row.ours for row in rows]
    axes.barh([f"{row.work}\nagainst {row.peer}" for row in rows], ratios)
    for place, ratio in enumerate(ratios):
        axes.text(ratio + 0.2, place, f"{ratio:.1f}×", va="center")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("times as fast, through HTTP")
    axes.tick_params("y", labelsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart")
    chart = parser.parse_args().chart
    # This process, the peers in it and the server all share one core. JAX sizes its threads on import.
    os.sched_setaffinity(0, CORES[:1])
    rows = [
        *against_jax("mixed", 100_000, 40, 8),
        *against_jax("arithmetic", 100_000, 40, 4),
        *against_jax("mixed", 1000, 100, 8),
        *against_jax("arithmetic", 1000, 100, 4),
        against_operon(1000, 200, 3.5),
        against_operon(100_000, 20, 4),
        on_two_shards(),
        with_reports(),
    ]
    if len(CORES) > 1 and shutil.which("wrk"):
        rows.append(against_an_idle_handler())
    else:
        print("Single requests are not measured: that needs wrk and a second core.")
    if len(CORES) > 1:
        rows.append(two_threads())
    table = []
    for work, peer, theirs, ours, goal, note in rows:
        verdict = "" if goal is None else f"{goal:.2g}× " + ("met" if theirs / ours >= goal else "NOT MET")
        table.append(
            (work, peer, f"{1e6 * theirs:,.0f}", f"{1e6 * ours:,.1f}", f"{theirs / ours:.2f}×", verdict, note)
        )
    show(["Work", "Peer", "Peer µs", "srgrad µs", "Ratio", "Goal", ""], table)
    if chart:
        draw([row for row in rows if row.goal and row.peer in ("JAX", "Operon")], chart)


if __name__ == "__main__":
    main()
