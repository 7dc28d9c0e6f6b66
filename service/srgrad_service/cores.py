"""The machine's cores, shared among worker processes so that their threads do not oversubscribe it.

A core is a file lock, which the system frees if its holder is killed.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def borrow_cores(folder: Path, cores: int, wanted: int) -> Iterator[int]:
    """Take a core for the calling thread and up to `wanted` more; gives how many more."""
    with ExitStack() as files:
        taken = 0
        for core in range(cores):
            file = files.enter_context((folder / f"core-{core}").open("ab", buffering=0))
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken += 1
            if taken > wanted:
                break
        yield max(taken - 1, 0)
