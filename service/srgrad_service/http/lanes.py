"""Where work runs: on the event loop if it is tiny, else in one of two bounded lanes of threads.

Light work has its own threads and queue, so that heavy requests cannot keep it waiting.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.runtime.deadline import Deadline
from srgrad_service.allowance import Allowance, TooHeavy
from srgrad_service.errors import Overloaded
from srgrad_service.metrics import Metrics
from srgrad_service.settings import Settings

Result = TypeVar("Result")

_TINY_SECONDS, _LIGHT_SECONDS = 0.001, 0.05
_LEAST_THREADS = 4
# Bodies in memory may add up to this many of the largest.
_BODIES_AT_ONCE = 8


class Lane:
    def __init__(self, name: str, threads: int, seconds: float, depth: int, metrics: Metrics) -> None:
        self.seconds, self._depth, self._waiting = seconds, depth, 0
        self._threads, self._free = ThreadPoolExecutor(threads, f"srgrad-{name}"), asyncio.Semaphore(threads)
        self._queued, self._running = metrics.queued.labels(name), metrics.running.labels(name)

    async def run(self, work: Callable[[], Result], patience: float | None = None) -> Result:
        """`patience` is how many seconds it may wait for its turn."""
        if self._waiting >= self._depth:
            raise Overloaded(f"{self._waiting:,} requests are waiting already; try again shortly")
        self._waiting += 1
        try:
            with self._queued.track_inprogress():
                async with asyncio.timeout(patience):
                    await self._free.acquire()
        except TimeoutError:
            raise DeadlineExceeded("the timeout passed while the request waited for its turn") from None
        finally:
            self._waiting -= 1
        try:
            with self._running.track_inprogress():
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self._free.release()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Lanes:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        threads = max(_LEAST_THREADS, settings.threads // settings.workers)
        self.light = Lane("light", threads, _LIGHT_SECONDS, settings.max_queue, metrics)
        self.heavy = Lane("heavy", threads, math.inf, settings.max_queue, metrics)
        self._room = _BODIES_AT_ONCE * settings.max_body_bytes

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Count a large body against the memory that waiting requests may take."""
        if size > self._room:
            raise Overloaded("too many large requests are under way; try again shortly")
        self._room -= size
        try:
            yield
        finally:
            self._room += size

    async def run(self, work: Callable[[Allowance], Result], deadline: Deadline, receive: Receive) -> Result:
        """Run work in the first lane whose allowance it keeps to. It is stopped if the client leaves."""
        try:
            return work(Allowance(_TINY_SECONDS))
        except TooHeavy as heavier:
            seconds = heavier.seconds
        working = asyncio.ensure_future(self._on_a_thread(work, deadline, seconds))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        except asyncio.CancelledError:
            raise Overloaded("the server is shutting down; try again") from None
        finally:
            deadline.cancel()
            working.cancel()
            leaving.cancel()

    async def _on_a_thread(
        self, work: Callable[[Allowance], Result], deadline: Deadline, seconds: float
    ) -> Result:
        if seconds <= self.light.seconds:
            with suppress(TooHeavy):
                return await self.light.run(lambda: work(Allowance(self.light.seconds)), deadline.remaining)
        return await self.heavy.run(lambda: work(Allowance()), deadline.remaining)

    def close(self) -> None:
        self.light.close()
        self.heavy.close()
