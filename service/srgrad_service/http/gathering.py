"""Many optimizers each send one small evaluation. Those that arrive together share the cost of a batch."""

import asyncio
from typing import Any, TypeAlias

from srgrad_engine.backends.cost import reading_seconds
from srgrad_engine.deadline import Deadline
from srgrad_service.http.callers import CALLER
from srgrad_service.http.queues import run_if_tiny
from srgrad_service.operations.evaluate import evaluate
from srgrad_service.service import Service, Writer
from srgrad_service.wire.decoding import encode
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import EvaluateBatch, EvaluateRequest
from srgrad_service.wire.results import Results

# A request's item, the size of its body, and where its reply goes.
_Waiting: TypeAlias = tuple[dict[str, Any], int, asyncio.Future[bytes | None]]

_PLAIN_FIELDS = {"tree", "expression", "theta", "loss", "gradient"}
# A batch must itself be short enough for the event loop.
_MOST_ITEMS = 16


class Gatherer:
    """Batches the evaluations of one turn of the event loop. The first of a turn runs alone, at once."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: dict[tuple[str, str, str | None, bool], list[_Waiting]] | None = None

    def join(self, dataset: str, request: EvaluateRequest, size: int) -> asyncio.Future[bytes | None] | None:
        """The reply to come. None, now or then, says that the request must be answered on its own."""
        if self._waiting is None:
            self._waiting = {}
            asyncio.get_running_loop().call_soon(self._end_turn)
            return None
        if not isinstance(request.loss, str | None) or not request.model_fields_set <= _PLAIN_FIELDS:
            return None
        item = {"tree": request.tree, "expression": request.expression, "theta": request.theta}
        reply = asyncio.get_running_loop().create_future()
        alike = CALLER.get().owner, dataset, request.loss, request.gradient
        self._waiting.setdefault(alike, []).append((item, size, reply))
        return reply

    def _end_turn(self) -> None:
        groups, self._waiting = self._waiting or {}, None
        for (owner, dataset, loss, gradient), group in groups.items():
            for first in range(0, len(group), _MOST_ITEMS):
                items, sizes, replies = zip(*group[first : first + _MOST_ITEMS], strict=True)
                batch = EvaluateBatch.model_validate(
                    {"items": list(items), "loss": loss, "gradient": gradient}
                )
                results = self._results(owner, dataset, batch, sum(sizes)) or [None] * len(items)
                for reply, result in zip(replies, results, strict=True):
                    if not reply.cancelled():
                        reply.set_result(encode(result) if result and "error" not in result else None)

    def _results(self, owner: str, dataset: str, batch: EvaluateBatch, size: int) -> list[Any] | None:
        """None if the batch is too long for the event loop, or fails: each then meets its own error."""
        deadline = Deadline(self._service.settings.timeout)
        try:
            items, writer = ItemColumns.of_request(batch), Writer(Results.objects)
            stage = self._service.accept(owner, dataset, evaluate, batch, items, deadline, writer)
            results = run_if_tiny(stage._replace(seconds=stage.seconds + reading_seconds(len(items), size)))
        except Exception:
            return None
        return results if isinstance(results, list) else None
