"""The model's value on each row, and its derivatives there."""

from collections.abc import Iterator

import numpy as np

from srgrad_engine.arrays import Floats, Ragged
from srgrad_engine.backends.base import STORE, Backend, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.operators.terms import VAR
from srgrad_engine.population import Population, Repeated

_NUMBERS_AT_ONCE = 1 << 18


def predict(backend: Backend, population: Population, head: Head = MODEL) -> Ragged:
    return backend.reduce(population, Query(head, VALUE_ONLY, STORE))


def column_values(backend: Backend, population: Population, column: int) -> Ragged:
    """Read one column of the dataset on each item's rows."""
    trees = Repeated([Tree.of(np.array([[VAR, column]], np.float64))], len(population))
    return predict(backend, Population(trees, population.thetas, population.rows, population.row_set))


def by_row(backend: Backend, one: Population, head: Head, derivatives: int) -> Floats:
    """Compute one item's derivatives and then its value, a column a row. A NaN value makes its column NaN."""
    outputs = backend.reduce(one, Query(head, derivatives, STORE)).values.reshape(-1, one.row_counts[0])
    outputs[:-1, np.isnan(outputs[-1])] = np.nan
    return outputs


def stretches(one: Population, width: int) -> RowSets:
    """Cut one item's rows into sets that are short enough to hold `width` outputs for each row."""
    return one.rows.stretches(one.row_set[0], max(_NUMBERS_AT_ONCE // width, 16))


def _jacobian_parts(backend: Backend, one: Population) -> Iterator[Floats]:
    """Yield the model's transposed Jacobian, a few rows of the data at a time."""
    parts = stretches(one, len(one.thetas[0]) + 1)
    for index in range(len(parts)):
        yield by_row(backend, one.on_each(0, RowSets.of([parts[index]])), MODEL, BY_THETA)[:-1]


def jacobian_times(backend: Backend, one: Population, direction: Floats) -> Floats:
    return np.concatenate([_combined(part.T, direction) for part in _jacobian_parts(backend, one)])


@np.errstate(all="ignore")
def times_jacobian(backend: Backend, one: Population, amounts: Floats) -> Floats:
    total, first = np.zeros(len(one.thetas[0])), 0
    for part in _jacobian_parts(backend, one):
        total += _combined(part, amounts[first : first + part.shape[1]])
        first += part.shape[1]
    return total


@np.errstate(all="ignore")
def _combined(matrix: Floats, amounts: Floats) -> Floats:
    """matrix @ amounts, where an amount of 0 ignores its column even if that is undefined."""
    used = amounts != 0
    product: Floats = (matrix[:, used] * amounts[used]).sum(axis=1)
    return product
