"""Which programs are fused, and when: off the request path, once they have run long enough to repay it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from srgrad_engine.runtime.fused_loop import FusedLoop
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.routine import Routine

# Fusing takes about as long as interpreting a program for this many rows, whatever its length,
# and then saves a third or more of the time.
ROWS_TO_REPAY = 5_000_000
# Longer loops spill their registers and gain little, and LLVM's time grows faster than their length.
_LONGEST = 3_000
_MOST_WAITING = 64
# What LLVM keeps for one loop: its pages, engine, module and context.
BYTES_A_LOOP = 1 << 20


class Fusion:
    def __init__(self, budget: int) -> None:
        self.loops: Lru[FusedLoop] = Lru(budget, lambda loop: BYTES_A_LOOP)
        self.compiled = 0
        self._compiler = ThreadPoolExecutor(1, "srgrad-fusion")
        self._room = threading.Semaphore(_MOST_WAITING)
        self._tickets = itertools.count(1)

    def loop_for(self, routine: Routine, rows: int) -> FusedLoop | None:
        """The routine's loop if it has one. Otherwise the rows count towards making it."""
        if routine.ticket and (loop := self.loops.get(routine.ticket)):
            return loop
        routine.rows_run += rows
        due = routine.rows_run >= ROWS_TO_REPAY and routine.fusable and routine.cost <= _LONGEST
        if due and self.loops.budget >= BYTES_A_LOOP and self._room.acquire(blocking=False):
            routine.fusable = False
            self._compiler.submit(self._fuse, routine)
        return None

    def _fuse(self, routine: Routine) -> None:
        try:
            ticket = next(self._tickets)
            self.loops.put(ticket, FusedLoop(routine.fast))
            # If the loop is evicted, the routine has to earn it again.
            routine.ticket, routine.rows_run, routine.fusable = ticket, 0, True
            self.compiled += 1
        finally:
            self._room.release()

    def settle(self) -> None:
        """Wait for the loops that have been ordered."""
        self._compiler.submit(int).result()

    def close(self) -> None:
        self._compiler.shutdown(cancel_futures=True)
