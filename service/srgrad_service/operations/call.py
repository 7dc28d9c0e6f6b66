"""One request's view of the service, and what it makes of the fields that all routes share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from srgrad.wire.requests import Item, Notation
from srgrad_engine.analysis.evaluate import Point
from srgrad_engine.arrays import Ints
from srgrad_engine.errors import InvalidRequest, InvalidTheta, TooLarge
from srgrad_engine.losses.loss import Loss
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Part, Scan, split
from srgrad_engine.runtime.table import Rows
from srgrad_service.allowance import Allowance
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.trees import Model
from srgrad_service.workbench import ShardedScan, Workbench

# Estimates of one core's time, which only choose a lane and the size of a job's chunks.
SECONDS_A_NODE_AND_ROW = 2.5e-10
_SECONDS_A_NODE = 4e-7
_BYTES_A_NUMBER = 25


@dataclass(slots=True)
class Call:
    """`whole` is None for a dataset of shards. `rows_evaluated` counts a row once for each pass over it."""

    bench: Workbench
    dataset: DatasetRecord
    whole: Rows | None
    find_tree: Callable[[str], Model]
    deadline: Deadline
    allowance: Allowance
    rows_evaluated: int = 0

    def scan(self, chosen: range | Ints | None) -> Scan:
        """None stands for all the rows."""
        if self.whole is not None:
            rows = self.whole if chosen is None else Part(0, chosen).rows(self.whole.table)
            return Run(self.bench.engine, rows, self.deadline)
        shards = self.dataset.shards
        chosen = range(self.dataset.rows) if chosen is None else chosen
        parts = [(shards[part.shard], part) for part in split(chosen, [shard.rows for shard in shards])]
        return ShardedScan(self.dataset.columns, len(chosen), self.deadline, parts, self.bench.shards)

    def model(self, notation: Notation, item: Item, loss: Loss | None) -> Model:
        if item.expression is None:
            if item.tree is not None:
                return self.find_tree(item.tree)
        elif item.tree is None:
            self.deadline.check()
            reserved = loss.parameters if loss else 0
            return self.bench.parser.model(
                self.dataset, item.expression, notation, item, reserved, self.allowance
            )
        raise InvalidRequest("give exactly one of `expression` and `tree`")

    def point(self, notation: Notation, item: Item, loss: Loss | None) -> Point:
        return self.at(self.model(notation, item, loss), item.theta or [], loss)

    def at(self, model: Model, theta: list[float], loss: Loss | None) -> Point:
        """Kernels check no bounds, so every theta passes through here."""
        tree, defaults = model
        needed = max(tree.parameters, loss.parameters) + loss.trailing if loss else tree.parameters
        if len(theta) < needed:
            lacking = tree.parameters - len(theta)
            if needed > tree.parameters or lacking > len(defaults):
                whose = "the model and the loss need" if needed > tree.parameters else "the expression needs"
                raise InvalidTheta(f"theta has {len(theta)} values, and {whose} {needed}")
            theta = [*theta, *defaults[-lacking:]]
        elif len(theta) > needed and len(theta) > (most := self.bench.settings.max_parameters):
            raise TooLarge(f"theta may have {most:,} values; this has {len(theta):,}")
        return Point(tree, theta)

    def charge(self, scan: Scan, points: Sequence[Point], loss: Loss | None, passes: float = 1) -> None:
        nodes = sum([len(point.tree.tape) for point in points]) + len(points) * (loss.nodes if loss else 0)
        self.allowance.spend(nodes * (_SECONDS_A_NODE + passes * scan.count * SECONDS_A_NODE_AND_ROW))

    def check_reply(self, numbers: int, way_out: str) -> None:
        size, most = numbers * _BYTES_A_NUMBER, self.bench.settings.max_reply_bytes
        if size > most:
            raise TooLarge(
                f"the reply would hold {numbers:,} numbers, about {size:,} bytes,"
                f" and may have {most:,}; {way_out}"
            )
        self.allowance.spend(numbers * 1e-7)
