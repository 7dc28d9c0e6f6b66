"""srgrad through HTTP against its peers in process. Answers are compared before anything is timed.

python -m benchmarks.speed [--chart FILE] [WORD ...]

With words, only the comparisons whose functions or arguments hold one of them are run.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from threadpoolctl import threadpool_limits

from benchmarks.measuring import CORES, in_turns, on_cores, poster, serving, show, timed
from benchmarks.workload import Tree, dataset, finite_trees
from srgrad._transport import HttpTransport
from srgrad_engine.backends.cpu.fusion import ROWS_TO_REPAY
from tests.processes import BIN, Program, free_port

RNG = np.random.default_rng(0)
# heyoka was fastest on blocks of about so many rows.
_BLOCK = 20_000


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


def padded(thetas: list[np.ndarray]) -> np.ndarray:
    width = max(map(len, thetas))
    return np.array([np.pad(theta, (0, width - len(theta))) for theta in thetas])


def against_compiled_functions(peer: str, kind: str, rows: int, count: int, goal: float | None) -> Row:
    """Each timed batch is another `count` of a fifth more trees, in another order."""
    from benchmarks import peers

    data = dataset(rows)
    trees = finite_trees(kind, count + count // 5, data)
    build = peers.jax_objective if peer == "JAX" else partial(peers.heyoka_objective, block=min(rows, _BLOCK))
    objectives = [build(tree, data) for tree in trees]
    with serving() as (server, client):
        registered = client.register(data)
        compiled = [registered.compile(tree.text) for tree in trees]

        def turn() -> tuple[list[int], list[np.ndarray], Any]:
            chosen = RNG.permutation(len(trees))[:count].tolist()
            thetas = fresh([trees[at] for at in chosen])
            population = registered.population([compiled[at] for at in chosen])
            return chosen, thetas, partial(population.evaluate, padded(thetas))

        # The peer is compiled beforehand. So are ours on large data, where trees soon earn their fused loops.
        for _ in range(min(2 * ROWS_TO_REPAY // rows, 100)):
            turn()[2]()
        while server.family()[0].cpu_percent(0.3) > 20:
            turn()[2]()
        times, agree, undefined = [], [], 0
        for _ in range(15 if rows > 1000 else 49):
            chosen, thetas, ours = turn()
            pairs = [(objectives[at], theta) for at, theta in zip(chosen, thetas, strict=True)]
            theirs, expected = timed(lambda pairs=pairs: [objective(theta) for objective, theta in pairs])
            seconds, (losses, gradients) = timed(ours)
            times.append((theirs, seconds))
            undefined = sum(not np.isfinite(each).all() for each in expected)
            for loss, gradient, each in zip(losses, gradients, expected, strict=True):
                found, finite = np.append(loss, gradient)[: len(each)], np.isfinite(each)
                least = 1e-8 * abs(each[finite]).max(initial=0)
                agree.append(np.allclose(found[finite], each[finite], 1e-5, least))
    # A few trees take the sine of a huge number, whose value is all rounding.
    assert np.mean(agree) > 0.95, f"only {np.mean(agree):.0%} of the answers agree"
    note = f"{peer}'s gradient is NaN on {undefined}" if undefined else ""
    work = f"Gradients of {count} {kind} trees, {rows:,} rows"
    return Row(work, peer, *np.median(times, axis=0) / count, goal, note)


def predictions_of_new_rows() -> Row:
    new = np.ascontiguousarray(dataset(200_000)[:, :-1])
    trees = finite_trees("mixed", 21, dataset(200_000))
    with serving() as (_, client):
        data = client.register(dataset(100))
        works = [
            lambda tree: tree.value(np, np.array(tree.theta), new.T),
            lambda tree: data.predict(tree.text, tree.theta, new),
        ]
        np.testing.assert_allclose(*(work(trees[0]) for work in works), 1e-9)
        return Row("Predicting 200,000 new rows", "NumPy", *in_turns(works, trees[1:]), 1 / 5)


def predictions_of_a_population() -> Row:
    data, count = dataset(20_000), 500
    trees, columns = finite_trees("mixed", 6 * count, data), np.ascontiguousarray(data.T)

    def theirs(some: list[Tree]) -> np.ndarray:
        values = np.empty((len(some), len(data)))
        for row, tree in zip(values, some, strict=True):
            row[:] = tree.value(np, np.array(tree.theta), columns)
        return values

    with serving() as (_, client):
        registered = client.register(data)

        def ours(some: list[Tree]) -> list[Any]:
            return registered.predict_batch([tree.text for tree in some], [tree.theta for tree in some])

        batches = [trees[at : at + count] for at in range(0, len(trees), count)]
        assert (
            np.isclose([each.predictions for each in ours(batches[0])], theirs(batches[0]), 1e-6).mean()
            > 0.999
        )
        times = np.divide(in_turns([theirs, ours], batches[1:]), count)
    return Row(f"Predictions of {count} unseen trees, 20,000 rows", "NumPy", *times, 1 / 2)


def one_call_of_an_objective() -> Row:
    data = dataset(100)
    [tree] = finite_trees("mixed", 1, data)
    with serving() as (server, client):
        objective, transport = (
            client.register(data).objective(tree.text),
            HttpTransport(server.url, None, 600),
        )
        works = [lambda _: transport.exchange("GET", "/healthz", b"", False), objective]
        return Row(
            "One call of an objective, 100 rows",
            "a health check",
            *in_turns(works, fresh([tree] * 3000)),
            1 / 1.2,
        )


def the_command_line() -> Row:
    script = (
        "import numpy, pandas, scipy.optimize; d = pandas.read_csv('examples/decay.csv');"
        "print(scipy.optimize.curve_fit(lambda x, a, k: a*numpy.exp(-k*x), d.x0, d.y))"
    )
    commands = [sys.executable, "-c", script], [BIN / "srgrad", "fit", "examples/decay.csv", "t0*exp(-t1*x0)"]
    works = [lambda _, command=command: subprocess.check_output(command) for command in commands]
    return Row(
        "`srgrad fit` on a small file", "a pandas and SciPy script", *in_turns(works, range(5)), 1 / 1.5
    )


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
    with serving() as (_, client):
        registered = client.register(data)
        for start in range(0, len(trees), count):
            some = trees[start : start + count]
            given = [tree.text for tree in some], [tree.theta for tree in some]
            theirs, thetas = timed(partial(list, map(operon.fit, built[start : start + count])))
            ours, fits = timed(partial(registered.fit_batch, *given, max_iterations=10))
            times.append((theirs / count, ours / count))
            for tree, theta, fit in zip(some, thetas, fits, strict=True):
                good.append(
                    tree.mse(fit.theta, data) <= 1.01 * np.nan_to_num(tree.mse(theta, data), nan=np.inf)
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


def _load(url: str, script: Path, connections: int) -> tuple[float, float]:
    """The seconds for each request, and the 99th percentile of their latencies."""
    command = [*on_cores(CORES[1:2]), "wrk", "-t1", f"-c{connections}", f"-d{1 + connections // 250}s"]
    report = subprocess.check_output([*command, "--timeout", "10s", "-s", str(script), url], text=True)
    assert not re.search("Non-2xx|Socket errors", report), report
    [rate], [microseconds] = (re.findall(rf"{name}:\s*([\d.]+)", report) for name in ("Requests/sec", "p99"))
    return 1 / float(rate), float(microseconds) / 1e6


def against_an_idle_handler(connections: int) -> Row:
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
            "done = function(_, latency) print('p99: ' .. latency:percentile(99)) end\n"
        )
        urls = [
            f"{root}/v1/datasets/{registered.id}/evaluate"
            for root in (f"http://127.0.0.1:{port}", server.url)
        ]
        runs = [[_load(url, script, connections) for url in urls] for _ in range(11)]
    (theirs, their_p99), (ours, our_p99) = np.median(runs, axis=0)
    return Row(
        f"Single requests, 1,000 rows, {connections:,} connections",
        "idle FastAPI",
        theirs,
        ours,
        1,
        f"{1 / ours:,.0f} a second; 99% within {1000 * our_p99:.0f} ms, against {1000 * their_p99:.0f}",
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
    gain = _gain_of_a_streaming_loop(np.ascontiguousarray(data.T))
    work, note = "One request, 1,000,000 rows, two threads", f"a streaming loop gains {gain:.2f}"
    return Row(work, "one thread", times[0] / 10, times[1] / 10, 0.9 * gain, note)


def _gain_of_a_streaming_loop(columns: np.ndarray) -> float:
    """What a second thread gains in reading the same columns."""
    halves = np.array_split(columns, 2, axis=1)

    def read(half: int) -> None:
        os.sched_setaffinity(0, CORES[half : half + 1])
        for _ in range(10):
            for column in halves[half]:
                np.dot(column, column)

    with ThreadPoolExecutor(1) as helper, threadpool_limits(1):
        works = [
            lambda _: [read(half) for half in (1, 0)],
            lambda _: (other := helper.submit(read, 1), read(0), other.result()),
        ]
        one, two = in_turns(works, range(25))
    return one / two


def draw(rows: list[Row], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.2), layout="constrained")
    axes = figure.subplots()
    ratios = [row.theirs / row.ours for row in rows]
    axes.barh([f"{row.work}\nagainst {row.peer}" for row in rows], ratios)
    for place, ratio in enumerate(ratios):
        axes.text(ratio + 0.05, place, f"{ratio:.1f}×", va="center")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("times as fast, through HTTP")
    axes.tick_params("y", labelsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart")
    parser.add_argument("words", nargs="*")
    chart, words = vars(parser.parse_args()).values()
    # This process, the peers in it and the server all share one core. JAX sizes its threads on import.
    os.sched_setaffinity(0, CORES[:1])
    comparisons: list[Any] = [
        (against_compiled_functions, "heyoka", "mixed", 1000, 500, 2.5),
        (against_compiled_functions, "heyoka", "arithmetic", 1000, 500, 2.5),
        (against_compiled_functions, "heyoka", "mixed", 100_000, 30, 4),
        (against_compiled_functions, "heyoka", "arithmetic", 100_000, 30, 4),
        (against_compiled_functions, "JAX", "mixed", 1000, 100, None),
        (against_compiled_functions, "JAX", "mixed", 100_000, 30, None),
        (against_operon, 100, 500, 2),
        (against_operon, 1000, 200, 3.5),
        (against_operon, 100_000, 20, 4),
        *zip(
            [predictions_of_new_rows, predictions_of_a_population, one_call_of_an_objective, the_command_line]
        ),
        *zip([on_two_shards, with_reports]),
    ]
    if len(CORES) > 1 and shutil.which("wrk"):
        comparisons += [(against_an_idle_handler, 64), (against_an_idle_handler, 1000)]
    else:
        print("Single requests are not measured: that needs wrk and a second core.")
    if len(CORES) > 1:
        comparisons.append((two_threads,))
    with np.errstate(all="ignore"):
        rows = [
            run(*given)
            for run, *given in comparisons
            if any(word in f"{run.__name__} {given}" for word in words or [""])
        ]
    table = []
    for work, peer, theirs, ours, goal, note in rows:
        verdict = "" if goal is None else f"{goal:.2g}× " + ("met" if theirs / ours >= goal else "NOT MET")
        table.append(
            (work, peer, f"{1e6 * theirs:,.0f}", f"{1e6 * ours:,.1f}", f"{theirs / ours:.2f}×", verdict, note)
        )
    show(["Work", "Peer", "Peer µs", "srgrad µs", "Ratio", "Goal", ""], table)
    if chart:
        draw([row for row in rows if row.goal and row.peer in ("heyoka", "Operon")], chart)


if __name__ == "__main__":
    main()
