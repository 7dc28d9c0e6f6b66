"""What runs on a Dask worker. Its columns and compiled trees stay in its process between tasks."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import starmap

import distributed
import psutil

from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.sharded import Answer
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.deadline import Deadline
from srgrad_service.datasets.backends import Backends
from srgrad_service.hardware.kernels import prepare_kernels
from srgrad_service.jobs.chunks import Chunk
from srgrad_service.jobs.pools import LONG_CHUNK_SECONDS
from srgrad_service.models.parser import Parser
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord

_POLL = 0.1
_making = threading.Lock()


@cache
def _made(service: Settings) -> tuple[Settings, Parser, Backends]:
    """Make a worker's settings, parser and back ends. Its environment overrides the service's settings."""
    prepare_kernels()
    local = Settings()
    settings = service.model_copy(update={name: getattr(local, name) for name in local.model_fields_set})
    return settings, Parser(settings), Backends(settings, ThreadPool(1))


def _parts(service: Settings) -> tuple[Settings, Parser, Backends]:
    with _making:
        return _made(service)


def _watched(work: Callable[[], Answer], deadline: Deadline) -> Answer:
    """Run work on another thread, and cancel its deadline if the task is cancelled: Dask cannot stop it."""
    worker, started, seceded = distributed.get_worker(), time.monotonic(), False
    key = worker.get_current_task()
    with ThreadPoolExecutor(1, "srgrad-task") as thread:
        outcome = thread.submit(work)
        while not wait([outcome], _POLL).done:
            if getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled":
                deadline.cancel()
            elif not seceded and time.monotonic() - started > LONG_CHUNK_SECONDS:
                distributed.secede()
                seceded = True
        return outcome.result()


def _unmap_if_crowded(backends: Backends, limit: int | None) -> None:
    """Unmap all columns once past half the memory `limit`, or Dask would pause the worker for good."""
    if limit and psutil.Process().memory_info().rss > limit / 2:
        for dataset in backends.columns.mappings.keys():  # noqa: SIM118
            backends.columns.mappings.discard(dataset)


def run_chunk(settings: Settings, chunk: Chunk) -> bytes:
    parts, cancellation = _parts(settings), Deadline()
    try:
        return _watched(partial(chunk.run, *parts, cancellation), cancellation)
    finally:
        _unmap_if_crowded(parts[-1], distributed.get_worker().memory_manager.memory_limit)


def run_shards(
    settings: Settings, works: Sequence[tuple[DatasetRecord, Callable[[Backend], Answer]]], seconds: float
) -> list[Answer]:
    deadline, limit = Deadline(seconds), distributed.get_worker().memory_manager.memory_limit
    *_, backends = _parts(settings)

    def answer(shard: DatasetRecord, work: Callable[[Backend], Answer]) -> Answer:
        try:
            return work(backends.open(shard, deadline))
        finally:
            _unmap_if_crowded(backends, limit)

    return _watched(lambda: list(starmap(answer, works)), deadline)
