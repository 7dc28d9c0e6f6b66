"""A worker's GPU: opened at the start, and again after a failure, while work on the CPU goes on."""

import logging
import os
import signal
import threading
import time
from pathlib import Path

from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.gpu.backend import GpuBackend
from srgrad_engine.backends.gpu.device import DriverName
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.opening import open_gpu
from srgrad_engine.errors import DeviceUnavailable, Refusal
from srgrad_service.hardware.cores import take_turn

_SECONDS_BETWEEN_TRIES = 5
_log = logging.getLogger(__name__)


class WorkerGpu:
    """The device that falls to this process. Workers that share a `run_dir` take the devices in turn."""

    def __init__(self, driver: DriverName, budget: int, run_dir: Path | None) -> None:
        self._driver, self._budget, self._supervised = driver, budget, run_dir is not None
        self._turn = take_turn(run_dir) if run_dir else 0
        self._gpu: Gpu | None = None
        self._failure = ""
        self._opening = threading.Lock()
        self._opening.acquire()
        self._open()

    def backend(self, cpu: CpuBackend, declined: set[bytes]) -> GpuBackend:
        """Give a back end on the GPU, or raise at once while another thread opens a failed device again."""
        gpu = self._gpu
        if gpu and not gpu.lost:
            return GpuBackend(gpu, cpu, declined)
        if time.monotonic() > self._next_try and self._opening.acquire(blocking=False):
            threading.Thread(target=self._open, name="srgrad-gpu", daemon=True).start()
        raise DeviceUnavailable(gpu.lost if gpu else self._failure)

    def _open(self) -> None:
        try:
            self._gpu = open_gpu(self._driver, self._turn, self._budget)
            _log.info("the GPU is ready", extra={"device": self._gpu.description.name})
        except Refusal as failure:
            lost, self._failure, self._gpu = self._gpu, str(failure), None
            _log.error("the GPU cannot be used", extra={"cause": self._failure})
            if lost and self._supervised:
                # After some faults CUDA works only in a new process. This one drains, and is replaced.
                os.kill(os.getpid(), signal.SIGTERM)
        finally:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            self._opening.release()
