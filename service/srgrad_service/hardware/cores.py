"""The machine's cores and GPUs, shared among worker processes so that they do not oversubscribe it.

A claim is a file lock, which the system frees if its holder is killed.
"""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    """Take a core for the calling thread and up to `wanted` more; gives how many more.

    A thread that finds no core runs all the same. For as long as it does, no core counts as idle.
    """
    with ExitStack() as held:
        free = (core for core in range(cores) if _claim(held, f"{folder}/core-{core}", fcntl.LOCK_EX))
        if next(free, None) is None:
            _claim(held, f"{folder}/crowd", fcntl.LOCK_SH)
        with ExitStack() as looking:
            crowded = not _claim(looking, f"{folder}/crowd", fcntl.LOCK_EX)
        yield 0 if crowded else len(list(itertools.islice(free, wanted)))


def _claim(held: ExitStack, path: str, kind: int) -> bool:
    """Lock a file until `held` closes, if that needs no wait."""
    file = os.open(path, os.O_RDONLY | os.O_CREAT)
    held.callback(os.close, file)
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False
