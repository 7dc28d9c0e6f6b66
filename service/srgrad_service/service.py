"""One process's whole service, put together from its settings, with the thread that keeps it in order."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import Refusal
from srgrad_service.access.claims import Claims
from srgrad_service.access.keys import Keys, name_of
from srgrad_service.datasets.backends import Backends
from srgrad_service.datasets.catalog import Catalog
from srgrad_service.hardware.cores import borrow_cores
from srgrad_service.jobs.pools import LocalPool
from srgrad_service.jobs.runner import JobRunner
from srgrad_service.jobs.store import JobStore
from srgrad_service.metrics import Metrics
from srgrad_service.models.parser import NeedsPlacing, Parser
from srgrad_service.models.trees import TreeStore
from srgrad_service.operations.context import A_WAIT, Context, Operation, Prepared
from srgrad_service.settings import Settings, usable_cores
from srgrad_service.stores.opening import open_store
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.decoding import document_of, encode
from srgrad_service.wire.errors import ColumnsMissing, StoreUnavailable
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.large_json import written_in_pieces
from srgrad_service.wire.replies import KeyUse

_TICK = 0.2
_SWEEP_SECONDS = 60
# Jobs count a worker as busy for so long after a request.
_BUSY_SECONDS = 0.02
_MANY_NUMBERS = 1_000_000
_log = logging.getLogger(__name__)


class _InHand(NamedTuple):
    """What a request names and this process holds already: its dataset, and the `trees` of these `ids`."""

    dataset: tuple[DatasetRecord, Table] | None
    ids: list[str]
    trees: list[Tree | Refusal]


class Writer(NamedTuple):
    """How a reply is written."""

    write: Callable[[Any], object]
    in_arrow: bool = False


_NOTHING, JSON = _InHand(None, [], []), Writer(encode)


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
        self.keys, self.claims = Keys(self.store), Claims(self.store)
        self.catalog = Catalog(self.store, self.claims, self.backends.columns, self.backends.labels, settings)
        self.trees = TreeStore(self.store, self.claims, self.parser.limits, settings)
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
        owner: str,
        dataset: str,
        operation: Operation,
        request: object,
        items: ItemColumns,
        deadline: Deadline,
        writer: Writer = JSON,
    ) -> Prepared:
        """The stage that prepares a request's work. It waits for nothing if all that it names is in hand."""
        held, ids = self.catalog.in_hand(dataset), items.named_trees
        trees = self.trees.in_hand(owner, dataset, ids)
        # Labels may have to be read from their file.
        waits = not held or trees is None or bool(vars(request).get("labels") or items.rows)
        found = _InHand(held, ids if trees else [], trees or [])
        prepare = partial(
            self.prepare,
            owner,
            dataset,
            lambda context, asked: operation(context, asked, items),
            request,
            deadline,
            writer,
            found,
        )
        return Prepared(A_WAIT * waits, prepare)

    def prepare(
        self,
        owner: str,
        dataset: str,
        operation: Callable[[Context, Any], Prepared],
        request: object,
        deadline: Deadline,
        writer: Writer = JSON,
        held: _InHand = _NOTHING,
        placed: bool = False,
    ) -> Prepared:
        """Check a request, and give the stage that computes the reply and writes it.

        Only parsing tells that a text is a program, or that its theta is long. Then it gives this stage
        again, with that cost.
        """
        record, table = held.dataset or (self.catalog.fetch(dataset), None)

        def find_trees(ids: Sequence[str]) -> list[Tree | Refusal]:
            return held.trees if ids is held.ids or ids == held.ids else self.trees.find(owner, record, ids)

        context = Context(
            self.settings,
            self.parser,
            self.backends,
            find_trees,
            record,
            table,
            deadline,
            placed,
            writer.in_arrow,
            owner,
        )
        try:
            prepared = operation(context, request)
        except NeedsPlacing as programs:
            again = partial(
                self.prepare, owner, dataset, operation, request, deadline, writer, held, placed=True
            )
            return Prepared(programs.seconds, again, remote=context.remote)
        return prepared._replace(run=partial(self._answer, context, prepared.run, writer.write))

    def _answer(self, context: Context, run: Callable[[], object], write: Callable[[Any], object]) -> object:
        self._calls.add(id(context))
        started = time.monotonic()
        try:
            reply = run()
        except ColumnsMissing:
            # If the dataset has been deleted meanwhile, this says so instead.
            self.catalog.read(context.dataset.id)
            raise
        finally:
            self._calls.discard(id(context))
            self._last_call = time.monotonic()
            self.metrics.worked(context.owner, self._last_call - started)
        self.metrics.rows.inc(context.rows_evaluated)
        if write is not encode or context.numbers < _MANY_NUMBERS:
            return write(reply)
        pieces = []
        for piece in written_in_pieces(document_of(reply), encode):
            context.deadline.check_overdue()
            pieces.append(piece)
        return b"".join(pieces)

    def uses(self) -> list[KeyUse]:
        """What each key has stored."""
        records = self.keys.records()
        jobs = Counter(job.owner for job, _ in (self.jobs.kept() if records else ()))
        return [
            KeyUse(
                name=name_of(key.owner),
                created=key.created,
                datasets=len(self.claims.datasets(key.owner)),
                stored_bytes=self.claims.stored_bytes(key.owner),
                jobs=jobs[key.owner],
            )
            for key in records
        ]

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
            "programs": runtime.programs.programs,
            "statics": runtime.statics.pools,
            "fused": runtime.fusion.loops,
            "columns": self.backends.columns.mappings,
        }
        while not self._stopping.wait(_TICK):
            try:
                self.metrics.read_caches(caches)
                self._check_store()
                self.keys.forget_revoked()
                self.claims.forget_removed()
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
