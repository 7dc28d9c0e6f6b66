"""What a search's own operators cost: batches of unseen trees through the client, on one core.

python -m benchmarks.functions
"""

import os
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import CORES, in_turns, serving, show
from benchmarks.workload import Tree, dataset, finite_trees

COUNT, TURNS = 1000, 15


def protected_div(a: float, b: float) -> float:
    return a / b if abs(b) > 0.001 else 1.0


def protected_log(a: float) -> float:
    return np.log(abs(a)) if abs(a) > 0.001 else 0.0


def protected_sqrt(a: float) -> float:
    return np.sqrt(abs(a))


# These mean what gplearn's operators of the same names do.
FUNCTIONS = {
    "div": protected_div,
    "log": protected_log,
    "sqrt": protected_sqrt,
    "add": np.add,
    "mul": np.multiply,
}


def as_calls(tree: Tree) -> str:
    def leaf(kind: str, index: int) -> str:
        return f"X{index}" if kind == "x" else f"t{index}"

    return str(tree.fold(leaf, lambda name, *operands: f"{name}({', '.join(operands)})"))


def ask(method: Any, options: dict[str, Any], batch: tuple[list[str], list[Any]]) -> list[float]:
    return [result.loss for result in method(*batch, dialect="gplearn", **options)]


def main() -> None:
    os.sched_setaffinity(0, CORES[:1])
    rows = []
    for size in (100, 1000):
        data = dataset(size)
        trees = finite_trees("mixed", COUNT * (TURNS + 1), data)
        parts = (trees[at : at + COUNT] for at in range(0, len(trees), COUNT))
        batches = [(list(map(as_calls, part)), [tree.theta for tree in part]) for part in parts]
        for work, name, options in (
            ("Loss and gradient", "evaluate_batch", {}),
            ("Fit, 10 iterations", "fit_batch", {"max_iterations": 10}),
        ):
            with serving() as (_, one), serving() as (_, other):
                sides = [(one.register(data), {}), (other.register(data), {"functions": FUNCTIONS})]
                losses = [ask(registered.evaluate_batch, own, batches[0]) for registered, own in sides]
                np.testing.assert_allclose(*losses, 1e-9)
                asks = [partial(ask, getattr(registered, name), options | own) for registered, own in sides]
                built_in, own = in_turns(asks, batches[1:])
            rows.append(
                [work, f"{size:,}", f"{1e3 * built_in:.1f}", f"{1e3 * own:.1f}", f"{own / built_in:.2f}"]
            )
    show(["1,000 trees", "Rows", "Built-in, ms", "`functions`, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
