"""One web worker, as uvicorn starts it."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

from starlette.types import ASGIApp

from srgrad_service.hardware.kernels import prepare_kernels
from srgrad_service.http.app import create_app
from srgrad_service.service import Service
from srgrad_service.settings import Settings


def start() -> ASGIApp:
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_follow, args=[parent], name="srgrad-orphan-watch", daemon=True).start()
    prepare_kernels()
    app = create_app(Service(Settings(), Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])))
    # The event loop waits this long for the GIL each time that a thread is parsing a batch.
    sys.setswitchinterval(0.0005)
    # A batch makes many objects and no cycles, so collections would only walk them again and again.
    # A full one would stop every thread for as long as a large body takes to walk.
    gc.freeze()
    gc.set_threshold(100_000, 10, 1000)
    return app


def _follow(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
