"""An open device, with what a process keeps on it between requests."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from srgrad_engine.backends.gpu.device import Buffer, Device, DeviceFull, DeviceLost
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeviceUnavailable
from srgrad_engine.lru import Lru

_LOOK_AT_THE_DEADLINE = 0.02
# A launch should take about so long, which is how late a deadline may be met.
_LAUNCH_SECONDS = 0.05


class Gpu:
    """A device that a process's threads take in turns, a launch at a time.

    `tables` holds whole tables within a budget of bytes. `allowance` is how much work a launch may have, in
    a program's cost times its rows. `lost` is the failure that has ended the device's use.
    """

    def __init__(self, device: Device, budget: int) -> None:
        self.device, self.description = device, device.description
        self.tables: Lru[tuple[Buffer, Buffer] | None] = Lru(budget)
        self.allowance = 1e8
        self.lost: str | None = None
        self._scratch: dict[str, tuple[Buffer, int]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def held(self, deadline: Deadline) -> Iterator[None]:
        """All use of the device is inside this block."""
        deadline.check()
        while not self._lock.acquire(timeout=_LOOK_AT_THE_DEADLINE):
            deadline.check()
        try:
            if self.lost:
                raise DeviceUnavailable(self.lost)
            yield
        except DeviceLost as failure:
            self.lost = str(failure)
            self.release_memory()
            raise
        finally:
            self._lock.release()

    def upload(self, values: NDArray[Any]) -> Buffer:
        buffer = self.device.allocate(max(values.nbytes, 8))
        if values.size:
            self.device.write(buffer, values)
        return buffer

    def scratch(self, name: str, size: int) -> Buffer:
        """At least so many bytes, which the next launch will use again."""
        if self._scratch.get(name, (None, -1))[1] < size:
            self._scratch.pop(name, None)
            room = 1 << max(size - 1, 4095).bit_length()
            self._scratch[name] = self.device.allocate(room), room
        return self._scratch[name][0]

    def stage(self, name: str, values: NDArray[Any]) -> Buffer:
        buffer = self.scratch(name, values.nbytes)
        if values.size:
            self.device.write(buffer, values)
        return buffer

    def resident(self, table: Table) -> tuple[Buffer, Buffer]:
        """The matrix of a table that is within the budget, and where each column starts in it."""
        buffers = self.tables.get(table.serial)
        if buffers is None:
            columns, length = table.matrix.shape
            # Others make room first, so that the budget holds at every moment.
            self.tables.put(table.serial, None, table.matrix.nbytes)
            try:
                buffers = self.upload(table.matrix), self.upload(np.arange(columns) * length)
            except DeviceFull:
                self.tables.discard(table.serial)
                raise
            self.tables.put(table.serial, buffers, table.matrix.nbytes)
        return buffers

    def release_memory(self) -> None:
        self._scratch.clear()
        for serial in self.tables.keys():  # noqa: SIM118
            self.tables.discard(serial)

    def learn(self, work: float, seconds: float) -> None:
        """From how long a launch took. One that is far below the allowance says little about it."""
        if work > self.allowance / 2 or seconds > 2 * _LAUNCH_SECONDS:
            self.allowance = max(
                min(work * _LAUNCH_SECONDS / seconds, 8 * self.allowance), self.allowance / 8
            )
