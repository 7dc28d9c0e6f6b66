"""Static columns: subexpressions without theta, computed once for a dataset and shared by its trees."""

from dataclasses import dataclass

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Records
from srgrad_engine.backends.cpu.programs import Program
from srgrad_engine.backends.cpu.static_fill import fill_statics
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.lru import Lru
from srgrad_engine.native.addresses import address_of

# Below this many rows, looking a column up costs more than computing it again.
ROWS_TO_LOOK_UP = 20_000
_ENTRY_BYTES = 600
_CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class StaticColumn:
    """A subexpression's value on every row of a table, from `address` on."""

    memory: Floats
    address: int

    @classmethod
    def empty(cls, rows: int) -> "StaticColumn":
        memory = np.zeros(padded_length(rows) + _CACHE_LINE // 8)
        return cls(memory, -(-address_of(memory) // _CACHE_LINE) * _CACHE_LINE)


def computed_columns(table: Table, count: int, task: Records, theta: Floats) -> list[StaticColumn]:
    """The static columns of a task's program, of which there are `count`. None if its deadline passes."""
    columns = [StaticColumn.empty(table.rows) for _ in range(count)]
    addresses, whole = np.array([column.address for column in columns]), task.copy()
    whole["listed"] = whole["first"] = 0
    whole["count"] = table.rows
    whole["statics"] = address_of(addresses)
    return columns if fill_statics(whole, theta) else []


class StaticCache:
    """The static columns of all tables.

    Fresh memory costs more than most columns' arithmetic, so a column is made only when it is wanted a
    second time, or for many passes. Until then it is only noted, and looking for it counts as a miss.
    """

    def __init__(self, budget: int) -> None:
        self.columns: Lru[StaticColumn] = Lru(budget)
        self.wanted: Lru[bool] = Lru(budget // 16)


class StaticSupply:
    """The static columns of one call of a back end, which it holds even if the cache lets them go.

    So many `shards` of one call share the room.
    """

    def __init__(self, cache: StaticCache, table: Table, shards: int) -> None:
        self._cache, self._table, self._room = cache, table, cache.columns.budget // shards
        self._held: set[StaticColumn] = set()
        self._lists: list[Ints] = []

    def supply(self, program: Program, task: Records, theta: Floats, many_passes: bool) -> None:
        """Give a task all its program's static columns, or none. Listed rows get none."""
        if task["listed"].item():
            return None
        keys = [(self._table.serial, key) for key in program.static_keys()]
        found = self._cache.columns.get_many(keys)
        columns = [column for column in found if column]
        if len(columns) < len(keys):
            wanted = self._cache.wanted
            new = [
                key for key, column in zip(keys, found, strict=True) if not column and not wanted.peek(key)
            ]
            if new and not many_passes:
                return wanted.put_many(dict.fromkeys(new, True), [_ENTRY_BYTES] * len(set(new)))
            columns = self._computed(len(keys), task, theta)
            for key, column in zip(keys, columns, strict=False):
                self._cache.columns.put(key, column, column.memory.nbytes + _ENTRY_BYTES)
        self._room -= sum(column.memory.nbytes + _ENTRY_BYTES for column in set(columns) - self._held)
        self._held.update(columns)
        task["statics"] = self._listed(columns, task["first"].item()) if columns else 0
        return None

    def _listed(self, columns: list[StaticColumn], first: int) -> int:
        self._lists.append(np.array([column.address + 8 * first for column in columns]))
        return address_of(self._lists[-1])

    def _computed(self, count: int, task: Records, theta: Floats) -> list[StaticColumn]:
        """None if they would cost much more than the request, or push the request's own out of the cache."""
        table = self._table
        if 2 * task["count"].item() < table.rows or count * table.matrix.strides[0] > self._room:
            return []
        return computed_columns(table, count, task, theta)
