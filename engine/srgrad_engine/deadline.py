"""When work must stop."""

import math
import time
from collections.abc import Callable

import numpy as np

from srgrad_engine.errors import DeadlineExceeded

_SECONDS_TO_FINISH = 0.8


def _now() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Deadline:
    """A moment on the monotonic clock. Kernels read it from `moment`, so another thread can cancel them."""

    __slots__ = ("_dependents", "_origin", "moment")

    def __init__(self, seconds: float = math.inf) -> None:
        self.moment = self._origin = np.array([_now() + seconds])
        self._dependents: list[Deadline] = []

    @property
    def remaining(self) -> float:
        return float(self.moment.item() - _now())

    def cancel(self) -> None:
        self.moment[0] = -math.inf
        for dependent in self._dependents:
            dependent.cancel()

    def extended(self, seconds: float) -> "Deadline":
        """A deadline so many seconds later, which is cancelled with this one."""
        return self._linked(lambda moment: moment + seconds)

    def within(self, seconds: float) -> "Deadline":
        """A deadline so many seconds from now at the latest, which is cancelled with this one."""
        return self._linked(lambda moment: min(moment, _now() + seconds))

    def _linked(self, moved: Callable[[float], float]) -> "Deadline":
        linked = Deadline()
        linked._origin = self._origin
        self._dependents.append(linked)
        linked.moment[0] = moved(self.moment.item())
        return linked

    def check(self, grace: float = 0) -> None:
        if self.remaining < -grace:
            raise DeadlineExceeded

    def check_overdue(self) -> None:
        """Raise if the deadline that this one comes from is cancelled, or so long past that all must end.

        Until then, work may finish and write what it has reached.
        """
        if self._origin.item() + _SECONDS_TO_FINISH < _now():
            raise DeadlineExceeded
