"""The service's side of Dask: where chunks and shards are sent, and what happens when a worker is lost."""

import asyncio
import logging
import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any

import distributed

from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.sharded import Answer
from srgrad_engine.deadline import Deadline
from srgrad_service.cluster import entry, worker
from srgrad_service.cluster.scheduler import keep_no_sent_messages
from srgrad_service.jobs.chunks import Chunk
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.errors import Overloaded, WorkerLost

_PATIENCE = 3
# How stale the list of workers may be, and so how long a task waits for one that has died.
_POLL = 0.25
_log = logging.getLogger(__name__)


def _no_answer(error: Exception) -> Overloaded:
    return Overloaded(f"the Dask cluster does not answer: {type(error).__name__}")


async def _result(task: Any) -> Any:
    """Await a task, and return or raise as it did. Any error of Dask's own counts as an outage."""
    try:
        # Dask fetches several tasks' results in one call, so to cancel a fetch would break the others.
        return await asyncio.shield(task)
    except distributed.KilledWorker:
        # Dask has tried it several times already.
        raise WorkerLost from None
    except Exception as error:
        if task.status == "error" and not isinstance(error, OSError):
            raise
        raise _no_answer(error) from error


class Cluster:
    """A connection to a Dask scheduler, which runs chunks of jobs and work on shards."""

    def __init__(self, settings: Settings) -> None:
        keep_no_sent_messages()
        self._address = settings.dask_scheduler
        secrets = {"api_key": None, "redis_url": None, "data_dir": settings.data_dir.absolute()}
        self._settings = settings.model_copy(update=secrets)
        self._client: Any = None
        # The threads of each worker, and when the scheduler last gave them.
        self._threads: dict[str, int] = {}
        self._listed = -math.inf
        self._tried, self._closing = threading.Event(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="srgrad-dask", daemon=True)
        self._watcher.start()

    def _watch(self) -> None:
        """Keep the connection to the scheduler open, and the list of its workers fresh.

        Only this thread waits for the scheduler, so that no request does beyond its deadline.
        """
        while not self._closing.is_set():
            try:
                if self._client is None or self._client.status != "running":
                    self._disconnect()
                    self._client = distributed.Client(self._address, timeout=_PATIENCE, set_as_default=False)
                self._threads = self._client.nthreads(callback_timeout=_PATIENCE)
                self._listed = time.monotonic()
            except Exception as error:
                _log.debug("the Dask scheduler does not answer", extra={"cause": repr(error)})
            self._tried.set()
            self._closing.wait(_POLL)
        self._disconnect()

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(OSError, CancelledError, distributed.client.ClosedClientError):
                client.close(timeout=_PATIENCE)

    def close(self) -> None:
        self._closing.set()
        self._watcher.join(_PATIENCE)

    @property
    def _answers(self) -> bool:
        return time.monotonic() - self._listed < _PATIENCE

    def _workers(self, deadline: Deadline) -> dict[str, int]:
        while not self._tried.wait(_POLL):
            deadline.check()
        if not self._answers:
            raise Overloaded("the Dask scheduler does not answer")
        return self._threads

    def _submit(self, work: Callable[[], object], **placement: object) -> Future[Any]:
        """Send work to Dask, for a future that can safely be polled. Cancelling that drops the task."""
        client, pickled = self._client, pickle.dumps(work)
        if client is None:
            raise Overloaded("the Dask scheduler does not answer")
        try:
            task = client.submit(entry.run, pickled, pure=False, **placement)
            outcome = asyncio.run_coroutine_threadsafe(_result(task), client.loop.asyncio_loop)
        except Exception as error:  # The client may be closing, and then fails in many ways.
            raise _no_answer(error) from error
        outcome.add_done_callback(lambda _: task.release())
        return outcome

    def capacity(self) -> int:
        """How many chunks to have under way: two a thread, so that none idles while a result travels."""
        return 2 * sum(self._threads.values()) if self._answers else 0

    def submit(self, chunk: Chunk, cancellation: Deadline) -> Future[bytes]:
        return self._submit(partial(worker.run_chunk, self._settings, chunk), priority=-1)

    def run_shards(
        self,
        shards: Sequence[DatasetRecord],
        works: Sequence[tuple[int, Callable[[Backend], Answer]]],
        deadline: Deadline,
    ) -> Iterator[Answer]:
        """Run work on shards, as one task for each worker. A lost worker's shards are dealt out again."""
        answers: dict[int, Answer] = {}
        while len(answers) < len(works):
            addresses = sorted(self._workers(deadline))
            if not addresses:
                raise Overloaded("the Dask cluster has no workers")
            shares: dict[str, list[int]] = {}
            for place, (shard, _) in enumerate(works):
                if place not in answers:
                    shares.setdefault(addresses[shard % len(addresses)], []).append(place)
            tasks = {
                address: self._submit(
                    partial(
                        worker.run_shards,
                        self._settings,
                        [(shards[works[at][0]], works[at][1]) for at in places],
                        deadline.remaining,
                    ),
                    workers=[address],
                )
                for address, places in shares.items()
            }
            try:
                for address, task in tasks.items():
                    if (results := self._wait(task, address, deadline)) is not None:
                        answers.update(zip(shares[address], results, strict=True))
            finally:
                for task in tasks.values():
                    task.cancel()
        return (answers[place] for place in range(len(works)))

    def _wait(self, task: Future[list[Answer]], address: str, deadline: Deadline) -> list[Answer] | None:
        """Wait for a task's answers until the deadline. None if its worker has gone."""
        while address in self._workers(deadline):
            deadline.check()
            try:
                with suppress(TimeoutError):
                    return task.result(_POLL)
            except (CancelledError, WorkerLost) as error:
                raise _no_answer(error) from error
        return None
