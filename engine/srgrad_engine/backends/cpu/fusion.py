"""Which programs are fused, and when: off the request path, once they have run long enough to repay it."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor

from srgrad_engine.backends.cpu.fused_loop import FusedLoop
from srgrad_engine.backends.cpu.programs import Program
from srgrad_engine.compiler import layout
from srgrad_engine.lru import Lru

# Fusing takes about as long as interpreting a program for this many rows, whatever its length,
# and then saves a third or more of the time.
ROWS_TO_REPAY = 5_000_000
# Longer loops spill their registers and gain little, and LLVM's time grows faster than their length.
_LONGEST = 3_000
_MOST_WAITING = 64
# What LLVM keeps for one loop: its pages, engine, module and context.
BYTES_A_LOOP = 1 << 20
# The `rows_run` of a program that is being fused, or never will be.
_NOT_DUE = -math.inf


class Fusion:
    """The fused loops of a process, and the thread that compiles them."""

    def __init__(self, budget: int) -> None:
        self.loops: Lru[FusedLoop] = Lru(budget)
        self._compiler = ThreadPoolExecutor(1, "srgrad-fusion")
        self._room = threading.Semaphore(_MOST_WAITING)
        self._keys = itertools.count(1)

    def review(self, program: Program, rows: int) -> FusedLoop | None:
        """Give a program's fused loop. If it has none, count so many more rows towards making one."""
        if program.loop_key and (loop := self.loops.get(program.loop_key)):
            return loop
        program.rows_run += rows
        if program.rows_run >= ROWS_TO_REPAY:
            self._order(program)
        return None

    def _order(self, program: Program) -> None:
        """Queue a program to be fused, unless it never can be or the queue is full."""
        if program.fast.item(layout.ROW_COST) > _LONGEST or self.loops.budget < BYTES_A_LOOP:
            program.rows_run = _NOT_DUE
        elif self._room.acquire(blocking=False):
            program.rows_run = _NOT_DUE
            self._compiler.submit(self._fuse, program)

    def _fuse(self, program: Program) -> None:
        try:
            key = next(self._keys)
            self.loops.put(key, FusedLoop(program.fast), BYTES_A_LOOP)
            # If the loop is evicted, the program has to earn it again.
            program.loop_key, program.rows_run = key, 0
            program.usage["fused"] = True
        finally:
            self._room.release()

    def settle(self) -> None:
        """Wait for the loops that have been ordered."""
        self._compiler.submit(int).result()

    def close(self) -> None:
        self._compiler.shutdown(cancel_futures=True)
