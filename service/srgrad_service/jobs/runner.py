"""The thread in each web worker that takes chunks of unfinished jobs and stores their results.

A lease keeps two workers off one chunk. It is renewed while the chunk runs, so the chunks of a worker
that has died are free again within seconds.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeviceUnavailable, Refusal
from srgrad_service.datasets.catalog import Catalog
from srgrad_service.jobs.chunks import Chunk
from srgrad_service.jobs.pools import LONG_CHUNK_SECONDS, MOST_LONG_CHUNKS, ChunkPool
from srgrad_service.jobs.store import JobRecord, JobStore
from srgrad_service.metrics import Metrics
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import (
    DatasetNotFound,
    Overloaded,
    StoreFull,
    Unavailable,
    WorkerLost,
    describe,
)
from srgrad_service.wire.replies import Error

_LEASE = 5.0
_TICK = 0.2
# A chunk that meets an outage is tried once for each lease, for about this long, before its job fails.
_PATIENCE = 120
# A job waits so long for room in a store that is full.
_PATIENCE_WHEN_FULL = 5
_log = logging.getLogger(__name__)


@dataclass
class _RunningChunk:
    """A chunk that this process has leased and started."""

    job: JobRecord
    chunk: int
    pool: ChunkPool
    future: Future[bytes]
    cancellation: Deadline
    attempt: str
    started: float
    leased: float

    def abandon(self) -> None:
        self.cancellation.cancel()
        self.future.cancel()


def _lease(job: JobRecord, chunk: int) -> str:
    return f"lease:{job.id}:{chunk}"


class JobRunner:
    """Advances the unfinished jobs, in turns, on a thread of its own.

    Chunks on a dataset of shards stay `local` even with a `cluster`, which then takes the shards. Those for
    a GPU stay local too, and are left to other workers unless this one `has_gpu`.
    """

    def __init__(
        self,
        jobs: JobStore,
        store: Store,
        catalog: Catalog,
        local: ChunkPool,
        cluster: ChunkPool | None,
        has_gpu: bool,
        metrics: Metrics,
    ) -> None:
        self._jobs, self._store, self._catalog = jobs, store, catalog
        self._local, self._cluster = local, cluster
        self._has_gpu, self._metrics = has_gpu, metrics
        # By job: when it last had a chunk started here, and since when it has met a full store.
        self._served: dict[str, float] = {}
        self._full_since: dict[str, float] = {}
        self._running: list[_RunningChunk] = []
        self._untried: dict[str, Iterator[int]] = {}
        self._outages: Counter[tuple[str, int]] = Counter()
        self._wake, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="srgrad-jobs", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()
        for running in self._running:
            running.abandon()
            with suppress(Unavailable):
                self._jobs.put_back(running.job, running.attempt)
                self._store.claim(_lease(running.job, running.chunk), 0, renewing=True)

    def _work(self) -> None:
        while not self._stopping:
            self._wake.clear()
            try:
                self._step()
            except Unavailable as outage:
                _log.debug("jobs are waiting", extra={"cause": str(outage)})
            except Exception:
                _log.exception("jobs could not be advanced")
            self._wake.wait(_TICK)

    def _step(self) -> None:
        unfinished = self._jobs.unfinished()
        jobs = [job for job in unfinished if self._has_gpu or not job.gpu]
        wanted = {job.id for job in jobs}
        for running in list(self._running):
            if running.job.id not in wanted:
                running.abandon()
                self._running.remove(running)
                continue
            with self._ending_if_hopeless(running.job):
                if running.future.done():
                    self._collect(running)
                    self._running.remove(running)
                elif time.monotonic() - running.leased > _LEASE / 4:
                    self._store.claim(_lease(running.job, running.chunk), _LEASE, renewing=True)
                    running.leased = time.monotonic()
        for by_job in (self._untried, self._served, self._full_since):
            for ended in by_job.keys() - wanted:
                del by_job[ended]
        if not jobs:
            self._outages.clear()
        # Keys take turns, and so do the jobs of each.
        latest = {job.owner: self._last_served(job) for job in sorted(jobs, key=self._last_served)}
        for job in sorted(jobs, key=lambda job: (latest[job.owner], self._last_served(job))):
            with self._ending_if_hopeless(job):
                self._launch(job)
        self._metrics.jobs.set(len(unfinished))
        self._metrics.chunks.set(len(self._running))

    def _last_served(self, job: JobRecord) -> float:
        return self._served.get(job.id, 0)

    @contextmanager
    def _ending_if_hopeless(self, job: JobRecord) -> Iterator[None]:
        """Fail the job if the block finds its dataset or worker gone, or the store full for too long."""
        try:
            yield
        except (DatasetNotFound, WorkerLost) as cause:
            self._jobs.end(job.id, "failed", describe(cause))
        except StoreFull as full:
            if time.monotonic() - self._full_since.setdefault(job.id, time.monotonic()) > _PATIENCE_WHEN_FULL:
                self._jobs.end(job.id, "failed", describe(full))

    def _room(self, pool: ChunkPool, job: JobRecord) -> int:
        """How many more chunks a job may start. One with none running does not wait for others' long ones."""
        running, capacity = [each for each in self._running if each.pool is pool], pool.capacity()
        brief = [each for each in running if time.monotonic() - each.started < LONG_CHUNK_SECONDS]
        has_none = all(each.job.id != job.id for each in running)
        beyond = has_none and len(brief) < capacity and len(running) < capacity + MOST_LONG_CHUNKS
        return max(capacity - len(running), beyond)

    def _collect(self, running: _RunningChunk) -> None:
        """Store a finished chunk's results, or put it back after an outage, or else fail its job."""
        job = running.job
        error = Overloaded("the chunk was lost") if running.future.cancelled() else running.future.exception()
        if error is None:
            self._jobs.record(job, running.chunk, running.future.result())
            self._metrics.job_items.inc(len(job.items_of(running.chunk)))
            self._metrics.worked(job.owner, time.monotonic() - running.started)
            self._full_since.pop(job.id, None)
        elif (
            isinstance(error, Unavailable | DeviceUnavailable)
            and self._outages[job.id, running.chunk] < _PATIENCE / _LEASE
        ):
            self._jobs.put_back(job, running.attempt)
            self._outages[job.id, running.chunk] += 1
        elif isinstance(error, Refusal):
            self._jobs.end(job.id, "failed", describe(error))
        else:
            _log.error("a chunk failed", exc_info=error, extra={"job": job.id})
            self._jobs.end(
                job.id, "failed", Error(code="internal", detail=f"a chunk failed: {type(error).__name__}")
            )

    def _launch(self, job: JobRecord) -> None:
        """Lease and start as many of a job's chunks as there is room for, and end the job if all are done."""
        dataset = self._catalog.fetch(job.dataset)
        pool = self._cluster if self._cluster and not dataset.shards and not job.gpu else self._local
        if job.id not in self._untried:
            self._untried[job.id] = iter(sorted(set(range(job.chunks)) - self._jobs.finished(job)))
        room = self._room(pool, job)
        while room > 0:
            chunk = next(self._untried[job.id], None)
            if chunk is None:
                del self._untried[job.id]
                if len(self._jobs.finished(job)) == job.chunks:
                    self._jobs.end(job.id, "done")
                return
            # After an outage of the store, the lease of a chunk that still runs here has lapsed.
            here = any((each.job.id, each.chunk) == (job.id, chunk) for each in self._running)
            if not here and self._store.claim(_lease(job, chunk), _LEASE):
                room -= self._start(job, chunk, dataset, pool)

    def _start(self, job: JobRecord, chunk: int, dataset: DatasetRecord, pool: ChunkPool) -> bool:
        begun = self._jobs.begin(job, chunk)
        if not begun:
            return False
        cancellation = Deadline()
        try:
            future = pool.submit(
                Chunk(dataset, job.kind, begun.options, begun.content, begun.trees), cancellation
            )
        except Unavailable:
            self._jobs.put_back(job, begun.attempt)
            raise
        now = self._served[job.id] = time.monotonic()
        self._running.append(_RunningChunk(job, chunk, pool, future, cancellation, begun.attempt, now, now))
        future.add_done_callback(lambda _: self._wake.set())
        return True
