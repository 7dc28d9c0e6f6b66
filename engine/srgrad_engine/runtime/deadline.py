"""When work must stop. Kernels read it from memory, so another thread can bring it forward."""

import ctypes
import math
import time
from collections.abc import Callable

from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.kernels.task import DONE, EXPIRED


def _now() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Deadline:
    __slots__ = ("_extensions", "_moment", "address")

    def __init__(self, seconds: float = math.inf) -> None:
        self._moment = ctypes.c_double(_now() + seconds)
        self.address = ctypes.addressof(self._moment)
        self._extensions: list[Deadline] = []

    @property
    def remaining(self) -> float:
        return self._moment.value - _now()

    def cancel(self) -> None:
        self._moment.value = -math.inf
        for extension in self._extensions:
            extension.cancel()

    def extended(self, seconds: float) -> "Deadline":
        """A later deadline, which is cancelled with this one."""
        return self._linked(lambda moment: moment + seconds)

    def within(self, seconds: float) -> "Deadline":
        """A deadline so many seconds from now at the latest, which is cancelled with this one."""
        return self._linked(lambda moment: min(moment, _now() + seconds))

    def _linked(self, moved: Callable[[float], float]) -> "Deadline":
        linked = Deadline()
        self._extensions.append(linked)
        linked._moment.value = moved(self._moment.value)
        return linked

    def check(self) -> None:
        if self.remaining < 0:
            raise DeadlineExceeded


def require_done(outcome: int) -> None:
    if outcome == EXPIRED:
        raise DeadlineExceeded
    if outcome != DONE:
        raise MemoryError("a kernel could not allocate its scratch memory")
