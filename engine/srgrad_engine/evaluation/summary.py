"""The mean, variance and range of an expression of features, a stretch of rows at a time."""

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.base import Backend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.evaluation.predict import predict, stretches
from srgrad_engine.parsing.context import Summary
from srgrad_engine.population import Population


@np.errstate(all="ignore")
def summary(backend: Backend, tree: Tree) -> Summary:
    """Summarise a tree without parameters over all rows. Weights play no part, as in NumPy's `mean`."""
    one = Population([tree], Ragged.of([[]]), RowSets.of([range(backend.rows)]), np.zeros(1, np.int64))
    parts, found = stretches(one, 1), []
    for part in range(len(parts)):
        values = predict(backend, one.on_each(0, RowSets.of([parts[part]]))).values
        found.append((values.mean(), values.var(), values.min(), values.max()))
    means, variances, least, most = np.transpose(found)
    shares = parts.counts / backend.rows
    mean = shares @ means
    variance = shares @ (variances + np.square(means - mean))
    return Summary(float(mean), float(variance), float(least.min()), float(most.max()))
