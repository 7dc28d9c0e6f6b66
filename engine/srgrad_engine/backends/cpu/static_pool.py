"""Static columns of small tables, for programs that run often. Kernels find them without a look-up."""

import itertools
import threading
from time import monotonic

import numpy as np

from srgrad_engine.arrays import Floats, Records
from srgrad_engine.backends.cpu.programs import Program
from srgrad_engine.backends.cpu.static_cache import StaticColumn, computed_columns
from srgrad_engine.data.table import Table
from srgrad_engine.lru import Lru

# Columns that no longer fit the processor's cache are read little faster than they are computed.
_MOST_BYTES = 4 << 20
_PLACES, _ENTRY_BYTES = 4096, 600
# A full pool makes way for a new one once it is so old, since the trees in use change.
_SECONDS_TO_KEEP = 60
_firsts = itertools.count(_PLACES, _PLACES)


class StaticPool:
    """Some static columns of one table. It only grows, so whoever holds it may use any address in it.

    `addresses` lists those of one program after another. Its places are numbered from `first` on, and no two
    pools have a number in common.
    """

    def __init__(self) -> None:
        self.first, self.addresses = next(_firsts), np.zeros(_PLACES, np.int64)
        self.size, self.started = self.addresses.nbytes, monotonic()
        self._columns: dict[bytes, StaticColumn] = {}
        self._places: dict[tuple[bytes, ...], int] = {}
        self._used = 0

    def place_of(self, keys: tuple[bytes, ...], table: Table, task: Records, theta: Floats) -> int | None:
        """The number of the place from which a task's static columns are listed. None if there is no room."""
        if keys in self._places:
            return self._places[keys]
        new = set(keys) - self._columns.keys()
        size = self.size + _ENTRY_BYTES * len(keys) + table.matrix.strides[0] * len(new)
        if size > _MOST_BYTES or self._used + len(keys) > _PLACES:
            return None
        if new and not (columns := computed_columns(table, len(keys), task, theta)):
            return None
        for key in new:
            self._columns[key] = columns[keys.index(key)]
        self.addresses[self._used : self._used + len(keys)] = [self._columns[key].address for key in keys]
        self._places[keys] = self.first + self._used
        self.size, self._used = size, self._used + len(keys)
        return self._places[keys]


NO_POOL = StaticPool()


class StaticPools:
    """A pool for each small table that has earned one."""

    def __init__(self, budget: int) -> None:
        self.pools: Lru[StaticPool] = Lru(budget)
        self._adding = threading.Lock()

    def of(self, table: Table) -> StaticPool:
        return self.pools.get(table.serial) or NO_POOL

    def add(self, table: Table, program: Program, task: Records, theta: Floats) -> None:
        """For the program's later tasks, if there is room."""
        if self.pools.budget < _MOST_BYTES or not (keys := tuple(program.static_keys())):
            return
        with self._adding:
            pool = self.pools.peek(table.serial) or StaticPool()
            if place := pool.place_of(keys, table, task, theta):
                program.usage["pooled"] = place
                self.pools.put(table.serial, pool, pool.size)
            elif monotonic() - pool.started > _SECONDS_TO_KEEP:
                self.pools.discard(table.serial)
