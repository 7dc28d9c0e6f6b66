"""Opening a dataset as one of the engine's back ends."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Budgets, Runtime
from srgrad_engine.backends.sharded import Answer, ShardedBackend
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_service.datasets.labels import LabelStore
from srgrad_service.settings import Settings
from srgrad_service.stores.columns import Columns
from srgrad_service.stores.records import DatasetRecord

if TYPE_CHECKING:
    from srgrad_service.hardware.gpu import WorkerGpu


class ShardRunner(Protocol):
    """A way to run work on some of a dataset's shards, each given by its number."""

    def __call__(
        self,
        shards: Sequence[DatasetRecord],
        works: Sequence[tuple[int, Callable[[Backend], Answer]]],
        deadline: Deadline,
    ) -> Iterator[Answer]:
        """Run each work on its shard, and yield the answers in the order of the works."""


class Backends:
    """A process's mapped columns and compiled programs, from which each request gets its back end.

    Without a runner of its own, shards are streamed through this process one at a time.
    """

    def __init__(
        self,
        settings: Settings,
        threads: ThreadPool,
        runner: ShardRunner | None = None,
        gpu: "WorkerGpu | None" = None,
    ) -> None:
        self.gpu = gpu
        budgets = Budgets(
            settings.program_cache_bytes, settings.static_cache_bytes, settings.fused_cache_bytes
        )
        self.runtime = Runtime(budgets, threads)
        self.columns = Columns(settings.data_dir, settings.columns_url, settings.column_cache_bytes)
        self.labels = LabelStore(self.columns)
        self._runner = runner

    def open(self, dataset: DatasetRecord, deadline: Deadline, declined: set[bytes] | None = None) -> Backend:
        """Open a dataset's back end: on the GPU, shards and all, if given a set for the trees `declined`."""
        if not dataset.shards:
            backend = self.on_table(self.columns.open(dataset), deadline)
            return backend if declined is None or not self.gpu else self.gpu.backend(backend, declined)
        runner = self._runner if self._runner and declined is None else partial(self._stream, declined)
        here = not self._runner and declined is None and self.columns.holds_at_once(dataset.shards)
        return ShardedBackend(
            dataset.id,
            dataset.columns,
            [shard.rows for shard in dataset.shards],
            lambda works, deadline: runner(dataset.shards, works, deadline),
            deadline,
            self.on_table,
            partial(self.labels.recoding, dataset),
            (lambda shard: self.on_table(self.columns.open(dataset.shards[shard]), deadline))
            if here
            else None,
        )

    def on_table(self, table: Table, deadline: Deadline) -> CpuBackend:
        return CpuBackend(self.runtime, table, deadline)

    def _stream(
        self,
        declined: set[bytes] | None,
        shards: Sequence[DatasetRecord],
        works: Sequence[tuple[int, Callable[[Backend], Answer]]],
        deadline: Deadline,
    ) -> Iterator[Answer]:
        for shard, work in works:
            yield work(self.open(shards[shard], deadline, declined))
