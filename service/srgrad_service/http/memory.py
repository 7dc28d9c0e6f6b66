"""A worker's memory for requests, which each one waits for as it waits for a thread."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import Gauge

from srgrad_service.wire.errors import Overloaded


class Room:
    """So many bytes, given out on the event loop. At most `depth` requests wait for them."""

    def __init__(self, size: int, depth: int, held: Gauge) -> None:
        self.size = self._free = size
        self._depth, self._held = depth, held
        self._waiting: dict[asyncio.Future[None], int] = {}

    def take(self, size: int) -> None:
        """At once, or not at all."""
        if size > self._free:
            raise Overloaded("too many large requests are under way; try again shortly")
        self._free -= size
        self._held.inc(size)

    def give_back(self, size: int) -> None:
        """Those that wait are served in order, as far as they fit."""
        self._free += size
        self._held.dec(size)
        for turn, wanted in self._waiting.items():
            if not turn.done() and wanted <= self._free:
                self.take(wanted)
                turn.set_result(None)

    async def wait_for(self, size: int, patience: float) -> None:
        if size <= self._free or len(self._waiting) >= self._depth:
            return self.take(size)
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = size
        try:
            await asyncio.wait([turn], timeout=patience)
        except asyncio.CancelledError:
            if turn.done():
                self.give_back(size)
            raise
        finally:
            del self._waiting[turn]
        if not turn.done():
            raise Overloaded("the timeout passed while the request waited for memory; try again shortly")
        return None

    @asynccontextmanager
    async def holding(self, size: int, patience: float) -> AsyncIterator[None]:
        """What needs more than the whole room has it alone."""
        size = min(size, self.size)
        await self.wait_for(size, patience)
        try:
            yield
        finally:
            self.give_back(size)
