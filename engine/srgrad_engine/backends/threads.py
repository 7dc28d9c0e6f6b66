"""Threads that share the parts of one piece of work."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

# Asks for so many idle cores, and holds those that it gets for the length of the block.
Borrow: TypeAlias = Callable[[int], AbstractContextManager[int]]

# Waking a thread takes some 50 µs, so it must have ten times that to do.
_SECONDS_A_THREAD = 0.0005


@contextmanager
def _always(wanted: int) -> Iterator[int]:
    yield wanted


class ThreadPool:
    """Helpers for the thread that calls it. Work has at most `size` threads, the caller included."""

    def __init__(self, size: int, borrow: Borrow = _always) -> None:
        self.size, self._borrow = size, borrow
        self._helpers = ThreadPoolExecutor(max(size - 1, 1), "srgrad-helper")

    def threads_for(self, seconds: float) -> int:
        return max(1, min(self.size, int(seconds / _SECONDS_A_THREAD)))

    def share(self, parts: int, threads: int, work: Callable[[int], None]) -> None:
        """Do parts 0 to `parts` on this thread and, up to `threads` in all, one more for each idle core."""
        tickets = itertools.count()

        def take_parts() -> None:
            while (part := next(tickets)) < parts:
                work(part)

        if min(parts, threads) == 1:
            return take_parts()
        with self._borrow(min(parts, threads) - 1) as granted:
            helping = [self._helpers.submit(take_parts) for _ in range(granted)]
            try:
                take_parts()
            finally:
                # The kernels hold raw addresses: no helper may outlive the caller's arrays.
                failures = [helper.exception() for helper in helping if not helper.cancel()]
        for failure in filter(None, failures):
            raise failure
        return None

    def close(self) -> None:
        self._helpers.shutdown()
