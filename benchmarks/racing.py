"""Fits with `keep` beside full fits, through HTTP on one core.

python -m benchmarks.racing
"""

import os
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import workload
from benchmarks.measuring import CORES, serving, show, timed
from srgrad import Client

KEEP, TREES, ROWS = 10, 300, 100_000


def heavy_noise(rows: int) -> np.ndarray:
    data = workload.dataset(rows)
    data[:, -1] += 0.3 * np.random.default_rng(1).standard_t(1.5, rows)
    return data


def heavy_features(rows: int) -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 1, (workload.FEATURES, rows))
    return np.vstack([x, x[0] * np.sin(x[1]) + x[2] / x[3] - 0.3 * x[4] ** 2 + rng.normal(0, 0.1, rows)]).T


DATA: dict[str, Callable[[int], np.ndarray]] = {
    "plain": workload.dataset,
    "heavy-tailed noise": heavy_noise,
    "heavy-tailed features": heavy_features,
}


def race(client: Client, kind: str, steps: int, seed: int) -> tuple[float, float]:
    """How many times as fast the race is, and the mean ratio of its best losses to those of the full fits."""
    rows = DATA[kind](ROWS)
    data, trees = client.register(rows), workload.finite_trees("mixed", TREES, rows, seed)
    fit = partial(
        data.fit_batch, [tree.text for tree in trees], [tree.theta for tree in trees], max_iterations=steps
    )
    (short, raced), (long, full) = timed(partial(fit, keep=KEEP)), timed(fit)
    kept, best = (sorted(one.loss for one in fits)[:KEEP] for fits in (raced, full))
    return long / short, float(np.mean(np.divide(kept, best)))


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES[:1])
    table = []
    with serving() as (_, client):
        for steps, kind in [*((10, kind) for kind in DATA), (30, "plain")]:
            speeds, losses = zip(
                *(race(client, kind, steps, 100 * steps + seed) for seed in range(3)), strict=True
            )
            table.append(
                (kind, steps, f"{statistics.median(speeds):.1f}", ", ".join(f"{loss:.3f}" for loss in losses))
            )
    show(["Data", "Iterations", "× as fast", "Best ten's loss against the full fits'"], table)
