"""Sharing a queue's threads fairly among the parties that want them."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from srgrad_service.http.callers import Caller
from srgrad_service.wire.errors import Overloaded

Start: TypeAlias = Callable[[], None]


class Turns:
    """So many `threads`, each given to the party that has the fewest of them. Any thread may call this.

    A party has at most its `share`, unless it is a crowd. One that has none does not wait for the long
    requests of others: it gets one of as many threads again. Alone, a party may have `depth` requests
    waiting.
    """

    def __init__(self, threads: int, share: int, depth: int) -> None:
        self._threads, self._share, self._depth = threads, share, depth
        self._held: Counter[Caller] = Counter()
        self._waiting: dict[Caller, dict[Start, None]] = {}
        self._lock = threading.Lock()

    def _may_start(self, caller: Caller) -> bool:
        own, total = self._held[caller], self._held.total()
        if not own:
            return total < 2 * self._threads
        return total < self._threads and (caller.crowd or own < self._share)

    def ask(self, caller: Caller, start: Start) -> None:
        """Call `start` in the caller's turn: now, or on the thread that gives one back."""
        with self._lock:
            if caller in self._waiting or not self._may_start(caller):
                return self._line_up(caller, start)
            self._held[caller] += 1
        return start()

    def _line_up(self, caller: Caller, start: Start) -> None:
        # A party's own requests count twice, so it cannot fill the queue for the others.
        total = sum(map(len, self._waiting.values()))
        if total + len(self._waiting.get(caller, ())) >= 2 * self._depth:
            raise Overloaded("too many requests are waiting already; try again shortly")
        self._waiting.setdefault(caller, {})[start] = None

    def withdraw(self, caller: Caller, start: Start) -> None:
        """Leave the line, if the turn has not come."""
        with self._lock:
            if start in (line := self._waiting.get(caller, {})):
                del line[start]
                if not line:
                    del self._waiting[caller]

    def give_back(self, caller: Caller) -> None:
        starts = []
        with self._lock:
            self._held -= Counter([caller])
            while ready := [party for party in self._waiting if self._may_start(party)]:
                party = min(ready, key=self._held.__getitem__)
                line = self._waiting.pop(party)
                starts.append(next(iter(line)))
                del line[starts[-1]]
                if line:
                    # It goes to the back, behind the others that have as many.
                    self._waiting[party] = line
                self._held[party] += 1
        for start in starts:
            start()
