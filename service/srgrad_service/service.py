"""One process's whole service, put together from its settings, with the thread that keeps it in order."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.deadline import Deadline
from srgrad_service.allowance import Allowance
from srgrad_service.catalog import Catalog
from srgrad_service.cores import borrow_cores
from srgrad_service.errors import StoreUnavailable
from srgrad_service.jobs.book import JobBook
from srgrad_service.jobs.runner import JobRunner, LocalPool
from srgrad_service.metrics import Metrics
from srgrad_service.operations.call import Call
from srgrad_service.settings import Settings, usable_cores
from srgrad_service.stores.opening import open_store
from srgrad_service.trees import Trees
from srgrad_service.workbench import Workbench

_TICK = 0.2
_SWEEP_SECONDS = 60
# Jobs count a worker as busy for so long after a request.
_BUSY_SECONDS = 0.02
_log = logging.getLogger(__name__)


class Service:
    """`outage` says why the store cannot be used, while it cannot. Workers share cores by a `run_dir`."""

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
        crew = (
            Crew(settings.threads, partial(borrow_cores, run_dir, cores))
            if run_dir
            else Crew(settings.threads)
        )
        self.bench = Workbench(settings, crew, cluster.run_shards if cluster else None)
        self._closing.callback(self.bench.engine.close)
        self.catalog = Catalog(self.store, self.bench.columns, settings)
        self.trees = Trees(self.store, self.bench.parser, settings)
        self.jobs = JobBook(self.store, settings)
        local = LocalPool(
            self.bench, lambda: bool(self._calls) or time.monotonic() - self._last_call < _BUSY_SECONDS
        )
        self._closing.callback(local.close)
        self._closing.callback(JobRunner(self.jobs, self.store, self.catalog, local, cluster).close)
        self._stopping = threading.Event()
        self._check_store()
        keeper = threading.Thread(target=self._keep, name="srgrad-keeper", daemon=True)
        keeper.start()
        self._closing.callback(keeper.join)

    def close(self) -> None:
        self._stopping.set()
        self._closing.close()

    def answer(
        self, dataset: str, operation: Callable[[Call], Any], deadline: Deadline, allowance: Allowance
    ) -> bytes:
        """An operation's reply as strict JSON, in which a number that is not finite is null."""
        self._calls.add(id(deadline))
        try:
            record, whole = self.catalog.open(dataset, allowance)
            call = Call(
                self.bench, record, whole, partial(self.trees.find, record, allowance), deadline, allowance
            )
            reply = operation(call)
        finally:
            self._calls.discard(id(deadline))
            self._last_call = time.monotonic()
        self.metrics.rows.inc(call.rows_evaluated)
        return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)

    def _check_store(self) -> None:
        try:
            self.store.ping()
            if self.outage:
                _log.info("the store is back")
            self.outage = None
        except StoreUnavailable as error:
            if not self.outage:
                _log.warning("the store is unavailable", extra={"cause": str(error)})
            self.outage = str(error)

    def _keep(self) -> None:
        engine, swept = self.bench.engine, -math.inf
        caches: dict[str, Any] = {
            "expressions": self.bench.parser.texts,
            "trees": self.trees.held,
            "programs": engine.routines,
            "statics": engine.statics,
            "fused": engine.fusion.loops,
            "columns": self.bench.columns.mappings,
        }
        while not self._stopping.wait(_TICK):
            try:
                self.metrics.read_caches(caches)
                self._check_store()
                self.catalog.forget_deleted()
                self.trees.renew(_TICK)
                if time.monotonic() - swept > _SWEEP_SECONDS:
                    swept = time.monotonic()
                    self.bench.columns.sweep()
                    self.store.sweep()
                    self.jobs.sweep()
            except StoreUnavailable as error:
                _log.debug("housekeeping is waiting", extra={"cause": str(error)})
            except Exception:
                _log.exception("housekeeping failed")
