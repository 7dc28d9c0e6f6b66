"""Running the web workers under uvicorn, and replacing one that dies or hangs."""

import logging
import math
import multiprocessing
import signal
import socket
import time
from contextlib import suppress
from typing import Any

import uvicorn

from srgrad_service.http.connection import Connection

_APP = "srgrad_service.http.worker:start"
# In seconds: between looks at the workers, and until one whose event loop stands still is ended.
_TICK, _PATIENCE = 0.5, 120
# uvloop accepts one connection from each socket in a turn of its loop, and a busy turn takes 100 ms. With
# only one copy of the listener, a crowd of new connections would wait for many seconds.
_LISTENER_COPIES = 64
_spawning = multiprocessing.get_context("spawn")
_log = logging.getLogger(__name__)


def _serve(listener: socket.socket, options: dict[str, Any], **watching: Any) -> None:
    config = uvicorn.Config(_APP, factory=True, workers=1, http=Connection, **options, **watching)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener, *(listener.dup() for _ in range(_LISTENER_COPIES - 1))])


def _serve_watched(listener: socket.socket, options: dict[str, Any], last_seen: Any) -> None:
    async def notify() -> None:
        last_seen.value = time.monotonic()

    _serve(listener, options, callback_notify=notify, timeout_notify=1)


class _Worker:
    """A worker's process. It may take any time to start, since it may have to compile a damaged kernel."""

    def __init__(self, listener: socket.socket, options: dict[str, Any]) -> None:
        self._last_seen = _spawning.RawValue("d", math.inf)
        self.process = _spawning.Process(target=_serve_watched, args=(listener, options, self._last_seen))
        self.process.start()

    def has_ended(self) -> bool:
        if time.monotonic() - self._last_seen.value > _PATIENCE:
            self.process.kill()
        if ended := not self.process.is_alive():
            _log.warning(
                "a worker has ended", extra={"worker": self.process.pid, "status": self.process.exitcode}
            )
        return ended


def run_workers(listener: socket.socket, count: int, supervised: bool, **options: Any) -> None:
    """The options are uvicorn's. A single worker runs in this process, unless it must be `supervised`."""
    if count == 1 and not supervised:
        return _serve(listener, options)
    signals: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: signals.append(number))
    workers = [_Worker(listener, options) for _ in range(count)]
    while not signals:
        workers = [_Worker(listener, options) if worker.has_ended() else worker for worker in workers]
        time.sleep(_TICK)
    listener.close()
    for worker in workers:
        worker.process.terminate()
    for worker in workers:
        worker.process.join()
    return None
