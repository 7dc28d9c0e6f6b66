"""Keeps a Dask scheduler's memory flat: `dask scheduler --preload srgrad_service.cluster.scheduler`.

For its dashboard, Dask records each busy period as a "span", and never forgets one. A service sends short
tasks for months, so these records would fill the scheduler.
"""

from typing import Any


class _NoSpans:
    """Takes the place of Dask's recorder, which cannot simply be removed because workers report to it."""

    def __bool__(self) -> bool:
        return False

    def heartbeat(self, worker: object, timings: object) -> None:
        """Drop a worker's timings."""


def dask_setup(scheduler: Any) -> None:
    scheduler.extensions["spans"] = _NoSpans()
