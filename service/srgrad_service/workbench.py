"""What a process needs in order to compute, be it a web worker or a Dask worker. It has no store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from srgrad.wire.requests import CustomLoss, LossChoice, NamedLoss
from srgrad_engine.errors import InvalidExpression, InvalidRequest
from srgrad_engine.losses.loss import Loss, custom_loss, named_loss
from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.engine import Budgets, Engine
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.run import Answer, Run
from srgrad_engine.runtime.scan import Part, Scan
from srgrad_engine.schema import Schema
from srgrad_service.allowance import Allowance
from srgrad_service.settings import Settings
from srgrad_service.stores.columns import Columns
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.trees import Parser

_LOSS_BYTES = 16 << 20


class ShardRunner(Protocol):
    def __call__(
        self, parts: Sequence[tuple[DatasetRecord, Part]], work: Callable[[Run], Answer], deadline: Deadline
    ) -> Iterator[Answer]:
        """The work's answer on each shard's part, in order."""


@dataclass(frozen=True)
class ShardedScan:
    schema: Schema
    count: int
    deadline: Deadline
    parts: Sequence[tuple[DatasetRecord, Part]]
    runner: ShardRunner

    def each(self, work: Callable[[Run], Answer]) -> Iterator[Answer]:
        return self.runner(self.parts, work, self.deadline)

    def until(self, deadline: Deadline) -> Scan:
        return replace(self, deadline=deadline)


class Workbench:
    """Without a runner of `shards`, they are streamed through this process one at a time."""

    def __init__(self, settings: Settings, crew: Crew, shards: ShardRunner | None = None) -> None:
        budgets = Budgets(
            settings.program_cache_bytes, settings.static_cache_bytes, settings.fused_cache_bytes
        )
        self.settings, self.engine, self.parser = settings, Engine(budgets, crew), Parser(settings)
        self.columns = Columns(settings.data_dir, settings.columns_url, settings.column_cache_bytes)
        self.shards: ShardRunner = shards or self.stream
        self._losses: Lru[tuple[Loss, int]] = Lru(_LOSS_BYTES, lambda entry: entry[1])

    def stream(
        self, parts: Sequence[tuple[DatasetRecord, Part]], work: Callable[[Run], Answer], deadline: Deadline
    ) -> Iterator[Answer]:
        for shard, part in parts:
            table = self.columns.open(shard, Allowance()).table
            yield work(Run(self.engine, part.rows(table), deadline))

    def loss(self, dataset: DatasetRecord, choice: LossChoice, parameters: list[str] | None) -> Loss:
        """A custom loss may use the names in `parameters`."""
        text = choice if isinstance(choice, str) else repr((choice, parameters))
        if entry := self._losses.get((dataset.id, text)):
            return entry[0]
        loss = self._new_loss(dataset.columns, choice, parameters or [])
        self._losses.put((dataset.id, text), (loss, 20_000 + 20 * len(text)))
        return loss

    def _new_loss(self, schema: Schema, choice: LossChoice, parameters: list[str]) -> Loss:
        if isinstance(choice, CustomLoss):
            try:
                return custom_loss(
                    schema, self.parser.limits, choice.expression, choice.reduction, parameters
                )
            except InvalidExpression as error:
                raise InvalidExpression(f"in the loss, {error}", error.position) from None
        named = NamedLoss(name=choice) if isinstance(choice, str) else choice
        if named.name == "roxy" and named.x_sigma is None:
            raise InvalidRequest('roxy needs the column of errors in x: {"name": "roxy", "x_sigma": "..."}')
        return named_loss(schema, **named.model_dump(exclude_none=True))
