"""How time and memory grow with rows, nodes and trees, and what starting, preparing and registering cost.

python -m benchmarks.growth [NAME ...]
"""

import http.client
import os
import statistics
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import urllib3
from threadpoolctl import threadpool_limits

from benchmarks.measuring import CORES, added_peak, in_turns, memory, poster, serving, show, timed
from benchmarks.workload import dataset, finite_trees, random_trees
from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.cpu.fusion import BYTES_A_LOOP, ROWS_TO_REPAY
from srgrad_engine.backends.cpu.programs import Program
from srgrad_engine.backends.cpu.runtime import Budgets, Runtime
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.parsing.context import ParseContext
from srgrad_engine.parsing.parse import parse_many
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_engine.population import Population
from tests.engine.direct import evaluations, model_of, table_of

_SMALL = table_of(dataset(100))
_GRADIENT = Query(named_loss(_SMALL.schema, "mse").head, BY_THETA, SUM)


def _gradient_programs(runtime: Runtime, trees: list[Tree]) -> list[Program]:
    thetas = Ragged.zeros(np.array([tree.parameters for tree in trees]))
    population = Population(trees, thetas, RowSets.of([range(100)]), np.zeros(len(trees), np.int64))
    return runtime.programs.programs_for(population, _GRADIENT, Deadline())


def rows_and_nodes() -> None:
    """Without static columns and fused loops, so that all the memory added is scratch."""
    table = []
    with serving(static_cache_bytes=0, fused_cache_bytes=0) as (server, client):
        for rows, terms in [(100_000, 4), (1_000_000, 4), (10_000_000, 4), (100_000, 40), (100_000, 400)]:
            data = client.register(dataset(rows))
            tree = data.compile(" + ".join(f"t{2 * at}*sin(t{2 * at + 1}*x{at % 5})" for at in range(terms)))
            data.evaluate("x0 + x1 + x2 + x3 + x4")
            ask = partial(data.evaluate, tree, np.linspace(0.5, 1.5, 2 * terms))
            peak = added_peak(server.process.pid, ask)
            seconds = statistics.median(timed(ask)[0] for _ in range(7))
            table.append(
                (
                    f"{rows:,}",
                    f"{tree.nodes:,}",
                    f"{1e3 * seconds:.1f}",
                    f"{1e9 * seconds / rows / tree.nodes:.2f}",
                    f"{peak:.1f}",
                )
            )
    show(["Rows", "Nodes", "ms", "ns a row and node", "Peak MiB added"], table)


def a_million_trees() -> None:
    shapes, table = list(islice(random_trees("mixed", 1), 2000)), []
    texts = [tree.text for tree in shapes]
    with serving() as (server, client):
        post = poster(server, client.register(dataset(100)))
        for batch in range(1, 501):
            items = [
                {"expression": f"{text} + {batch}", "theta": tree.theta}
                for text, tree in zip(texts, shapes, strict=True)
            ]
            post("evaluate/batch", {"items": items})
            if batch in (1, 50, 125, 250, 500):
                table.append((f"{2000 * batch:,}", f"{memory(server.process.pid, 'VmRSS'):.0f}"))
    show(["Distinct trees", "Resident MiB"], table)


def fused_loops() -> None:
    """With room for 20, so that the later ones can take only the memory of those that were freed."""
    runtime, table = Runtime(Budgets(fused=20 * BYTES_A_LOOP)), []
    for count, tree in enumerate(islice(random_trees("mixed", 2), 600), 1):
        programs = _gradient_programs(runtime, [model_of(_SMALL, tree.text)[0]])
        runtime.fusion.review(programs[0], ROWS_TO_REPAY)
        runtime.fusion.settle()
        if count in (1, 20, 100, 300, 600):
            table.append((count, f"{memory(os.getpid(), 'RssAnon'):.0f}"))
    show(["Loops fused", "Resident MiB"], table)


def preparing() -> None:
    """Batches of 100 unseen trees. Other load on the machine only adds time, so the best is shown too."""
    trees = random_trees("mixed", 1)
    vocabulary = Vocabulary(_SMALL.schema, ExpressionLimits())

    def prepare(texts: list[str]) -> tuple[float, float, float]:
        parsing, parsed = timed(partial(parse_many, texts, vocabulary, ParseContext()))
        compiling, _ = timed(partial(_gradient_programs, Runtime(), parsed))
        return parsing, compiling, parsing + compiling

    times = 1e4 * np.array([prepare([tree.text for tree in islice(trees, 100)]) for _ in range(300)])
    rows = {"Median": np.median(times, axis=0), "Best": times.min(axis=0)}
    show(
        ["µs a tree", "Parse and hash", "Differentiate and lower", "Both"],
        [[name, *(f"{time:.0f}" for time in row)] for name, row in rows.items()],
    )


def starting() -> None:
    with tempfile.TemporaryDirectory() as cache:
        times = []
        for _ in range(2):
            starter = serving(CORES[:2], workers=2, cache_dir=cache)
            times.append(f"{timed(starter.__enter__)[0]:.1f}")
            starter.__exit__(None, None, None)
    show(["First start, s", "Later start, s"], [times])


