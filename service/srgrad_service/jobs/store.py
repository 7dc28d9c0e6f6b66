"""The state of every job, all of it in the store, so that any process can carry a job on.

A chunk's results and a job's end are each written by the first process to get there and never changed.
So a chunk may be run twice, but no item is reported twice.
"""

import json
import logging
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

import orjson

from srgrad_engine.errors import TooLarge
from srgrad_service.access.keys import MAIN
from srgrad_service.settings import Settings
from srgrad_service.stores.records import Id, Record, is_id
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import JobNotFound, Overloaded, StoreUnavailable, WorkerLost
from srgrad_service.wire.replies import Error, JobPage, JobReply

_JOBS, _QUEUE, _STARTED, _ENDS = "jobs", "job-queue", "job-started", "job-ends"
_OPTIONS = "options"
# A job that is neither queued nor ended by now was being written by a process that died.
_WRITING_SECONDS = 600
# A chunk is begun so many times by processes that then die, before its job fails.
_TRIES = 3
_log = logging.getLogger(__name__)


class JobRecord(Record):
    """A job as it is stored. Its format also covers the job's stored options, chunks and results.

    In format 1 each chunk holds the trees that it names. From format 2 on it holds their ids, and the job has
    each tree once. Before format 4 some options had other defaults: see `_with_earlier_defaults`.
    """

    format: Literal[1, 2, 4] = 1  # type: ignore[assignment]
    id: Id
    dataset: Id
    kind: Literal["fit", "evaluate"]
    total: int
    chunk_size: int
    created: float
    gpu: bool = False
    owner: str = MAIN

    @property
    def chunks(self) -> int:
        return -(-self.total // self.chunk_size)

    def items_of(self, chunk: int) -> range:
        return range(self.total)[chunk * self.chunk_size : (chunk + 1) * self.chunk_size]


class JobEnd(Record):
    """How and when a job ended."""

    state: Literal["done", "failed", "cancelled"]
    at: float
    error: Error | None = None


class Begun(NamedTuple):
    """What a chunk needs. `attempt` is the mark that stays in the store if its process dies."""

    options: bytes
    content: bytes
    trees: dict[str, bytes | None]
    attempt: str


def _with_earlier_defaults(stored: bytes, job: JobRecord) -> bytes:
    """The options of a job of format 1 or 2, with what they meant then written out."""
    options = {"loss": "mse"} | json.loads(stored)
    if options["loss"] == "log10" or (
        type(options["loss"]) is dict and options["loss"].get("name") == "log10"
    ):
        options["loss"] = {"name": "log10", "floor": 1e-5}
    if job.kind == "fit" and options.get("search", "auto") == "auto":
        options["search"] = "local"
    return json.dumps(options).encode()


def _items(job: str) -> str:
    return f"job-items:{job}"


def _results(job: str) -> str:
    return f"job-results:{job}"


def _queued(job: JobRecord) -> JobReply:
    return JobReply(
        id=job.id,
        kind=job.kind,
        dataset=job.dataset,
        created=job.created,
        state="queued",
        done=0,
        total=job.total,
    )


class JobStore:
    """The jobs, their chunks and their results, as tables of the store."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def create(
        self,
        owner: str,
        dataset: str,
        kind: Literal["fit", "evaluate"],
        total: int,
        size: int,
        options: bytes,
        chunks: Iterable[bytes],
        trees: Mapping[str, bytes],
        gpu: bool,
    ) -> JobReply:
        if sum(job.owner == owner for job in self.unfinished()) >= self._settings.max_jobs:
            raise Overloaded(f"{self._settings.max_jobs:,} jobs are unfinished; wait for one, or cancel one")
        job = JobRecord(
            format=4,
            id=secrets.token_hex(16),
            dataset=dataset,
            kind=kind,
            total=total,
            chunk_size=size,
            created=time.time(),
            gpu=gpu,
            owner=owner,
        )
        self._store.add(_JOBS, job.id, job.encode())
        try:
            self._store.add(_items(job.id), _OPTIONS, options)
            for id, stored in trees.items():
                self._store.add(_items(job.id), f"tree:{id}", stored)
            for number, chunk in enumerate(chunks):
                self._store.add(_items(job.id), str(number), chunk)
            self._store.add(_QUEUE, job.id, b"")
        except BaseException:
            with suppress(StoreUnavailable):
                self._erase(job.id)
            raise
        _log.info(
            "a job was accepted", extra={"job": job.id, "dataset": dataset, "kind": kind, "items": total}
        )
        return _queued(job)

    def _read(self, job: str) -> tuple[JobRecord, JobEnd | None]:
        [stored] = self._store.get(_JOBS, [job]) if is_id(job) else [None]
        if stored is not None:
            [ended] = self._store.get(_ENDS, [job])
            end = JobEnd.decode(ended) if ended else None
            if not self._expired(end):
                return JobRecord.decode(stored), end
        raise JobNotFound.of(job)

    def owner_of(self, job: str) -> str:
        return self._read(job)[0].owner

    def status(self, job: str) -> JobReply:
        return self._status(*self._read(job))

    def kept(self) -> list[tuple[JobRecord, JobEnd | None]]:
        """List the jobs that have not expired, newest first."""
        ids = self._store.keys(_JOBS)
        stored = zip(self._store.get(_JOBS, ids), self._store.get(_ENDS, ids), strict=True)
        jobs = [(JobRecord.decode(job), JobEnd.decode(end) if end else None) for job, end in stored if job]
        return sorted(
            (pair for pair in jobs if not self._expired(pair[1])), key=lambda pair: -pair[0].created
        )

    def page(self, owner: str, offset: int, limit: int) -> JobPage:
        jobs = [(job, end) for job, end in self.kept() if owner in (MAIN, job.owner)]
        return JobPage(jobs=[self._status(*pair) for pair in jobs[offset : offset + limit]], total=len(jobs))

    def _expired(self, end: JobEnd | None) -> bool:
        return end is not None and time.time() > end.at + self._settings.job_ttl

    def _status(self, record: JobRecord, end: JobEnd | None) -> JobReply:
        reply = _queued(record)
        reply["done"] = sum(len(record.items_of(chunk)) for chunk in self.finished(record))
        if end:
            reply["state"] = end.state
            if end.error:
                reply["error"] = end.error
        elif self._store.has(_STARTED, record.id):
            reply["state"] = "running"
        return reply

    def results(self, job: str, offset: int, limit: int) -> bytes:
        """Write a page of results as a reply's body: in the items' order, up to the first unfinished."""
        record, _ = self._read(job)
        size, most = record.chunk_size, self._settings.max_reply_bytes
        results: list[bytes] = []
        read = 0
        for chunk in range(offset // size, min(-(-(offset + limit) // size), record.chunks)):
            if read > most:
                raise TooLarge(f"a reply may have {most:,} bytes, and this page has more; lower `limit`")
            [stored] = self._store.get(_results(job), [str(chunk)])
            if stored is None:
                break
            wanted = orjson.loads(stored)[max(offset - chunk * size, 0) : offset + limit - chunk * size]
            results += [orjson.dumps(wanted)[1:-1]] * bool(wanted)
            read += len(stored)
        return b'{"results":[%s]}' % b",".join(results)

    def cancel(self, job: str, purge: bool) -> JobReply:
        record, end = self._read(job)
        if not purge:
            self.end(record.id, "cancelled")
            return self.status(job)
        # It writes nothing, so it works on a store that is full.
        reply = self._status(record, end or JobEnd(state="cancelled", at=time.time()))
        self._erase(record.id)
        _log.info("a job was purged", extra={"job": record.id})
        return reply

    def end(
        self, job: str, state: Literal["done", "failed", "cancelled"], error: Error | None = None
    ) -> None:
        if self._store.add(
            _ENDS, job, JobEnd(state=state, at=time.time(), error=error).encode(), urgent=True
        ):
            _log.info(
                "a job has ended", extra={"job": job, "state": state, "cause": error and error["detail"]}
            )
        self._store.remove(_QUEUE, job)
        self._store.drop(_items(job))
        self._forget_if_purged(job)

    def _forget_if_purged(self, job: str) -> None:
        """Erase what a write has left of a job that was purged too early to remove it."""
        if not self._store.has(_JOBS, job):
            self._erase(job)

    def unfinished(self) -> list[JobRecord]:
        """List the jobs that have not ended, oldest first."""
        ids = self._store.keys(_QUEUE)
        stored = zip(self._store.get(_JOBS, ids), self._store.get(_ENDS, ids), strict=True)
        return sorted(
            (JobRecord.decode(job) for job, end in stored if job and not end), key=lambda job: job.created
        )

    def finished(self, job: JobRecord) -> set[int]:
        return set(map(int, self._store.keys(_results(job.id))))

    def begin(self, job: JobRecord, chunk: int) -> Begun | None:
        """Mark an attempt at a chunk, and load what it needs. None if it is finished or the job has ended."""
        options, content = self._store.get(_items(job.id), [_OPTIONS, str(chunk)])
        if options is None or content is None or self._store.has(_results(job.id), str(chunk)):
            return None
        ids = json.loads(content)["trees"] if job.format > 1 else []
        trees = dict(zip(ids, self._store.get(_items(job.id), [f"tree:{id}" for id in ids]), strict=True))
        attempts = (f"attempt:{chunk}:{number}" for number in range(_TRIES))
        attempt = next((key for key in attempts if self._store.add(_items(job.id), key, b"")), None)
        if attempt is None:
            items = job.items_of(chunk)
            raise WorkerLost(f"the items from {items[0]:,} to {items[-1]:,}")
        if self._store.add(_STARTED, job.id, b""):
            self._forget_if_purged(job.id)
        return Begun(
            options if job.format >= 4 else _with_earlier_defaults(options, job), content, trees, attempt
        )

    def put_back(self, job: JobRecord, attempt: str) -> None:
        """Withdraw the attempt at an unfinished chunk whose process lives, so that it does not count."""
        self._store.remove(_items(job.id), attempt)

    def record(self, job: JobRecord, chunk: int, results: bytes) -> None:
        self._store.add(_results(job.id), str(chunk), results)
        self._forget_if_purged(job.id)

    def sweep(self) -> None:
        """Erase the jobs that have expired, and those whose writer died before it queued them."""
        ids = self._store.keys(_JOBS)
        queued = set(self._store.keys(_QUEUE))
        now = time.time()
        for job, stored, end in zip(
            ids, self._store.get(_JOBS, ids), self._store.get(_ENDS, ids), strict=True
        ):
            if end:
                over = self._expired(JobEnd.decode(end))
            else:
                over = job not in queued and bool(
                    stored and now > JobRecord.decode(stored).created + _WRITING_SECONDS
                )
            if over:
                self._erase(job)

    def _erase(self, job: str) -> None:
        self._store.remove(_QUEUE, job)
        # The tables go before the record, so that a crash leaves a record to sweep, and again after it, for a
        # write that still found the record.
        for table in (_items(job), _results(job)):
            self._store.drop(table)
        for table in (_STARTED, _JOBS, _ENDS):
            self._store.remove(table, job)
        self._store.drop(_results(job))
