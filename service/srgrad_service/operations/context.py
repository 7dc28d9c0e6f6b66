"""What every operation is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from srgrad_engine.api import Work
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.targets import viewed
from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.data.view import seen
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidRequest, Refusal, TooLarge
from srgrad_engine.losses.choosing import default_loss
from srgrad_engine.losses.loss import Loss
from srgrad_service.access.keys import MAIN
from srgrad_service.datasets.backends import Backends
from srgrad_service.models.parser import Parser, Setting
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Device, EvaluateOptions, LossName, LossOptions
from srgrad_service.wire.results import Columns, Results, failures, objects_of

Result = TypeVar("Result")

# What a number of a reply takes in the body, and what Arrow spares of the memory that JSON takes for it.
_JSON_BYTES, _ARROW_BYTES, _SPARED_BY_ARROW = 25, 9, 48
# Stands for a wait of unknown length. It is more than the event loop is allowed, so nothing waits there.
A_WAIT = 0.004


class Prepared(NamedTuple):
    """A request that has been checked.

    `run` gives its reply. That takes one core about so many `seconds`, and bytes of `memory`. It is `remote`
    if it waits for Dask.
    """

    seconds: float
    run: Callable[[], Any]
    memory: int = 0
    remote: bool = False


@dataclass(slots=True)
class Context:
    """One request's dataset and deadline, and the parts of its process that it may use.

    `table` is the dataset's, if that is mapped already. `rows_evaluated` counts a row once for each pass.
    A request for the GPU has the set of the trees that it has `declined`. One that is `placed` runs where
    it may take its time over programs. `in_arrow` says how the reply will be written. `target` is the
    one that is chosen for the items at hand. `owner` is that of the request's key.
    """

    settings: Settings
    parser: Parser
    backends: Backends
    find_trees: Callable[[Sequence[str]], list[Tree | Refusal]]
    dataset: DatasetRecord
    table: Table | None
    deadline: Deadline
    placed: bool
    in_arrow: bool = False
    owner: str = MAIN
    rows_evaluated: int = 0
    numbers: int = 0
    declined: set[bytes] | None = None
    target: str | None = None

    @property
    def schema(self) -> Schema:
        return seen(self.dataset.columns, self.dataset.gaps, self.target)

    def choose_device(self, options: EvaluateOptions) -> None:
        if options.device == "gpu":
            if not self.backends.gpu:
                raise InvalidRequest(
                    'device: this server has no GPU; start it with --gpu, or leave out "device"'
                )
            self.declined = set()

    def device_of(self, tree: Tree) -> Device:
        return "cpu" if self.declined is None or is_system(tree) or tree.postfix in self.declined else "gpu"

    @property
    def remote(self) -> bool:
        return bool(self.dataset.shards and self.settings.dask_scheduler) and self.declined is None

    @property
    def setting(self) -> Setting:
        schema = self.schema

        def opening() -> Backend:
            return viewed(self.backends.open(self.dataset, self.deadline), schema)

        return Setting(self.dataset, schema, self.deadline, opening, self.placed)

    def loss(self, options: LossOptions) -> Loss:
        choice = options.loss or cast("LossName", default_loss(self.schema))
        return self.parser.loss(self.setting, choice, options.parameters, options.functions)

    def require_room(self, numbers: int, way_out: str) -> None:
        """For so many numbers in the reply, beside those of the request's earlier parts."""
        self.numbers = numbers = self.numbers + numbers
        size, most = numbers * (_ARROW_BYTES if self.in_arrow else _JSON_BYTES), self.settings.max_reply_bytes
        if size > most:
            raise TooLarge(
                f"the reply would hold {numbers:,} numbers, about {size:,} bytes,"
                f" and may have {most:,}; {way_out}"
            )

    def require_room_for_text(self, characters: int, way_out: str) -> None:
        """For names that a reply repeats. They are the user's own, and may have any length."""
        if characters > (most := self.settings.max_reply_bytes):
            raise TooLarge(
                f"the reply's names would take {characters:,} bytes, and may take {most:,}; {way_out}"
            )

    def prepared(
        self,
        work: Work[Result],
        fields: Callable[[Sequence[int], Result], Columns],
        batched: bool,
        way_out: str,
    ) -> Prepared:
        """The stage that runs some work, and gives its `Results` or, unless it is `batched`, its one result.

        `fields` names the columns of a wave's results. `way_out` is the advice if they are too large.
        """
        self.require_room(work.numbers, way_out)
        memory = work.memory - _SPARED_BY_ARROW * work.numbers * self.in_arrow
        if memory > self.settings.work_bytes:
            raise TooLarge(
                f"the work would take about {memory:,} bytes of memory, and may take"
                f" {self.settings.work_bytes:,}; choose a range or a sample with `rows`, or ask for less"
            )
        if work.refusals and not batched:
            raise work.refusals.pop(0)
        # A GPU is opened as a dataset is, since work may have to wait for it.
        table, schema = self.table if self.declined is None else None, self.schema
        target = self.target

        def run() -> Any:
            self.target = target
            backend = (
                self.backends.on_table(table, self.deadline)
                if table
                else self.backends.open(self.dataset, self.deadline, self.declined)
            )
            backend = viewed(backend, schema)
            parts = []
            for places, found in work.run(backend):
                self.deadline.check_overdue()
                parts += [(places, fields(places, found))] if places else []
            self.rows_evaluated += work.rows
            if batched:
                return Results([*parts, failures(work.refusals)] if work.refusals else parts)
            if work.refusals:
                raise work.refusals.pop(0)
            return objects_of(parts[0][1])[0]

        opening = (
            0
            if table
            else A_WAIT + (0 if self.table else self.backends.columns.opening_seconds(self.dataset))
        )
        return Prepared(work.seconds + opening, run, memory, self.remote)


# Checks a request with its items, and gives the stage that answers it.
Operation: TypeAlias = Callable[[Context, Any, ItemColumns], Prepared]
