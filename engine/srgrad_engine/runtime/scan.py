"""The chosen rows of a dataset, whether they lie in one table or in shards on other machines.

Every analysis is written as work on one part and a way to combine the parts, in their order.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.kernels.task import QR
from srgrad_engine.losses.loss import Loss
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.routine import Question
from srgrad_engine.runtime.run import Answer, Run
from srgrad_engine.runtime.table import PickedRows, Placement, Rows, Table
from srgrad_engine.schema import Schema


class Scan(Protocol):
    """A `Run` is the scan of one table in this process."""

    @property
    def schema(self) -> Schema: ...

    @property
    def count(self) -> int: ...

    @property
    def deadline(self) -> Deadline: ...

    def each(self, work: Callable[[Run], Answer]) -> Iterable[Answer]:
        """`work` may be sent to another process: it is a module's function, or a `partial` of one."""

    def until(self, deadline: Deadline) -> "Scan": ...


class Part(NamedTuple):
    """The chosen rows that lie in one shard, by the shard's own numbers."""

    shard: int
    chosen: range | Ints
    placement: Placement | None = None

    def rows(self, table: Table) -> Rows:
        if isinstance(self.chosen, range):
            return Rows(table, self.chosen.start, self.chosen.stop, self.placement)
        return PickedRows(table, self.chosen, self.placement)


def split(chosen: range | Ints, lengths: Sequence[int]) -> list[Part]:
    parts, offset = [], 0
    for shard, length in enumerate(lengths):
        if isinstance(chosen, range):
            start, stop = max(chosen.start, offset), min(chosen.stop, offset + length)
            places: slice | Ints = slice(start - chosen.start, stop - chosen.start)
            own: range | Ints = range(start - offset, stop - offset)
        else:
            places = np.flatnonzero((chosen >= offset) & (chosen < offset + length))
            own = chosen[places] - offset
        if len(own):
            parts.append(Part(shard, own, Placement(offset, places)))
        offset += length
    return parts


class Extent(NamedTuple):
    """The sum of the rows' weights, and how many rows have an effect."""

    weight: float
    observations: int


def checked_weight(rows: Rows, loss: Loss) -> float:
    for column, domain in loss.domains:
        rows.require(loss.name, column, domain)
    return rows.weight


def require_weight(weight: float) -> None:
    if not weight > 0:
        raise InvalidRequest("every chosen row has weight 0")


def extent(scan: Scan, loss: Loss) -> Extent:
    """Refuses rows on which the loss is not defined."""
    weights, observations = zip(*scan.each(partial(_extent, loss=loss)), strict=True)
    require_weight(sum(weights))
    return Extent(sum(weights), sum(observations))


def _extent(run: Run, loss: Loss) -> Extent:
    return Extent(checked_weight(run.rows, loss), run.rows.observations)


def total(
    scan: Scan, question: Question, mode: int, inputs: Floats, length: int, picks: Ints | None = None
) -> Floats:
    """A question's outputs reduced over all parts, as `Run.reduce` does over one."""
    work = partial(Run.reduce, question=question, mode=mode, inputs=inputs, length=length, picks=picks)
    parts = iter(scan.each(work))
    result = next(parts)
    with np.errstate(all="ignore"):
        for part in parts:
            result = _stacked(result, part) if mode == QR else result + part
    return result


def _stacked(upper: Floats, lower: Floats) -> Floats:
    """The triangular factor of two such factors, one above the other."""
    return np.asarray(np.linalg.qr(np.vstack([upper, lower]), "r"))
