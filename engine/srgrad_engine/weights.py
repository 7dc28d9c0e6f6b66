"""The weight of sets of rows, and whether a loss can be taken on them."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.backends.base import DOMAIN, Backend
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import InvalidRequest, Refusal, quoted
from srgrad_engine.losses.loss import Loss


class Weights(NamedTuple):
    """For each of a population's row sets: the sum of its weights, and how many rows have an effect."""

    total: Floats
    observations: Ints


def weigh(backend: Backend, rows: RowSets, loss: Loss | None) -> tuple[Weights, dict[int, Refusal]]:
    """Weigh each set of rows, and give, by number, the refusals of those that the loss cannot take."""
    schema = backend.schema
    if loss is None or (schema.weights is None and not loss.domains):
        return Weights(rows.counts.astype(np.float64), rows.counts), {}
    domains = [
        (schema.columns[name], within.least, within.most, within.whole) for name, within in loss.domains
    ]
    extents = backend.extents(rows, np.array(domains, DOMAIN))
    refusals = dict[int, Refusal]()
    for index in np.flatnonzero((extents["row"] >= 0) | (extents["observations"] == 0)).tolist():
        _, _, row, value, domain = extents[index].item()
        refusals[index] = InvalidRequest(
            "every chosen row has weight 0" + ", or its target is empty" * (len(schema.sigmas) > 1)
        )
        if row >= 0:
            name, within = loss.domains[domain]
            number, row = divmod(row, backend.rows // schema.outputs)
            name = list(schema.sigmas)[number] if schema.outputs > 1 and name == schema.target else name
            refusals[index] = InvalidRequest(
                f"the {loss.name} loss needs {quoted(name)} to be {within.description},"
                f" but row {row} holds {value:g}"
            )
    return Weights(extents["weight"].copy(), extents["observations"].copy()), refusals
