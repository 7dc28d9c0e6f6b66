"""Keeps a Dask scheduler's memory flat: `dask scheduler --preload srgrad_service.cluster.scheduler`.

A service sends short tasks for months, so Dask's records of past work would fill the scheduler.
"""

from typing import Any

import dask.config


def keep_no_sent_messages() -> None:
    """For debugging, each of Dask's connections keeps its last 1,000 messages, of up to 1 MB each."""
    dask.config.set({"distributed.admin.low-level-log-length": 0})


class _NoSpans:
    """Replaces the extension that records each busy period as a "span", and never forgets one.

    It cannot simply be removed, because the workers report to it.
    """

    def __bool__(self) -> bool:
        return False

    def heartbeat(self, worker: object, timings: object) -> None:
        """Drop a worker's timings."""


def dask_setup(scheduler: Any) -> None:
    keep_no_sent_messages()
    scheduler.extensions["spans"] = _NoSpans()
