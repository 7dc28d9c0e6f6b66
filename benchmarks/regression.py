"""The search beside pyoperon's own, for equal time on one core, by held-out error and size.

python -m benchmarks.regression [--seconds 10] [--search srgrad|operon] FILE ...
"""

import argparse
import os
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import CORES, serving, show
from benchmarks.operon import SETTINGS, operon_formulas
from srgrad import Client
from srgrad.search import find_formulas

SEEDS = range(5)


def held_out(client: Client, rows: np.ndarray, seconds: int, seed: int, operon: Any) -> tuple[float, int]:
    """The RMSE on a quarter of the rows that the search has not seen, and the nodes once simplified.

    That is of our search's own choice or, with settings for `operon`, of its least training error.
    """
    unseen, training = np.split(np.random.default_rng(seed).permutation(rows), [len(rows) // 4])
    data = client.register(training)
    if operon is None:
        formula, notation = find_formulas(data, seconds=seconds, seed=seed).best.formula, {}
    else:
        formula, notation = operon_formulas(training, seconds, seed, **operon)[0], {"dialect": "operon"}
    error = np.sqrt(np.mean((data.predict(formula, X=unseen[:, :-1], **notation) - unseen[:, -1]) ** 2))
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf)), data.simplify([formula], **notation)[
        0
    ].nodes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--search", choices=("srgrad", "operon"), default="srgrad")
    parser.add_argument("--seconds", type=int, default=10)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, CORES[:1])
    table = []
    with serving() as (_, client):
        for path in arguments.files:
            rows = np.loadtxt(path, delimiter=",", skiprows=1)
            for name, operon in (SETTINGS if arguments.search == "operon" else {"srgrad": None}).items():
                errors, sizes = zip(
                    *(held_out(client, rows, arguments.seconds, seed, operon) for seed in SEEDS), strict=True
                )
                each = ", ".join(f"{error:.3g}" for error in errors)
                table.append(
                    (path.stem, name, f"{statistics.median(errors):.3g}", each, str(statistics.median(sizes)))
                )
    show(["Data", "Search", "Median RMSE", "Seeds 0 to 4", "Median nodes"], table)
