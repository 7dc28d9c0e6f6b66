"""How often a fit with no start finds narrow, fast and many-peaked signals, through HTTP and beside SciPy.

python -m benchmarks.scanning ../shared [--seed N] [--each N]
"""

import argparse
import json
import os
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.curves import Curve, curves, sse_at
from benchmarks.fitting import by_scipy, share
from benchmarks.measuring import CORES, added_peak, serving, show, timed
from benchmarks.other_signals import OTHER_SIGNALS
from benchmarks.signals import SIGNALS
from srgrad import Client, Fit


class Found(NamedTuple):
    """One problem: whether we solve it, miss it in silence, and how long we and SciPy from the truth take."""

    family: str
    solved: bool
    silent: bool
    from_ones: bool
    seconds: float
    from_the_truth: float


def solves(curve: Curve, theta: np.ndarray) -> bool:
    """Whether the sum of squares is within one noise variance of the optimum's."""
    return sse_at(curve, theta) <= curve.sse * (1 + 1 / len(curve.y))


def measure(client: Client, curve: Curve) -> Found:
    data = client.register(curve.x, curve.y)
    seconds, fit = timed(partial(data.fit, curve.expression))
    data.delete()
    # SciPy takes minutes to get nowhere on a sum of many terms.
    from_ones = len(curve.theta) < 10 and solves(curve, by_scipy(curve, np.ones(len(curve.theta)), "lm"))
    solved, sure = solves(curve, fit.theta), fit.stop == "converged" and not fit.warnings
    theirs = timed(partial(by_scipy, curve, curve.truth, "lm"))[0]
    return Found(curve.family, solved, sure and not solved, from_ones, seconds, theirs)


def row_of(name: str, results: list[Found]) -> list[object]:
    seconds = [result.seconds for result in results]
    return [
        name,
        share([result.solved for result in results]),
        sum(result.silent for result in results),
        sum(result.from_ones for result in results),
        f"{1e3 * statistics.median(seconds):.0f}",
        f"{1e3 * max(seconds):.0f}",
        f"{statistics.median(result.seconds / result.from_the_truth for result in results):.1f}×",
    ]


def examples(client: Client, shared: Path) -> Iterator[tuple[dict[str, Any], Fit, bool]]:
    """Fit other tools' examples with no start, and say whether each reaches the least loss known."""
    for case in map(json.loads, (shared / "reference/fits.jsonl").read_text().splitlines()):
        options, request, least = dict(case["dataset"]), dict(case["request"]), case["best_loss"]
        fit = client.register(options.pop("columns"), **options).fit(request.pop("expression"), **request)
        yield case, fit, fit.loss <= least + 1e-5 * abs(least) + 1e-20


def growth(client: Client, pid: int) -> Iterator[list[object]]:
    """The time and memory of finding a line three rows wide, and a fast sine, among uneven rows."""
    rng = np.random.default_rng(0)
    for rows in (10**4, 10**5, 10**6):
        x, noise, row = rng.random(rows), rng.normal(size=rows), [f"{rows:,}"]
        line, sine = 10 * np.exp(-(((x - 0.7) * rows / 3) ** 2) / 2), np.sin(rows / 2 * x)
        for text, y in (("t0*exp(-(x0 - t1)^2/(2*t2^2)) + t3", line), ("t0*sin(t1*x0 + t2)", sine)):
            data = client.register(x, y + noise)
            peak = added_peak(pid, partial(data.fit, text))
            seconds, fit = timed(partial(data.fit, text))
            assert fit.loss <= np.mean(noise**2)
            row += [f"{1e3 * seconds:.0f}", f"{peak:.0f}"]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=5, help="problems of each family")
    options = parser.parse_args()
    os.sched_setaffinity(0, CORES[:1])
    warnings.simplefilter("ignore", RuntimeWarning)
    with serving(workers=1) as (server, client):
        client.register(np.arange(9.0), np.sin(np.arange(9.0))).fit("t0*sin(t1*x0)")
        for name, families in (("SIGNALS", SIGNALS), ("OTHER_SIGNALS", OTHER_SIGNALS)):
            results = [measure(client, curve) for curve in curves(families, options.each, options.seed)]
            rows = [row_of(family, list(some)) for family, some in groupby(results, lambda one: one.family)]
            headings = [
                "Solved",
                "Silent misses",
                "SciPy from ones",
                "Median ms",
                "Most",
                "Over SciPy from the truth",
            ]
            show([name, *headings], [*rows, row_of("All", results)])
        reached = {case["name"]: reaches for case, _, reaches in examples(client, options.shared)}
        missed = [name for name, reaches in reached.items() if not reaches]
        print("Other tools' examples:", share(list(reached.values())), *missed, end="\n\n")
        show(
            ["Rows", "A line, ms", "Peak MiB added", "A sine, ms", "Peak MiB added"],
            list(growth(client, server.process.pid)),
        )


if __name__ == "__main__":
    main()
