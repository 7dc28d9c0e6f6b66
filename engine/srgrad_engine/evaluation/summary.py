"""The mean, variance and range of an expression of features, a stretch of rows at a time."""

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.view import GIVEN_TARGET
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.evaluation.predict import column_values, predict, stretches
from srgrad_engine.operators.terms import VAR
from srgrad_engine.parsing.context import Summary
from srgrad_engine.population import Population


@np.errstate(all="ignore")
def summary(backend: Backend, tree: Tree) -> Summary:
    """Summarise a tree without parameters over all rows. Weights play no part, as in NumPy's `mean`.

    One that reads the target is summarised where that was observed.
    """
    one = Population([tree], Ragged.of([[]]), RowSets.of([range(backend.rows)]), np.zeros(1, np.int64))
    schema, parts, found = backend.schema, stretches(one, 1), []
    of_a_target = (
        len(schema.sigmas) > 1 and (tree.tape[tree.tape[:, 0] == VAR, 1] > len(schema.features)).any()
    )
    for part in range(len(parts)):
        some = one.on_each(0, RowSets.of([parts[part]]))
        values = predict(backend, some).values
        if of_a_target:
            values = values[~np.isnan(column_values(backend, some, schema.columns[GIVEN_TARGET]).values)]
        if len(values):
            found.append((len(values), values.mean(), values.var(), values.min(), values.max()))
    if not found:
        raise InvalidRequest("the target was observed on no row")
    counts, means, variances, least, most = np.transpose(found)
    shares = counts / counts.sum()
    mean = shares @ means
    variance = shares @ (variances + np.square(means - mean))
    return Summary(float(mean), float(variance), float(least.min()), float(most.max()))
