"""The rows that a request brings to be predicted: as JSON's `X`, or as an Arrow table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.data.labels import UNKNOWN
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.data.view import View
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_service.datasets.labels import category_of
from srgrad_service.operations.context import Context
from srgrad_service.wire.arrow.reading import labels_of_rows, numbers_of_rows
from srgrad_service.wire.requests import PredictOptions

_NOISE = "weights", "sigma"


class NewRows(NamedTuple):
    """A column for each of the dataset's features, the labels by category, and any weights and sigma."""

    length: int
    features: Sequence[Floats]
    labels: dict[str, list[Any]]
    noise: dict[str, Floats]

    def table(self, context: Context) -> Table:
        """Check the rows against the dataset, and lay them out as its own are."""
        schema = context.schema
        codes = np.zeros((len(schema.categories), self.length))
        for name, given in self.labels.items():
            category = category_of(context.dataset, name, "labels")
            if len(given) != self.length:
                raise InvalidRequest(
                    f"labels has {len(given):,} for {quoted(name)}, and X has {self.length:,} rows"
                )
            codes[category] = context.backends.labels.of(context.dataset, category).codes(given)
            for row in np.flatnonzero(codes[category] == UNKNOWN)[:1]:
                raise InvalidRequest(
                    f"labels: the dataset's {quoted(name)} has no label {quoted(given[row])}"
                )
        for role, values in self.noise.items():
            if role == "sigma" and schema.outputs > 1:
                raise InvalidRequest("sigma: each target has its own; choose one with `target`")
            if role not in schema.as_given:
                raise InvalidRequest(f"{role}: the dataset has no such column, so new rows have none")
            if len(values) != self.length:
                raise InvalidRequest(f"{role} has {len(values):,} values, and X has {self.length:,} rows")
        names: dict[str, Any] = {role: schema.as_given[role] for role in _NOISE if role in self.noise}
        columns = [*self.features, *map(self.noise.__getitem__, names), *codes]
        columns = [np.tile(column, schema.outputs) for column in columns] if schema.outputs > 1 else columns
        # In the target's place stands its number, which a model of several targets reads.
        numbers = schema.chosen if isinstance(schema, View) else [0]
        columns.insert(len(self.features), np.repeat(np.array(numbers, np.float64), self.length))
        return Table.of(
            Schema(schema.features, schema.target, categories=schema.categories, **names), columns
        )


def new_rows_of(context: Context, request: PredictOptions, table: dict[str, Any] | None) -> NewRows:
    """Read `X`, or else a table. Its columns have the dataset's names, and any others are ignored."""
    schema, labels = context.schema, dict(request.labels or {})
    noise = {role: np.array(values) for role in _NOISE if (values := getattr(request, role)) is not None}
    if table is None:
        rows = request.X or []
        for number, row in enumerate(rows):
            if len(row) != len(schema.features):
                raise InvalidRequest(
                    f"X[{number}] has {len(row)} values, and the dataset has {len(schema.features)} features"
                )
        matrix = np.array(rows, np.float64).reshape(len(rows), len(schema.features))
        return NewRows(len(rows), list(matrix.T), labels, noise)
    if request.X is not None:
        raise InvalidRequest("give the new rows as `X` or as an Arrow table, and not both")
    for name in table.keys() & set(schema.categories) - labels.keys():
        labels[name] = labels_of_rows(table, name)
    for role, column in zip(_NOISE, (context.dataset.columns.weights, schema.sigma), strict=True):
        if column in table and role not in noise:
            noise[role] = numbers_of_rows(table, column)
            if (noise[role] < 0).any() or (role == "sigma" and not noise[role].all()):
                raise InvalidRequest(
                    f"the column {quoted(column)} holds a value that is too small for {role}"
                )
    count = len(next(iter(table.values()), ()))
    return NewRows(count, [numbers_of_rows(table, name) for name in schema.features], labels, noise)
