"""Sharing a queue's threads fairly among the parties that want them."""

import asyncio
from collections import Counter

from srgrad_service.http.callers import Caller
from srgrad_service.wire.errors import Overloaded


class Turns:
    """So many `threads`, given out on the event loop to the party that has the fewest of them.

    A party has at most its `share`, unless it is a crowd. One that has none does not wait for the long
    requests of others: it gets one of as many threads again. Alone, a party may have `depth` requests
    waiting.
    """

    def __init__(self, threads: int, share: int, depth: int) -> None:
        self._threads, self._share, self._depth = threads, share, depth
        self._held: Counter[Caller] = Counter()
        self._waiting: dict[Caller, dict[asyncio.Future[None], None]] = {}

    def _may_start(self, caller: Caller) -> bool:
        own, total = self._held[caller], self._held.total()
        if not own:
            return total < 2 * self._threads
        return total < self._threads and (caller.crowd or own < self._share)

    def take(self, caller: Caller) -> bool:
        """Take a thread if that needs no wait."""
        if free := caller not in self._waiting and self._may_start(caller):
            self._held[caller] += 1
        return free

    async def wait(self, caller: Caller) -> None:
        # A party's own requests count twice, so it cannot fill the queue for the others.
        total = sum(map(len, self._waiting.values()))
        if total + len(self._waiting.get(caller, ())) >= 2 * self._depth:
            raise Overloaded("too many requests are waiting already; try again shortly")
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, {})[turn] = None
        try:
            await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.done():
                self.give_back(caller)
            else:
                del self._waiting[caller][turn]
                if not self._waiting[caller]:
                    del self._waiting[caller]
            raise

    def give_back(self, caller: Caller) -> None:
        self._held -= Counter([caller])
        while ready := [party for party in self._waiting if self._may_start(party)]:
            party = min(ready, key=self._held.__getitem__)
            turns = self._waiting.pop(party)
            del turns[turn := next(iter(turns))]
            if turns:
                # It goes to the back, behind the others that have as many.
                self._waiting[party] = turns
            self._held[party] += 1
            turn.set_result(None)
