"""Prometheus metrics. Under `srgrad serve` each worker writes its own files, and a scrape adds them up."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily

from srgrad_engine.lru import Lru
from srgrad_service.access.keys import name_of
from srgrad_service.wire.replies import KeyUse

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """A process's Prometheus metrics."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "srgrad", "registry": self._registry}
        live: dict[str, Any] = own | {"multiprocess_mode": "livesum"}
        requests = Counter("requests", "Requests answered", ["route", "status"], **own)
        latency = Histogram("request_seconds", "Time to answer", ["route"], buckets=_SECONDS, **own)
        # Looking labels up costs more than counting.
        self._series = cache(lambda route, status: (requests.labels(route, status), latency.labels(route)))
        work = Counter("key_work_seconds", "Time spent computing for a key", ["key"], **own)
        self._work_of = cache(lambda owner: work.labels(name_of(owner)))
        self.rows = Counter("rows_evaluated", "Rows, once for each pass over them", **own)
        self.queued = Gauge("queue_depth", "Requests waiting for a thread", ["lane"], **live)
        self.running = Gauge("running", "Requests on a thread", ["lane"], **live)
        self.memory = Gauge("request_memory_bytes", "What admitted requests may take", ["stage"], **live)
        self.jobs = Gauge(
            "unfinished_jobs", "Jobs that are queued or running", **own, multiprocess_mode="livemax"
        )
        self.chunks = Gauge("running_chunks", "Chunks of jobs that are under way", **live)
        self.job_items = Counter("job_items", "Items of jobs that have been finished", **own)
        self._hits = Counter("cache_hits", "Look-ups that found an entry", ["cache"], **own)
        self._misses = Counter("cache_misses", "Look-ups that found none", ["cache"], **own)
        self._bytes = Gauge("cache_bytes", "What each cache holds against its budget", ["cache"], **live)
        self._counted: dict[str, tuple[int, int]] = {}

    def answered(self, route: str, status: int, seconds: float) -> None:
        count, latency = self._series(route, status)
        count.inc()
        latency.observe(seconds)

    def worked(self, owner: str, seconds: float) -> None:
        self._work_of(owner).inc(seconds)

    def read_caches(self, caches: Mapping[str, Lru[Any]]) -> None:
        for name, held in caches.items():
            before, now = self._counted.get(name, (0, 0)), (held.hits, held.misses)
            self._counted[name] = now
            self._hits.labels(name).inc(now[0] - before[0])
            self._misses.labels(name).inc(now[1] - before[1])
            self._bytes.labels(name).set(held.size)

    def text(self) -> bytes:
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if folder is None:
            return generate_latest(self._registry)
        for gauges in Path(folder).glob("gauge_live*.db"):
            if not psutil.pid_exists(int(gauges.stem.rpartition("_")[2])):
                gauges.unlink(missing_ok=True)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, folder)
        return generate_latest(registry)


class Storage:
    """The metrics of what each key has stored. They are the same on every replica."""

    def __init__(self, uses: Sequence[KeyUse]) -> None:
        self._uses = uses

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for field in ("datasets", "stored_bytes", "jobs"):
            family = GaugeMetricFamily(f"srgrad_key_{field}", "What a key has stored", labels=["key"])
            for use in self._uses:
                family.add_metric([use["name"]], use[field])
            yield family

    def text(self) -> bytes:
        return generate_latest(self)
