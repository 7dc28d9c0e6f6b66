"""Copying some of a dataset's columns into a small table in this process, wherever the dataset lies."""

from collections.abc import Mapping

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.backends.base import Backend
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.data.view import WHICH
from srgrad_engine.evaluation.predict import column_values
from srgrad_engine.losses.loss import Loss
from srgrad_engine.operators.terms import VAR
from srgrad_engine.population import Population

# A fit holds at most so many rows in this process to look through them.
MOST_SCANNED_ROWS = 1 << 20


def columns_read(backend: Backend, items: Population, loss: Loss) -> dict[int, Floats]:
    """On the rows that some items share: the target, and each column that they or the loss read."""
    one = items if len(items) == 1 else items.take(np.zeros(1, np.int64))
    leaves = np.concatenate([items.tapes()[0], loss.head.tape, loss.stand_in.head.tape])
    schema = backend.schema
    always = [schema.target, *[WHICH] * (schema.outputs > 1)]
    read = sorted({*map(int, leaves[leaves[:, 0] == VAR, 1]), *map(schema.columns.__getitem__, always)})
    return {column: column_values(backend, one, column).values for column in read}


def table_of(schema: Schema, columns: Mapping[int, Floats]) -> Table:
    """A table with these columns, and zeros in the others."""
    rows = len(next(iter(columns.values())))
    matrix = np.zeros((len(schema.names), padded_length(rows)))
    for column, values in columns.items():
        matrix[column, :rows] = values
    return Table(schema, matrix, rows)
