"""A sample of one item's rows as a small table in this process, wherever the dataset lies."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.data.rows import RowSets
from srgrad_engine.evaluation.columns import columns_read, table_of
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.operators.terms import VAR

# Rows of weight 0 are dropped, so with weights so many times the rows are read.
_SPARE = 16


class Sample(NamedTuple):
    """An item on a sample of its rows, with the sample's values of its features (by column) and target."""

    problem: FitProblem
    features: dict[int, Floats]
    target: Floats


def sample_of(problem: FitProblem, most: int, rng: np.random.Generator) -> Sample | None:
    """Sample one item's rows, one from each of `most` equal stretches. None if those have no weight."""
    backend, one = problem.backend, problem.population
    schema, total, tape = backend.schema, int(one.row_counts[0]), one.trees[0].tape
    count = min(total, most if schema.weights is None else _SPARE * most)
    edges = np.arange(count + 1) * total // count
    drawn = one.on_each(0, one.rows.at(one.row_set, rng.integers(edges[:-1], edges[1:])[None]))
    columns = columns_read(backend, drawn, problem.loss)
    places = np.flatnonzero(columns[schema.columns[schema.weights]] if schema.weights else np.ones(count))
    if not len(places):
        return None
    places = np.sort(rng.permutation(places)[:most])
    local = backend.on_table(table_of(schema, {column: values[places] for column, values in columns.items()}))
    rows = RowSets.of([range(len(places))])
    features = np.unique(tape[tape[:, 0] == VAR, 1]).astype(np.int64).tolist()
    # Priors weigh as much against the sample as against all the rows.
    precisions = len(places) / problem.observations[0] * problem.limits.precisions
    return Sample(
        problem.on_each(rows, local).with_precisions(precisions),
        {column: columns[column][places] for column in features},
        columns[schema.columns[schema.target]][places],
    )