def bandwidth() -> None:
    """Fused arithmetic trees, against the rate at which NumPy's dot product reads the same columns."""
    table = []
    for rows in (100_000, 10_000_000):
        data, runtime = dataset(rows), Runtime()
        held, trees = table_of(data), finite_trees("arithmetic", 12, data[:100_000])
        models = [model_of(held, tree.text, tree.theta) for tree in trees]

        def ours(_: object, held=held, runtime=runtime, models=models) -> None:
            for model in models:
                evaluations(runtime, held, [model])

        def reading(_: object, held=held) -> None:
            for _ in range(12):
                held.matrix[:3].ravel() @ held.matrix[3:].ravel()

        in_turns([ours], range(5_000_000 // rows + 1))
        runtime.fusion.settle()
        columns = sum(1 + len({token for token in tree.postfix if token[0] == "x"}) for tree in trees)
        seconds = in_turns([ours, reading], range(9))
        rates = 8e-9 * rows * columns / seconds[0], 8e-9 * rows * 72 / seconds[1]
        table.append((f"{rows:,}", *(f"{rate:.0f}" for rate in rates), f"{rates[0] / rates[1]:.0%}"))
    show(["Rows", "srgrad, GB/s", "Dot product, GB/s", "Share"], table)


def threads() -> None:
    """What limits a second thread, with no HTTP: the workload, between mostly computing and only reading."""
    data = dataset(1_000_000)
    held = table_of(data)
    runtimes = {count: Runtime(threads=ThreadPool(count)) for count in (1, 2)}
    mixed = [model_of(held, tree.text, tree.theta) for tree in finite_trees("mixed", 10, data)]
    sines = model_of(held, " + ".join(f"t{at}*sin(t{at + 4}*x0)" for at in range(4)), np.linspace(1, 2, 8))

    def ours(models: list[tuple[Tree, list[float]]], count: int, _: object) -> None:
        for model in models:
            evaluations(runtimes[count], held, [model])

    def reading(count: int, _: object) -> None:
        halves = held.matrix.reshape(2, 2, -1)
        for _ in mixed:
            runtimes[2].threads.share(2, count, lambda half: np.dot(*halves[half]))

    kinds = {
        "Four sines of one column": partial(ours, [sines] * len(mixed)),
        "The mixed trees": partial(ours, mixed),
        "Dot product of six columns": reading,
    }
    works = [partial(work, count) for work in kinds.values() for count in runtimes]
    in_turns(works, range(8))
    for runtime in runtimes.values():
        runtime.fusion.settle()
    times = np.reshape(in_turns(works, range(41)), (-1, 2)) / len(mixed)
    show(
        ["In process, 1,000,000 rows", "One thread, µs", "Two, µs", "Ratio"],
        [
            (name, f"{1e6 * one:,.0f}", f"{1e6 * two:,.0f}", f"{one / two:.2f}×")
            for name, (one, two) in zip(kinds, times, strict=True)
        ],
    )


def registering() -> None:
    table = []
    for rows in (1_000_000, 10_000_000):
        data = dataset(rows)
        columns = pa.table(list(data.T), list("abcdey"))
        writers = {
            "CSV": partial(pyarrow.csv.write_csv, columns),
            "Parquet": partial(pyarrow.parquet.write_table, columns),
            ".npy": partial(np.save, arr=data),
        }
        for kind, write in writers.items():
            with tempfile.TemporaryDirectory() as folder, serving(CORES[:2]) as (server, client):
                path = Path(folder, "data.npy" if kind == ".npy" else "data")
                write(path)
                client.register(data[:10])
                seconds, peak = timed(partial(added_peak, server.process.pid, partial(client.register, path)))
                table.append(
                    (
                        kind,
                        f"{rows:,}",
                        f"{path.stat().st_size / 2**20:,.0f}",
                        f"{data.nbytes / 2**20:,.0f}",
                        f"{seconds:.1f}",
                        f"{peak:.0f}",
                    )
                )
    show(["Format", "Rows", "File MiB", "Columns MiB", "Seconds", "Peak MiB added"], table)


def http_libraries() -> None:
    with serving() as (server, client):
        data = client.register(dataset(1000))
        body = orjson.dumps({"expression": "t0*x0", "theta": [1]})
        path = f"/v1/datasets/{data.id}/evaluate"
        plain = http.client.HTTPConnection("127.0.0.1", server.port)
        pool = urllib3.HTTPConnectionPool("127.0.0.1", server.port)
        session = httpx.Client(base_url=server.url, trust_env=False)
        calls = {
            "http.client": lambda _: (plain.request("POST", path, body), plain.getresponse().read()),
            "urllib3": lambda _: pool.request("POST", path, body),
            "httpx": lambda _: session.post(path, content=body),
            "srgrad's client": lambda _: data.evaluate("t0*x0", [1]),
        }
        show(
            list(calls),
            [[f"{1e6 * seconds:.0f} µs" for seconds in in_turns(list(calls.values()), range(2000))]],
        )


if __name__ == "__main__":
    # NumPy's dot product would otherwise bring threads of its own.
    threadpool_limits(1)
    for study in (
        rows_and_nodes,
        fused_loops,
        preparing,
        bandwidth,
        threads,
        http_libraries,
        registering,
        starting,
        a_million_trees,
    ):
        if study.__name__ in sys.argv or len(sys.argv) == 1:
            study()
