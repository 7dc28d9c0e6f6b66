"""The machine's cores, shared among worker processes so that their threads do not oversubscribe it.

A core is a file lock, which the system frees if its holder is killed.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def borrow_cores(folder: Path, cores: int, wanted: int) -> Iterator[int]:
    """Take a core for the calling thread and up to `wanted` more; gives how many more."""
    files: list[int] = []
    taken = 0
    try:
        while len(files) < cores and taken <= wanted:
            files.append(os.open(f"{folder}/core-{len(files)}", os.O_RDONLY | os.O_CREAT))
            with suppress(BlockingIOError):
                fcntl.flock(files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken += 1
        yield max(taken - 1, 0)
    finally:
        for file in files:
            os.close(file)
