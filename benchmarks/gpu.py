"""From text to fitted parameters on a GPU, beside one core and all. It needs only the engine and a driver.

python -m benchmarks.gpu cuda|opencl [--share 0.05]
"""

import argparse
import os
import time
from collections.abc import Sequence

import numpy as np

from benchmarks import workload
from srgrad_engine import api
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.backends.gpu.backend import GpuBackend
from srgrad_engine.backends.gpu.opening import open_gpu
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.parsing.context import ParseContext
from srgrad_engine.parsing.parse import parse_many
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_engine.validation import Items, Scope
from tests.engine.direct import table_of

SIZES = (16_000, 1_000), (2_000, 100_000)
# One core fits the first trees, so many rows' worth.
_ROWS_FOR_THE_CORE = 20_000_000


def fit(
    backend: Backend, table: Table, trees: Sequence[workload.Tree], float32: bool
) -> tuple[float, np.ndarray]:
    """The seconds, and the losses."""
    texts, thetas = [tree.text for tree in trees], [tree.theta for tree in trees]
    options = api.FitOptions(
        "lm", "local", Settings(10, 1e-10, 0, 512, 0.1, float32), 0, False, False, False, None
    )
    started = time.perf_counter()
    parsed = parse_many(texts, Vocabulary(table.schema, ExpressionLimits()), ParseContext())
    items = Items(parsed, thetas, {}, Scope(), table.rows, 1000)
    waves = [
        found.fitted for _, found in api.fits(items, named_loss(table.schema, "mse"), options).run(backend)
    ]
    return time.perf_counter() - started, np.concatenate([wave.losses for wave in waves])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", choices=["cuda", "opencl"])
    parser.add_argument("--share", type=float, default=1.0, help="of the trees, for a slow device")
    arguments = parser.parse_args()
    gpu = open_gpu(arguments.driver, 0, 1 << 30)
    cores = len(os.sched_getaffinity(0))
    runtime, in_launches, learn = Runtime(threads=ThreadPool(cores)), [], gpu.learn

    def note_and_learn(work: float, seconds: float) -> None:
        in_launches.append(seconds)
        learn(work, seconds)

    gpu.learn = note_and_learn
    print(f"{gpu.description.name}, with {cores} cores beside it; unseen mixed trees, 10 iterations\n")
    print(
        "| Trees | Rows | Precision | Fits a second | × one core | × all cores | In launches | Loss as good |"
    )
    print("| --- " * 8 + "|")
    for count, rows in SIZES:
        data = workload.dataset(rows)
        table, trees = table_of(data), workload.finite_trees("mixed", int(count * arguments.share), data)
        few = trees[: _ROWS_FOR_THE_CORE // rows]
        fit(CpuBackend(Runtime(), table, Deadline()), table, few[:2], False)
        core_seconds, core_losses = fit(CpuBackend(Runtime(), table, Deadline()), table, few, False)
        many = trees[: len(few) * cores]
        cores_seconds = fit(CpuBackend(runtime, table, Deadline()), table, many, False)[0]
        for float32 in (False, True):
            backend = GpuBackend(gpu, CpuBackend(runtime, table, Deadline()), set())
            fit(backend, table, trees, float32)
            in_launches.clear()
            runs = [fit(backend, table, trees, float32) for _ in range(3)]
            seconds = np.median([run[0] for run in runs])
            as_good = np.mean(runs[0][1][: len(few)] <= core_losses * 1.001)
            print(
                f"| {len(trees):,} | {rows:,} | float{32 if float32 else 64} | {len(trees) / seconds:,.0f}"
                f" | {core_seconds / len(few) * len(trees) / seconds:.2f}"
                f" | {cores_seconds / len(many) * len(trees) / seconds:.2f}"
                f" | {sum(in_launches) / sum(run[0] for run in runs):.0%} | {as_good:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
