"""One process's whole service, put together from its settings, with the thread that keeps it in order."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from srgrad_engine.backends.cost import reading_seconds
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import Refusal
from srgrad_service.datasets.backends import Backends
from srgrad_service.datasets.catalog import Catalog
from srgrad_service.hardware.cores import borrow_cores
from srgrad_service.jobs.pools import LocalPool
from srgrad_service.jobs.runner import JobRunner
from srgrad_service.jobs.store import JobStore
from srgrad_service.metrics import Metrics
from srgrad_service.models.parser import NeedsPlacing, Parser
from srgrad_service.models.trees import TreeStore
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.evaluate import evaluate, evaluate_noting, prepared_evaluations
from srgrad_service.operations.items import named_trees, unchecked_items
from srgrad_service.operations.repeats import Repeats, plain
from srgrad_service.settings import Settings, usable_cores
from srgrad_service.stores.opening import open_store
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.decoding import encode
from srgrad_service.wire.errors import ColumnsMissing, StoreUnavailable

_TICK = 0.2
_SWEEP_SECONDS = 60
_SECONDS_TO_REPEAT = 1.0
# Jobs count a worker as busy for so long after a request.
_BUSY_SECONDS = 0.02
_log = logging.getLogger(__name__)


class _InHand(NamedTuple):
    """What a request names and this process holds already: its dataset, and the `trees` of these `ids`."""

    dataset: tuple[DatasetRecord, Table] | None
    ids: list[str]
    trees: list[Tree | Refusal]


_NOTHING = _InHand(None, [], [])


class Service:
    """All that one worker process holds. Workers share cores by a `run_dir`.

    `outage` says why the store cannot be used, while it cannot.
    """

    def __init__(self, settings: Settings, run_dir: Path | None = None) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.outage: str | None = None
        self._calls: set[int] = set()
        self._last_call = -math.inf
        self._closing = ExitStack()
        self.store = open_store(settings)
        self._closing.callback(self.store.close)
        cluster = None
        if settings.dask_scheduler:
            from srgrad_service.cluster.dispatch import Cluster

            cluster = Cluster(settings)
            self._closing.callback(cluster.close)
        cores = max(usable_cores(), settings.threads)
        threads = (
            ThreadPool(settings.threads, partial(borrow_cores, run_dir, cores))
            if run_dir
            else ThreadPool(settings.threads)
        )
        self.parser = Parser(settings)
        gpu = None
        if settings.gpu:
            from srgrad_service.hardware.gpu import WorkerGpu

            gpu = WorkerGpu(settings.gpu, settings.gpu_cache_bytes, run_dir)
        self.backends = Backends(settings, threads, cluster.run_shards if cluster else None, gpu)
        self._closing.callback(self.backends.runtime.close)
        self.catalog = Catalog(self.store, self.backends.columns, self.backends.labels, settings)
        self.trees = TreeStore(self.store, self.parser.limits, settings)
        self._repeats = Repeats(min(_SECONDS_TO_REPEAT, settings.tree_ttl / 100))
        self.jobs = JobStore(self.store, settings)
        local = LocalPool(
            lambda chunk, cancellation: chunk.run(settings, self.parser, self.backends, cancellation),
            lambda: bool(self._calls) or time.monotonic() - self._last_call < _BUSY_SECONDS,
        )
        self._closing.callback(local.close)
        self._closing.callback(
            JobRunner(self.jobs, self.store, self.catalog, local, cluster, bool(gpu), self.metrics).close
        )
        self._stopping = threading.Event()
        self._check_store()
        keeper = threading.Thread(target=self._keep, name="srgrad-keeper", daemon=True)
        keeper.start()
        self._closing.callback(keeper.join)

    def close(self) -> None:
        self._stopping.set()
        self._closing.close()

    def accept(
        self,
        dataset: str,
        operation: Callable[[Context, Any], Prepared],
        request: object,
        size: int,
        deadline: Deadline,
        write: Callable[[Any], object] = encode,
    ) -> Prepared:
        """The first of a request's two stages, which prepares the second. `size` is that of its body.

        An evaluation that repeats a recent one at other thetas has only the second.
        """
        held, items = self.catalog.in_hand(dataset), unchecked_items(request)
        if held and operation is evaluate and (asked := plain(dataset, request, size)):
            if work := self._repeats.work_for(asked):
                again = partial(prepared_evaluations, work)
                return self.prepare(dataset, again, request, deadline, write, _InHand(held, [], []))
            operation = partial(evaluate_noting, note=partial(self._repeats.note, asked.key))
        ids = named_trees(items)
        trees = self.trees.in_hand(dataset, ids)
        # Labels may have to be read from their file.
        waits = not held or trees is None or bool(vars(request).get("labels"))
        seconds = reading_seconds(len(items), size) + A_WAIT * waits
        found = _InHand(held, ids if trees else [], trees or [])
        return Prepared(seconds, partial(self.prepare, dataset, operation, request, deadline, write, found))

    def prepare(
        self,
        dataset: str,
        operation: Callable[[Context, Any], Prepared],
        request: object,
        deadline: Deadline,
        write: Callable[[Any], object] = encode,
        held: _InHand = _NOTHING,
        placed: bool = False,
    ) -> Prepared:
        """Gives the second stage, which computes the reply and writes it.

        Only parsing tells that a text is a program. Then it gives this stage again, with their cost.
        """
        record, table = held.dataset or (self.catalog.fetch(dataset), None)

        def find_trees(ids: Sequence[str]) -> list[Tree | Refusal]:
            return held.trees if ids == held.ids else self.trees.find(record, ids)

        context = Context(
            self.settings, self.parser, self.backends, find_trees, record, table, deadline, placed
        )
        try:
            prepared = operation(context, request)
        except NeedsPlacing as programs:
            again = partial(self.prepare, dataset, operation, request, deadline, write, held, placed=True)
            return Prepared(programs.seconds, again, remote=context.remote)
        return prepared._replace(run=partial(self._answer, context, prepared.run, write))

    def _answer(self, context: Context, run: Callable[[], object], write: Callable[[Any], object]) -> object:
        self._calls.add(id(context))
        try:
            reply = run()
        except ColumnsMissing:
            # If the dataset has been deleted meanwhile, this says so instead.
            self.catalog.read(context.dataset.id)
            raise
        finally:
            self._calls.discard(id(context))
            self._last_call = time.monotonic()
        self.metrics.rows.inc(context.rows_evaluated)
        return write(reply)

    def _check_store(self) -> None:
        try:
            self.store.ping()
            self.store.require_room()
            if self.outage:
                _log.info("the store is back")
            self.outage = None
        except StoreUnavailable as error:
            if not self.outage:
                _log.warning("the store is unavailable", extra={"cause": str(error)})
            self.outage = str(error)

    def _keep(self) -> None:
        runtime, swept = self.backends.runtime, -math.inf
        caches: dict[str, Any] = {
            "expressions": self.parser.texts,
            "trees": self.trees.held,
            "repeats": self._repeats.recent,
            "programs": runtime.programs.programs,
            "statics": runtime.statics.columns,
            "pools": runtime.pools.pools,
            "fused": runtime.fusion.loops,
            "columns": self.backends.columns.mappings,
        }
        while not self._stopping.wait(_TICK):
            try:
                self.metrics.read_caches(caches)
                self._check_store()
                self.backends.columns.sweep()
                self.catalog.forget_deleted()
                self.trees.renew(_TICK)
                if time.monotonic() - swept > _SWEEP_SECONDS:
                    swept = time.monotonic()
                    self.store.sweep()
                    self.jobs.sweep()
                    self.catalog.report_orphans()
            except StoreUnavailable as error:
                _log.debug("housekeeping is waiting", extra={"cause": str(error)})
            except Exception:
                _log.exception("housekeeping failed")
