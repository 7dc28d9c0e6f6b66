"""A dataset's columns, in the layout that kernels read."""

import itertools
from collections.abc import Sequence

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.data.schema import Schema
from srgrad_engine.vector.lanes import LANES

_serials = itertools.count()


def padded_length(rows: int) -> int:
    """The stored length of a column: padded so that vectors can be read from any row, and columns align."""
    return (rows + 2 * LANES - 2) // LANES * LANES


class Table:
    """The values of a dataset, which never change. `matrix` has a row of padded length for each column.

    `serial` tells it from every other table in this process.
    """

    def __init__(self, schema: Schema, matrix: Floats, rows: int) -> None:
        if matrix.shape != (len(schema.names), padded_length(rows)) or not matrix.flags.c_contiguous:
            raise ValueError("the matrix does not have the layout that the kernels read")
        self.schema, self.matrix, self.rows = schema, matrix.view(), rows
        self.matrix.flags.writeable = False
        self.serial = next(_serials)

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[Floats]) -> "Table":
        rows = len(columns[-1])
        matrix = np.zeros((len(columns), padded_length(rows)))
        for target, column in zip(matrix, columns, strict=True):
            target[:rows] = column
        return cls(schema, matrix, rows)
