"""The time of /simplify for unseen trees on one core, and the share of spare parameters that it removes.

python -m benchmarks.simplifying
"""

import os
import statistics
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.measuring import CORES, serving, show, timed
from examples.deap_search import fit_on_srgrad, search
from srgrad import Dataset

BATCH, BATCHES = 1000, 5


def evolved(data: Dataset) -> list[Any]:
    """The last thousands of distinct trees that the DEAP example fits, as text."""
    texts: dict[str, None] = {}

    def fit(individuals: Sequence[Any]) -> Any:
        texts.update(dict.fromkeys(map(str, individuals)))
        return fit_on_srgrad(data, individuals)

    for seed in range(4):
        search(fit, workload.FEATURES, seed=seed)
    return list(texts)[-BATCH * BATCHES :]


def measured(data: Dataset, texts: list[Any], thetas: list[Any], **notation: Any) -> list[str]:
    parts = [slice(first, first + BATCH) for first in range(0, len(texts), BATCH)]
    runs = [timed(partial(data.simplify, texts[part], thetas[part], **notation)) for part in parts]
    simple, reports = (
        [one for _, found in runs for one in found],
        data.report_batch(texts, thetas, **notation),
    )
    pairs = [(new, old) for new, old in zip(simple, reports, strict=True) if old.rank is not None]
    spare = sum(len(old.names) - old.rank for _, old in pairs)
    left = sum(max(new.parameters - old.rank, 0) for new, old in pairs)
    sizes = " → ".join(f"{np.mean([one.nodes for one in side]):.0f}" for side in (reports, simple))
    microseconds = statistics.median(seconds / len(found) for seconds, found in runs) * 1e6
    return [sizes, f"{spare / len(pairs):.1f}", f"{1 - left / spare:.1%}", f"{microseconds:.0f}"]


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES[:1])
    rows, table = workload.dataset(300), []
    with serving() as (_, client):
        data = client.register(rows)
        for kind in workload.UNARY:
            trees = workload.finite_trees(kind, BATCH * BATCHES, rows)
            table.append(
                (
                    f"random, {kind}",
                    *measured(data, [tree.text for tree in trees], [tree.theta for tree in trees]),
                )
            )
        texts = evolved(data)
        table.append(
            ("evolved", *measured(data, texts, [None] * len(texts), literals="parameters", dialect="deap"))
        )
    show(["Trees", "Nodes", "Spare parameters", "Removed", "µs a tree"], table)
