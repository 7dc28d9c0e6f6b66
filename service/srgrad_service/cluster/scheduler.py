"""Keeps a Dask scheduler's memory flat: `dask scheduler --preload srgrad_service.cluster.scheduler`.

A service sends short tasks for months, so Dask's records of past work would fill the scheduler.
"""

from typing import Any

import dask.config


def keep_no_sent_messages() -> None:
    """Stop the Dask connections that this process opens from keeping what they send.

    By default each keeps its last 1,000 messages for debugging, of up to 1 MB each.
    """
    dask.config.set({"distributed.admin.low-level-log-length": 0})


class _NoSpans:
    """Takes the place of Dask's "spans" extension, and records nothing.

    That extension keeps a record of each busy period for ever. It cannot simply be removed, because the
    workers report to it.
    """

    def __bool__(self) -> bool:
        """Make the scheduler skip the extension when tasks arrive."""
        return False

    def heartbeat(self, worker: object, timings: object) -> None:
        """Drop a worker's timings."""


def dask_setup(scheduler: Any) -> None:
    """Turn off the records of past work. Dask calls this when it preloads the module."""
    keep_no_sent_messages()
    scheduler.extensions["spans"] = _NoSpans()
