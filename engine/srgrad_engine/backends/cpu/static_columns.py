"""Static columns: subexpressions without theta, computed once for a table and shared by its trees.

Each table has a pool of them. A program remembers where in a pool its own are listed, so that kernels find
them without a look-up.
"""

import itertools
import threading
from time import monotonic

import numpy as np

from srgrad_engine.arrays import Floats, Records
from srgrad_engine.backends.cpu.programs import Program
from srgrad_engine.backends.cpu.static_fill import fill_statics
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.lru import Lru
from srgrad_engine.native.addresses import address_of

# A program earns its columns by running over so many rows. A table with fewer is small.
ROWS_TO_EARN = 20_000
# A small table's columns are read little faster than they are computed, once out of the processor's cache.
_SMALL_TABLES_BYTES = 4 << 20
_PLACES, _ENTRY_BYTES, _CACHE_LINE = 1 << 13, 600, 64
# A full pool makes way for a new one once it is so old, since the trees in use change.
_SECONDS_TO_KEEP = 10
_firsts = itertools.count(_PLACES, _PLACES)


class StaticPool:
    """Some static columns of one table, by the hashes of their subexpressions.

    It only grows, so whoever holds it may use any address in it. `addresses` lists those of one program after
    another. Its places are numbered from `first` on, and no two pools have a number in common.
    """

    def __init__(self) -> None:
        self.first, self.addresses = next(_firsts), np.zeros(_PLACES, np.int64)
        self.size, self.started = self.addresses.nbytes, monotonic()
        self.columns: dict[bytes, Floats] = {}
        self._places: dict[tuple[bytes, ...], int] = {}
        self._wanted: set[bytes] = set()
        self._used = 0

    def is_wanted_again(self, keys: tuple[bytes, ...]) -> bool:
        """Note that these columns are wanted, and say whether each has been before."""
        again = all(key in self.columns or key in self._wanted for key in keys)
        if len(self._wanted) > _PLACES:
            self._wanted.clear()
        self._wanted.update(keys)
        return again

    def has_room(self, keys: tuple[bytes, ...], table: Table, most_bytes: int) -> bool:
        fits = self._size_with(keys, table) <= most_bytes and self._used + len(keys) <= _PLACES
        return fits or keys in self._places

    def _size_with(self, keys: tuple[bytes, ...], table: Table) -> int:
        new = sum(key not in self.columns for key in set(keys))
        return int(self.size + _ENTRY_BYTES * len(keys) + table.matrix.strides[0] * new)

    def place_of(self, keys: tuple[bytes, ...], table: Table, task: Records, theta: Floats) -> int:
        """List a task's static columns, computing those that are new, and return the first one's place."""
        if keys not in self._places:
            size = self._size_with(keys, table)
            if not all(key in self.columns for key in keys):
                for key, column in zip(keys, _computed(len(keys), table, task, theta), strict=True):
                    self.columns.setdefault(key, column)
            self.addresses[self._used : self._used + len(keys)] = [
                address_of(self.columns[key]) for key in keys
            ]
            self._places[keys] = self.first + self._used
            self.size, self._used = size, self._used + len(keys)
        return self._places[keys]


def _computed(count: int, table: Table, task: Records, theta: Floats) -> list[Floats]:
    """Compute the `count` static columns of a task's program on all the rows, each from a cache line on."""
    memories = [np.zeros(padded_length(table.rows) + _CACHE_LINE // 8) for _ in range(count)]
    columns = [memory[-address_of(memory) % _CACHE_LINE // 8 :] for memory in memories]
    addresses, whole = np.array(list(map(address_of, columns))), task.copy()
    whole["first"], whole["count"], whole["statics"] = 0, table.rows, address_of(addresses)
    if not fill_statics(whole, theta):
        raise DeadlineExceeded
    return columns


NO_POOL = StaticPool()


class StaticColumns:
    """The pools of all the tables."""

    def __init__(self, budget: int) -> None:
        self.pools: Lru[StaticPool] = Lru(budget)
        self._adding = threading.Lock()

    def pool_of(self, table: Table) -> StaticPool:
        return self.pools.get(table.serial) or NO_POOL

    def add(
        self, table: Table, program: Program, task: Records, theta: Floats, at_once: bool, tables: int
    ) -> StaticPool:
        """Put a program's columns in the table's pool, if there is room among so many `tables`.

        Fresh memory costs more than most columns' arithmetic. So unless they are needed `at_once`, columns
        are made only when they are wanted a second time. Returns the pool that the program then refers to.
        """
        keys, most = tuple(program.static_keys()), self.pools.budget // tables
        most = min(most, _SMALL_TABLES_BYTES) if table.rows < ROWS_TO_EARN else most
        # A long column takes its time, for which no other thread should wait.
        if not keys or most < NO_POOL.size or not self._adding.acquire(blocking=False):
            return NO_POOL
        try:
            pool = self.pools.peek(table.serial) or StaticPool()
            if not pool.has_room(keys, table, most) and monotonic() - pool.started > _SECONDS_TO_KEEP:
                pool = StaticPool()
            if pool.has_room(keys, table, most) and (at_once or pool.is_wanted_again(keys)):
                program.usage["pooled"] = pool.place_of(keys, table, task, theta)
            self.pools.put(table.serial, pool, pool.size)
            return pool
        finally:
            self._adding.release()
