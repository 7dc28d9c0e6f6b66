"""A sample of one item's rows as a small table in this process, wherever the dataset lies."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from srgrad_engine.analysis.predict import column_values
from srgrad_engine.analysis.weights import Weights, weigh
from srgrad_engine.arrays import Floats
from srgrad_engine.backends.base import Backend
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table, padded_length
from srgrad_engine.losses.loss import Loss
from srgrad_engine.operators.terms import VAR
from srgrad_engine.population import Population

# Rows of weight 0 are dropped, so with weights so many times the rows are read.
_SPARE = 16


class Sample(NamedTuple):
    """The item on the table's back end, and the values of its target and, by column, of its features."""

    backend: Backend
    population: Population
    weights: Weights
    features: dict[int, Floats]
    target: Floats


def columns_read(backend: Backend, one: Population, loss: Loss) -> dict[int, Floats]:
    """The values, on one item's rows, of each column that its model or its loss reads."""
    leaves = np.concatenate([one.trees[0].tape, loss.head.tape, loss.stand_in.head.tape])
    read = np.unique(leaves[leaves[:, 0] == VAR, 1]).astype(np.int64).tolist()
    return {column: column_values(backend, one, column).values for column in read}


def table_of(schema: Schema, columns: Mapping[int, Floats]) -> Table:
    """A table with these columns, and zeros in the others."""
    rows = len(next(iter(columns.values())))
    matrix = np.zeros((len(schema.names), padded_length(rows)))
    for column, values in columns.items():
        matrix[column, :rows] = values
    return Table(schema, matrix, rows)


def sample_of(
    backend: Backend, one: Population, loss: Loss, most: int, rng: np.random.Generator
) -> Sample | None:
    """One row from each of so many equal stretches, or all. None if those drawn have no weight."""
    schema, total, tape = backend.schema, int(one.row_counts[0]), one.trees[0].tape
    count = min(total, most if schema.weights is None else _SPARE * most)
    edges = np.arange(count + 1) * total // count
    drawn = one.on_each(0, one.rows.at(one.row_set, rng.integers(edges[:-1], edges[1:])[None]))
    columns = columns_read(backend, drawn, loss)
    places = np.flatnonzero(columns[schema.columns[schema.weights]] if schema.weights else np.ones(count))
    if not len(places):
        return None
    places = np.sort(rng.permutation(places)[:most])
    local = backend.on_table(table_of(schema, {column: values[places] for column, values in columns.items()}))
    rows = RowSets.of([range(len(places))])
    features = np.unique(tape[tape[:, 0] == VAR, 1]).astype(np.int64).tolist()
    return Sample(
        local,
        one.on_each(0, rows),
        weigh(local, rows, loss)[0],
        {column: columns[column][places] for column in features},
        columns[schema.columns[schema.target]][places],
    )
