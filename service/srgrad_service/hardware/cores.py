"""The machine's cores and GPUs, shared among worker processes so that they do not oversubscribe it.

A claim is a file lock, which the system frees if its holder is killed.
"""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def take_turn(folder: Path) -> int:
    """Claim the least number that no living process holds, and keep it until this process ends."""
    for turn in itertools.count():
        file = os.open(f"{folder}/turn-{turn}", os.O_RDONLY | os.O_CREAT)
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        os.close(file)
    return turn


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
