"""The compute routes. They read the raw body and write bytes, at less cost than an ordinary handler."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, Any, cast

from fastapi import Body, FastAPI
from pydantic import BaseModel
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send

from srgrad_engine.deadline import Deadline
from srgrad_service.http import examples
from srgrad_service.http.bodies import body_parts, declared_length, small_body
from srgrad_service.http.gathering import Gatherer
from srgrad_service.http.problems import answer_to
from srgrad_service.http.queues import Queues
from srgrad_service.jobs.chunks import submit_job
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import evaluate
from srgrad_service.operations.fit import fit
from srgrad_service.operations.groups import fit_groups
from srgrad_service.operations.predict import derivatives, predict
from srgrad_service.operations.report import report
from srgrad_service.operations.trees import add_tree
from srgrad_service.service import Service
from srgrad_service.wire import replies, requests
from srgrad_service.wire.decoding import decode, decoded_bytes

# Decoding this much takes about a millisecond, which the event loop can spare.
_SMALL_BODY = 1 << 16
_SECONDS_TO_STORE_A_JOB = 500
_PREFIX = "/v1/datasets/"
_JSON = (b"content-type", b"application/json")


@dataclass(frozen=True)
class Operation:
    """A compute route: its path below a dataset, what it does, and its bodies."""

    path: str
    summary: str
    prepare: Callable[[Context, Any], Prepared]
    request: type[BaseModel]
    reply: type
    status: int = 200


def _operations(service: Service) -> list[Operation]:
    # fmt: off
    return [
        Operation("evaluate", "Loss and gradient at a theta",
                  evaluate, requests.EvaluateRequest, replies.EvaluateReply),
        Operation("evaluate/batch", "Loss and gradient of many trees",
                  evaluate, requests.EvaluateBatch, replies.EvaluateResults),
        Operation("fit", "Fit a tree's parameters", fit, requests.FitRequest, replies.FitReply),
        Operation("fit/batch", "Fit a population", fit, requests.FitBatch, replies.FitResults),
        Operation("fit/groups", "Fit a tree to the rows of each label",
                  fit_groups, requests.GroupsRequest, replies.GroupsReply),
        Operation("trees", "Compile a tree and get its id",
                  partial(add_tree, service.trees), requests.TreeRequest, replies.TreeReply),
        Operation("predict", "The model's value on each row",
                  predict, requests.PredictRequest, replies.PredictReply),
        Operation("predict/batch", "The values of many trees on each row",
                  predict, requests.PredictBatch, replies.PredictResults),
        Operation("derivatives", "Hessian, Jacobian and their products",
                  derivatives, requests.DerivativesRequest, replies.DerivativesReply),
        Operation("report", "Metrics, information criteria and standard errors",
                  report, requests.ReportRequest, replies.ReportReply),
        Operation("report/batch", "A report on each of many trees",
                  report, requests.ReportBatch, replies.ReportResults),
        Operation("jobs", "Start a job of up to a million items",
                  partial(submit_job, service.jobs), requests.JobRequest, replies.JobReply, 202),
    ]
    # fmt: on


class _Endpoint:
    """Serves one operation: reads and decodes a body, has it placed and run, and sends the reply."""

    def __init__(self, operation: Operation, service: Service, queues: Queues) -> None:
        settings = service.settings
        self._operation, self._service, self._queues = operation, service, queues
        self._limit, self._timeout = settings.max_body_bytes, settings.timeout
        self._patience = settings.read_timeout
        most_items = (
            settings.max_job_items if operation.request is requests.JobRequest else settings.max_batch_items
        )
        self._decode = partial(decode, operation.request, most_items=most_items)
        self._gatherer = Gatherer(service) if operation.request is requests.EvaluateRequest else None

    async def __call__(self, dataset: str, scope: Scope, receive: Receive, send: Send) -> None:
        length = declared_length(scope)
        reading = scope, receive, self._limit, self._patience
        if length is not None and length <= _SMALL_BODY:
            body = await small_body(*reading)
            started, request = monotonic(), self._decode(body)
            gathered = self._gatherer and self._gatherer.join(
                dataset, cast(requests.EvaluateRequest, request), len(body)
            )
            reply = (gathered and await gathered) or await self._answer(
                dataset, receive, started, request, len(body)
            )
        else:
            reply = await self._answer_large(dataset, receive, body_parts(*reading))
        headers = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": self._operation.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    async def _answer_large(self, dataset: str, receive: Receive, parts: AsyncIterator[bytes]) -> bytes:
        """The body counts against the worker's memory as its bytes arrive, and again once it is decoded."""
        queues, body, decoded = self._queues, bytearray(), 0
        try:
            async for part in parts:
                queues.arriving.take(len(part))
                body += part
                decoded += decoded_bytes([part])
            started = monotonic()
            async with queues.decoded.holding(decoded, self._timeout):
                request = await queues.light.run(partial(self._decode, body))
                return await self._answer(dataset, receive, started, request, len(body))
        finally:
            queues.arriving.give_back(len(body))

    def _answer(
        self, dataset: str, receive: Receive, started: float, request: Any, size: int
    ) -> Awaitable[bytes]:
        seconds = min(getattr(request, "timeout", None) or self._timeout, self._timeout)
        # A job's own timeout is for each of its items.
        seconds = _SECONDS_TO_STORE_A_JOB if isinstance(request, requests.JobRequest) else seconds
        deadline = Deadline(seconds - (monotonic() - started))
        first = self._service.accept(dataset, self._operation.prepare, request, size, deadline)
        return self._queues.run(first, deadline, receive)


class ComputeRoutes:
    """Serves these routes ahead of the application's middleware and router, and passes on the rest."""

    def __init__(self, app: FastAPI, service: Service, queues: Queues) -> None:
        self._app = app
        self._endpoints = {
            operation.path: (_described(app, operation), _Endpoint(operation, service, queues))
            for operation in _operations(service)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"].startswith(_PREFIX):
            dataset, _, path = scope["path"].removeprefix(_PREFIX).partition("/")
            if path in self._endpoints:
                scope["route"], endpoint = self._endpoints[path]
                try:
                    return await endpoint(dataset, scope, receive, send)
                except Exception as error:
                    return await answer_to(error)(scope, receive, send)
        return await self._app(scope, receive, send)


def _described(app: FastAPI, operation: Operation) -> BaseRoute:
    """FastAPI writes the OpenAPI description from this route, and never calls it."""

    def signature(dataset: examples.DatasetId, body: Any) -> None: ...

    example = Body(openapi_examples=examples.bodies(operation.path))
    signature.__annotations__["body"] = Annotated[operation.request, example]
    app.router.add_api_route(
        f"{_PREFIX}{{dataset}}/{operation.path}",
        signature,
        methods=["POST"],
        name=operation.path.replace("/", "_"),
        summary=operation.summary,
        response_model=operation.reply,
        status_code=operation.status,
        tags=["jobs" if operation.path == "jobs" else "compute"],
    )
    return app.router.routes[-1]
