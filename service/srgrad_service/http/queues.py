"""Where work runs: on the event loop if it is tiny, else in a bounded queue for threads.

Light work has its own threads and queue, so that heavy requests cannot keep it waiting. Work that waits for
Dask has its own too.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from time import monotonic
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded
from srgrad_service.http.callers import CALLER
from srgrad_service.http.memory import Room
from srgrad_service.http.turns import Turns
from srgrad_service.metrics import Metrics
from srgrad_service.operations.context import Prepared
from srgrad_service.settings import Settings
from srgrad_service.wire.errors import Overloaded

Result = TypeVar("Result")

# Going to a thread and back takes up to 0.3 ms, so work must be ten times as long to be worth it.
_TINY_SECONDS, _LIGHT_SECONDS = 0.003, 0.05
_LEAST_THREADS, _LEAST_SHARE = 4, 2
_NO_MEMORY = nullcontext()
# Less than this is not counted: the number of threads bounds it.
_LITTLE_MEMORY = 1 << 20


class Queue:
    """Threads for work of up to so many `seconds`, and the requests that wait for their turns."""

    def __init__(
        self, name: str, threads: int, share: int, seconds: float, depth: int, metrics: Metrics
    ) -> None:
        self.seconds, self._turns = seconds, Turns(threads, share, depth)
        self._threads = ThreadPoolExecutor(2 * threads, f"srgrad-{name}")
        self._queued = metrics.queued.labels(name)
        self._running = metrics.running.labels(name)

    async def run(
        self,
        work: Callable[[], Result],
        patience: float | None = None,
        memory: AbstractAsyncContextManager[None] = _NO_MEMORY,
    ) -> Result:
        """It may wait `patience` seconds for its turn, and then takes its `memory`.

        A thread that finishes starts the next work itself, since a busy event loop is slow to come round.
        """
        caller, admitted, started = CALLER.get(), Future[None](), Future[Future[Result]]()

        def in_turn() -> Result:
            admitted.result()
            with self._running.track_inprogress():
                return work()

        def start() -> None:
            outcome = self._threads.submit(in_turn)
            outcome.add_done_callback(lambda _: self._turns.give_back(caller))
            started.set_result(outcome)

        if memory is _NO_MEMORY:
            admitted.set_result(None)
        self._turns.ask(caller, start)
        try:
            if not started.done():
                await self._wait(started, patience)
            async with memory:
                if not admitted.done():
                    admitted.set_result(None)
                return await asyncio.wrap_future(started.result())
        finally:
            self._turns.withdraw(caller, start)
            admitted.cancel()

    async def _wait(self, started: Future[Any], patience: float | None) -> None:
        try:
            with self._queued.track_inprogress():
                async with asyncio.timeout(patience):
                    await asyncio.shield(asyncio.wrap_future(started))
        except TimeoutError:
            raise DeadlineExceeded("the timeout passed while the request waited for its turn") from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _needs_admission(stage: Prepared) -> bool:
    return stage.remote or stage.memory >= _LITTLE_MEMORY


def _advance(stage: Any, allowed: float) -> Any:
    """Run stages while this thread may; gives the reply, or a stage that must be placed anew."""
    while isinstance(stage, Prepared) and stage.seconds <= allowed and not _needs_admission(stage):
        stage = stage.run()
    return stage


def run_if_tiny(first: Prepared) -> Any:
    """Run on the event loop the stages that are short enough for it."""
    return _advance(first, _TINY_SECONDS)


class _Watch:
    """Cancels the current task if its client leaves. It begins late, since most work is over by then."""

    def __init__(self, receive: Receive) -> None:
        self.left = False
        self._task, self._receive = asyncio.current_task(), receive
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_LIGHT_SECONDS, self._begin)

    def _begin(self) -> None:
        self._pending = asyncio.create_task(self._wait())

    async def _wait(self) -> None:
        await self._receive()
        self.left = True
        assert self._task is not None
        self._task.cancel()

    def end(self) -> None:
        self._pending.cancel()


class Queues:
    """A worker's queues, and its memory for bodies that are `arriving` or `decoded`, and for work.

    Each stage has a room of its own, so that those who wait cannot fill the one that they wait for.
    """

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        threads, depth = max(_LEAST_THREADS, settings.threads // settings.workers), settings.max_queue
        self.light = Queue("light", threads, threads, _LIGHT_SECONDS, depth, metrics)
        # More of one party's heavy requests at once would finish no sooner, and would crowd the others out.
        share = max(_LEAST_SHARE, settings.threads // settings.workers)
        self.heavy = Queue("heavy", threads, share, math.inf, depth, metrics)
        self._remote = Queue("cluster", 2 * threads, 2 * threads, math.inf, depth, metrics)
        eighth, held = settings.request_memory_bytes // 8, metrics.memory.labels
        self.arriving = Room(max(eighth, settings.max_body_bytes), depth, held("arriving"))
        self.decoded = Room(3 * eighth, depth, held("decoded"))
        self._work = Room(settings.work_bytes, depth, held("work"))

    async def placed(self, stage: Prepared, patience: float) -> Any:
        """Run a stage in its queue, and those after it that may run there too."""
        queue = (
            self._remote if stage.remote else self.light if stage.seconds <= _LIGHT_SECONDS else self.heavy
        )

        def work() -> Any:
            return _advance(stage.run(), queue.seconds)

        if stage.memory < _LITTLE_MEMORY:
            return await queue.run(work, patience)
        started = monotonic()
        if queue is self.light:
            # Its threads must not be held while it waits.
            async with self._work.holding(stage.memory, patience):
                return await queue.run(work, patience - (monotonic() - started))

        @asynccontextmanager
        async def memory() -> AsyncIterator[None]:
            async with self._work.holding(stage.memory, patience - (monotonic() - started)):
                yield

        # One that held memory while it waited for its turn would keep that from other parties.
        return await queue.run(work, patience, memory())

    async def run(self, first: Prepared, deadline: Deadline, receive: Receive) -> bytes:
        """Run each stage of a request once, where its estimate places it. It stops if the client leaves."""
        stage = run_if_tiny(first)
        if isinstance(stage, bytes):
            return stage
        watch = _Watch(receive)
        try:
            while not isinstance(stage, bytes):
                stage = await self.placed(stage, deadline.remaining)
            return stage
        except asyncio.CancelledError:
            raise (
                ClientDisconnect if watch.left else Overloaded("the server is shutting down; try again")
            ) from None
        finally:
            deadline.cancel()
            watch.end()

    def close(self) -> None:
        self.light.close()
        self.heavy.close()
        self._remote.close()
