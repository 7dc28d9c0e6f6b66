"""What analyses may ask of a back end."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.compiler import pipeline
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.loss import Head
from srgrad_engine.native.jit import structure
from srgrad_engine.optimizers.side_by_side import GIVEN_UP
from srgrad_engine.optimizers.states import FitStates, Settings
from srgrad_engine.population import Population

# What to do with a program's outputs over the rows. The value is always the last output.
#   SUM    add each up
#   GRAM   add up the product of every two
#   QR     give the triangular factor of the matrix that has them as columns. A column that is not finite
#          has NaN on the diagonal, and the others are as they would be without it.
#   STORE  write them down: all the rows of the first output, then all of the second, and so on
SUM, GRAM, QR, STORE = range(4)

# Enough items at once for Python's share of the work to be small.
WAVE_WORDS = 1 << 23

# The values that a loss allows in a column.
DOMAIN = structure(column=np.int64, least=np.float64, most=np.float64, whole=np.bool_)
# Of a set of rows: the sum of the weights, and how many rows have a weight above 0. If one of those is
# outside a domain, the first such row's number and value, and which domain it is; otherwise `row` is −1.
EXTENT = structure(weight=np.float64, observations=np.int64, row=np.int64, value=np.float64, domain=np.int64)


class Query(NamedTuple):
    """What to compute for every item: a head, which of the compiler's derivatives of it, and a mode.

    With `by_cell`, an item that has parameters for each label gets its cells' answers end to end, and not
    their combination. With `float32`, a back end may compute each row's outputs in that precision.
    """

    head: Head
    derivatives: int
    mode: int
    by_cell: bool = False
    float32: bool = False

    def widths(self, population: Population, schema: Schema) -> Ints:
        """The number of outputs of each item."""
        match self.derivatives:
            case pipeline.BY_THETA:
                return population.thetas.lengths + 1
            case pipeline.ALONG_DIRECTION:
                return population.thetas.lengths // 2 + 1
            case pipeline.CURVATURES:
                return 2 * population.thetas.lengths + self.head.values
            case pipeline.EVERY_NODE:
                return population.nodes + 1
        count = len(schema.features) if self.derivatives == pipeline.BY_INPUTS else 0
        return np.full(len(population), count + 1)

    def lengths(self, population: Population, widths: Ints) -> Ints:
        """Of each item's answer."""
        return (
            widths if self.mode == SUM else widths * (population.row_counts if self.mode == STORE else widths)
        )


class Descents(NamedTuple):
    """Fits of one tree, with a row of `thetas` for each. One whose stop is GIVEN_UP is still at its start."""

    thetas: Floats
    steps: Ints
    evaluations: Ints
    stops: Ints

    @classmethod
    def none(cls, population: Population) -> "Descents":
        """With every fit given up."""
        count = len(population)
        thetas = population.thetas.values.reshape(count, -1).copy()
        steps, evaluations = np.zeros((2, count), np.int64)
        return cls(thetas, steps, evaluations, np.full(count, GIVEN_UP))


class Backend(Protocol):
    """One dataset, and a way to run populations over its rows until a deadline.

    An item's answer has the same bits whichever other items run beside it.
    """

    @property
    def wave_words(self) -> int:
        """What the items that it is given at once may hold, in 8-byte words."""

    @property
    def key(self) -> Hashable:
        """Equal only for back ends with the same data."""

    @property
    def schema(self) -> Schema: ...

    @property
    def rows(self) -> int: ...

    @property
    def deadline(self) -> Deadline: ...

    def until(self, deadline: Deadline) -> "Backend":
        """The same back end with another deadline."""

    def on_table(self, table: Table) -> "Backend":
        """A back end with the same deadline on a small table in this process."""

    def extents(self, rows: RowSets, domains: Records, target: int | None = None) -> Records:
        """An EXTENT for each set. A row that is NaN in the column `target` has no weight."""

    def label_codes(self, rows: range | Ints, category: int) -> Ints:
        """The code of each row's label, in one of the schema's categories."""

    def reduce(self, population: Population, query: Query) -> Ragged:
        """Each item's answer on its own rows."""

    def descend(
        self, population: Population, query: Query, box: Floats, roles: Floats, settings: Settings
    ) -> Descents:
        """Fit one repeated tree side by side, as far as the back end can. It may give up any of the fits.

        The query is for the products of the residuals. `box` has a row of lower and one of upper bounds.
        """

    def fit(
        self, population: Population, queries: Mapping[int, Query], fits: FitStates, stop: Deadline
    ) -> None:
        """Answer each fit's questions, by the query for each kind, until all have finished.

        From `stop` on, only a fit's closing questions are answered.
        """
