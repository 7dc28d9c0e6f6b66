"""Static columns: subexpressions without theta, computed once for a dataset and shared by its trees."""

from dataclasses import dataclass

import numpy as np

from srgrad_engine.arrays import Floats, address_of
from srgrad_engine.kernels import task as fields
from srgrad_engine.kernels.statics import fill_statics
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.routine import Routine
from srgrad_engine.runtime.table import Rows, aligned_columns

# Below this many rows in all, looking a column up costs more than computing it again.
ROWS_TO_LOOK_UP = 20_000


@dataclass(frozen=True, eq=False)
class StaticColumn:
    values: Floats
    address: int

    @property
    def size(self) -> int:
        return self.values.nbytes + 600


# Stands in the cache for a column that has been wanted once. Fresh memory costs more than most columns'
# arithmetic, so one is made only when it is wanted again, or for many passes.
_PASSES_TO_REPAY = 20
_WANTED = StaticColumn(np.empty(0), 0)


class Supplier:
    """One run's static columns, which it holds even if the cache lets them go."""

    def __init__(self, cache: Lru[StaticColumn], rows: Rows) -> None:
        self._cache, self._rows, self._room = cache, rows, cache.budget
        self._held: set[StaticColumn] = set()

    def supply(self, routine: Routine, record: list[int], passes: int) -> None:
        """Add all the routine's static columns to its task, or none."""
        keys = [(self._rows.table.serial, key) for key in routine.static_keys]
        found = [self._cache.get(key) for key in keys]
        columns = [column for column in found if column and column is not _WANTED]
        if len(columns) < len(keys):
            if passes < _PASSES_TO_REPAY and None in found:
                for key in (key for key, column in zip(keys, found, strict=True) if column is None):
                    self._cache.put(key, _WANTED)
                return
            columns = self._computed(len(keys), record)
            for key, column in zip(keys, columns, strict=False):
                self._cache.put(key, column)
        for column in columns:
            if column not in self._held:
                self._held.add(column)
                self._room -= column.size
            record.append(column.address + 8 * self._rows.start)
        record[fields.SUPPLIED] = len(columns)

    def _computed(self, count: int, record: list[int]) -> list[StaticColumn]:
        """None if they would cost much more than the request, or push the request's own out of the cache."""
        table = self._rows.table
        if 2 * self._rows.count < table.rows or count * table.matrix.strides[0] > self._room:
            return []
        columns = [
            StaticColumn(values, address_of(values))
            for _ in range(count)
            for values in aligned_columns(1, table.rows)
        ]
        whole, filling = Rows(table), np.array(record + [column.address for column in columns])
        filling[fields.COLUMN_TABLE] = whole.column_table
        done = fill_statics(filling, np.zeros(record[fields.RESULT_LENGTH]), table.rows) == fields.DONE
        return columns if done else []
