"""How long work may hold the thread that it is on.

An operation starts where waiting is cheapest, on the event loop, and declares each cost before it incurs
it. Past its allowance it is stopped and run again, from the start, in a slower lane. So it must declare
a cost before any effect that it cannot repeat.
"""

import math

# More than the event loop is allowed, so that nothing there waits for a store.
_A_WAIT = 0.002


class TooHeavy(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Allowance:
    __slots__ = ("_seconds", "_spent")

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds, self._spent = seconds, 0.0

    def spend(self, seconds: float) -> None:
        self._spent += seconds
        if self._spent > self._seconds:
            raise TooHeavy(self._spent)

    def wait(self) -> None:
        self.spend(_A_WAIT)
