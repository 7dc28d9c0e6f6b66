"""Filling the kernel cache on a first start, in a few processes at once.

As a program, it compiles the kernel that each line of its input names, and answers with an empty line.
"""

import hashlib
import importlib
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from srgrad_engine.native.cache import folder_of
from srgrad_engine.native.jit import Native, processor

# Between them, these import every kernel that the CPU needs.
_MODULES = "api", "backends.cpu.backend", "parsing.parse"
# These take the longest, so they are begun first.
_LONG = (
    "_simplify",
    "advance_lm",
    "advance_lbfgs",
    "compile_programs",
    "descend_side_by_side",
    "run_rows",
    "interpret",
    "follow",
)
_MOST_PROCESSES, _SECONDS_BETWEEN_NOTES = 4, 5
_log = logging.getLogger(__name__)


@cache
def _kernels() -> dict[str, Native]:
    for module in _MODULES:
        importlib.import_module(f"srgrad_engine.{module}")
    return dict(Native.declared)


def _marker(kernel: Native) -> Path:
    """The file that says that a kernel has been compiled for this Python and processor."""
    target = hashlib.sha256(repr((sys.version_info[:2], processor())).encode()).hexdigest()[:16]
    return folder_of(kernel.function.__module__, kernel.function.__name__) / target


def _turn(name: str) -> tuple[bool, int]:
    """What a process has once compiled with vectorised loops keeps them, so short loops come first."""
    function = name.rpartition(".")[2]
    return not _kernels()[name].short_loops, _LONG.index(function) if function in _LONG else len(_LONG)


def warm_kernels(left_out: tuple[str, ...] = ()) -> None:
    """Compile the kernels that the cache lacks, but those whose full names hold one of the words `left_out`.

    Nothing depends on this but speed: whatever it leaves undone is compiled when it is first called.
    """
    wanted = {
        name: kernel for name, kernel in _kernels().items() if not any(word in name for word in left_out)
    }
    names = sorted((name for name, kernel in wanted.items() if not _marker(kernel).exists()), key=_turn)
    if not names:
        return
    _log.warning("compiling the kernels for this processor, which happens once and takes about a minute")
    waiting, done, noted = iter(names), [], time.monotonic()

    def compile_some(_: int) -> None:
        nonlocal noted
        command = [sys.executable, "-P", "-m", __name__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as compiler:
            assert compiler.stdin is not None
            assert compiler.stdout is not None
            for name in waiting:
                print(name, file=compiler.stdin, flush=True)
                if not compiler.stdout.readline():
                    return
                _marker(wanted[name]).touch()
                done.append(name)
                if time.monotonic() > noted + _SECONDS_BETWEEN_NOTES:
                    noted = time.monotonic()
                    _log.warning("compiled %d of %d kernels, the longest first", len(done), len(names))

    count = min(len(names), os.cpu_count() or 1, _MOST_PROCESSES)
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(compile_some, range(count)))


def load_kernels() -> None:
    """Load every kernel now, so that no request has to wait for one."""
    for kernel in _kernels().values():
        _ = kernel.compiled


if __name__ == "__main__":
    for line in sys.stdin:
        # The parent may have declared more kernels than the CPU needs.
        importlib.import_module(line.rpartition(".")[0])
        _ = Native.declared[line.strip()].compiled
        sys.stdout.write("\n")
        sys.stdout.flush()
