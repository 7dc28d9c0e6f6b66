"""How much longer a heavy request takes beside a neighbour who has forty waiting, than alone.

python -m benchmarks.fairness
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks.measuring import CORES, serving, show, timed
from benchmarks.workload import dataset, finite_trees
from srgrad import Client

WAITING, TURNS = 40, 15


@contextmanager
def crowded_by(work: Callable[[], object]) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.is_set():
            work()

    with ThreadPoolExecutor(WAITING) as threads:
        loops = [threads.submit(repeat) for _ in range(WAITING)]
        try:
            time.sleep(1)
            yield
        finally:
            over.set()
    for loop in loops:
        loop.result()


def main() -> None:
    data, rows = dataset(20_000), []
    trees = finite_trees("mixed", 300, data)
    texts, thetas = [tree.text for tree in trees], [tree.theta for tree in trees]
    for workers in sorted({1, len(CORES)}):
        with serving(CORES, workers=workers, api_key="main") as (server, _):
            with Client(server.url, api_key="main") as main_key:
                keys = [main_key.create_key(name) for name in ("modest", "greedy")]
            modest, greedy = (
                partial(
                    Client(server.url, api_key=key).register(data).fit_batch, texts, thetas, max_iterations=10
                )
                for key in keys
            )
            alone = statistics.median(timed(modest)[0] for _ in range(TURNS))
            with crowded_by(greedy):
                ratios = [timed(modest)[0] / alone for _ in range(TURNS)]
        rows.append([workers, f"{1e3 * alone:.0f}", f"{statistics.median(ratios):.1f}", f"{max(ratios):.1f}"])
    show(["Workers", "Alone, ms", "Times as long: median", "Worst"], rows)


if __name__ == "__main__":
    main()
