"""The compute routes. They read the raw body and write bytes, at less cost than an ordinary handler."""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, Any

from fastapi import Body, FastAPI
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from srgrad_engine.deadline import Deadline
from srgrad_service.http import examples
from srgrad_service.http.bodies import body_parts, small_body
from srgrad_service.http.callers import CALLER
from srgrad_service.http.examples import ARROW_CONTENT
from srgrad_service.http.gathering import Gatherer
from srgrad_service.http.problems import answer_to
from srgrad_service.http.queues import Queues
from srgrad_service.jobs.chunks import submit_job
from srgrad_service.operations.context import Operation, Prepared
from srgrad_service.operations.evaluate import evaluate
from srgrad_service.operations.fit import fit
from srgrad_service.operations.groups import fit_groups
from srgrad_service.operations.predict import derivatives, predict
from srgrad_service.operations.report import report
from srgrad_service.operations.simplify import simplify
from srgrad_service.operations.trees import add_tree
from srgrad_service.service import JSON, Service, Writer
from srgrad_service.wire import replies, requests
from srgrad_service.wire.arrow import MEDIA_TYPE
from srgrad_service.wire.arrow.reading import takes_arrow
from srgrad_service.wire.arrow.writing import encode_by_row, encode_results
from srgrad_service.wire.codecs import ArrowBody, Decoded, JsonBody, is_arrow

_SECONDS_TO_STORE_A_JOB = 500
_PREFIX = "/v1/datasets/"
_JSON, _ARROW = (b"content-type", b"application/json"), (b"content-type", MEDIA_TYPE.encode())


@dataclass(frozen=True)
class Route:
    """A compute route: its path below a dataset, what it does, and its bodies.

    In Arrow, a batch's reply has a row for each result. Any other has its `by_row` fields as columns.
    """

    path: str
    summary: str
    operation: Operation
    request: type[BaseModel]
    reply: type
    by_row: tuple[str, ...] = ()
    status: int = 200

    @property
    def name(self) -> str:
        return self.path.replace("/", "_")

    @property
    def arrow_writer(self) -> Writer | None:
        if issubclass(self.request, requests.Batch):
            return Writer(partial(encode_results, self.reply), True)
        return Writer(partial(encode_by_row, self.reply, self.by_row), True) if self.by_row else None


_OF_GROUPS = (
    "groups",
    "status",
    "rows",
    "theta",
    "loss",
    "iterations",
    "stop",
    "standard_errors",
    "chi_square",
)
_OF_GROUPS_IF_ASKED = (
    "scale",
    "gradient",
    "cause",
    "validation_loss",
    "formula",
    "report",
    "derived",
    "pruned",
)
_OF_PREDICTED_ROWS = (
    "predictions",
    "means",
    "confidence_band",
    "prediction_band",
    "targets",
    "weights",
    "sigma",
    "censored",
)
_OF_DERIVED_ROWS = "jacobian", "jvp", "inputs", "residuals", "residual_jacobian"


def _routes(service: Service) -> list[Route]:
    # fmt: off
    return [
        Route("evaluate", "Loss and gradient at a theta",
              evaluate, requests.EvaluateRequest, replies.EvaluateReply),
        Route("evaluate/batch", "Loss and gradient of many trees",
              evaluate, requests.EvaluateBatch, replies.EvaluateResults),
        Route("fit", "Fit a tree's parameters", fit, requests.FitRequest, replies.FitReply),
        Route("fit/batch", "Fit a population", fit, requests.FitBatch, replies.FitResults),
        Route("fit/groups", "Fit a tree to the rows of each label",
              fit_groups, requests.GroupsRequest, replies.GroupsReply, _OF_GROUPS + _OF_GROUPS_IF_ASKED),
        Route("trees", "Compile a tree and get its id",
              partial(add_tree, service.trees), requests.TreeRequest, replies.TreeReply),
        Route("simplify", "Remove the spare nodes and parameters of many trees",
              simplify, requests.SimplifyBatch, replies.SimplifyResults),
        Route("predict", "The model's value on each row",
              predict, requests.PredictRequest, replies.PredictReply, _OF_PREDICTED_ROWS),
        Route("predict/batch", "The values of many trees on each row",
              predict, requests.PredictBatch, replies.PredictResults),
        Route("derivatives", "Hessian, Jacobian and their products",
              derivatives, requests.DerivativesRequest, replies.DerivativesReply, _OF_DERIVED_ROWS),
        Route("report", "Metrics, information criteria and standard errors",
              report, requests.ReportRequest, replies.ReportReply),
        Route("report/batch", "A report on each of many trees",
              report, requests.ReportBatch, replies.ReportResults),
        Route("jobs", "Start a job of up to a million items",
              partial(submit_job, service.jobs), requests.JobRequest, replies.JobReply, status=202),
    ]
    # fmt: on


class _Endpoint:
    """Serves one route: reads and decodes a body, has it placed and run, and sends the reply."""

    def __init__(self, route: Route, service: Service, queues: Queues) -> None:
        settings, is_a_job = service.settings, route.request is requests.JobRequest
        self._route, self._service, self._queues = route, service, queues
        self._limit, self._timeout = settings.max_body_bytes, settings.timeout
        self._patience, self._arrow_writer = settings.read_timeout, route.arrow_writer
        self._most_items = settings.max_job_items if is_a_job else settings.max_batch_items
        self._gatherer = Gatherer(service) if route.request is requests.EvaluateRequest else None

    async def __call__(self, dataset: str, scope: Scope, receive: Receive, send: Send) -> None:
        headers, reading = dict(scope["headers"]), (scope, receive, self._limit, self._patience)
        kind: type[ArrowBody | JsonBody] = ArrowBody if is_arrow(headers.get(b"content-type")) else JsonBody
        writer = (is_arrow(headers.get(b"accept")) and self._arrow_writer) or JSON
        if int(headers.get(b"content-length", self._limit)) <= kind.SMALL:
            reply = await self._answer(
                dataset, receive, kind(await small_body(*reading), self._limit), writer
            )
        else:
            # The body counts against the worker's memory as its bytes arrive, and again once it is decoded.
            whole = bytearray()
            try:
                async for part in body_parts(*reading):
                    self._queues.arriving.take(len(part))
                    whole += part
                body: Any = await self._queues.light.run(partial(kind, whole, self._limit))
                reply = await self._answer(dataset, receive, body, writer)
            finally:
                self._queues.arriving.give_back(len(whole))
        described = [_ARROW if writer.in_arrow else _JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": self._route.status, "headers": described})
        await send({"type": "http.response.body", "body": reply})

    async def _answer(
        self, dataset: str, receive: Receive, body: JsonBody | ArrowBody, writer: Writer
    ) -> bytes:
        started, decoding = monotonic(), partial(body.decode, self._route.request, self._most_items)
        if body.size > body.SMALL:
            async with self._queues.decoded.holding(body.memory, self._timeout):
                decoded = await self._queues.light.run(decoding)
                return await self._run(dataset, receive, started, decoded, writer)
        decoded = decoding()
        gathered = self._gatherer and self._gatherer.join(dataset, decoded.request, body.size)
        return (gathered and await gathered) or await self._run(dataset, receive, started, decoded, writer)

    def _run(
        self, dataset: str, receive: Receive, started: float, decoded: Decoded, writer: Writer
    ) -> Awaitable[bytes]:
        request = decoded.request
        seconds = min(getattr(request, "timeout", None) or self._timeout, self._timeout)
        # A job's own timeout is for each of its items.
        seconds = _SECONDS_TO_STORE_A_JOB if isinstance(request, requests.JobRequest) else seconds
        deadline = Deadline(seconds - (monotonic() - started))

        owner = CALLER.get().owner

        def accept() -> Prepared:
            stage = self._service.accept(
                owner, dataset, self._route.operation, request, decoded.items(), deadline, writer
            )
            return stage._replace(seconds=stage.seconds + decoded.seconds)

        return self._queues.run(Prepared(decoded.seconds, accept, decoded.memory), deadline, receive)


class ComputeRoutes:
    """Serves these routes ahead of the application's middleware and router, and passes on the rest."""

    def __init__(self, app: FastAPI, service: Service, queues: Queues) -> None:
        self._app = app
        self._endpoints = {
            route.path: (route, _Endpoint(route, service, queues)) for route in _routes(service)
        }

    def describe(self) -> None:
        """Add the routes to the application's OpenAPI description."""
        for route, _ in self._endpoints.values():
            _describe(self._app, route)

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


def _describe(app: FastAPI, route: Route) -> None:
    """FastAPI writes the OpenAPI description from this route, and never calls it."""

    def signature(dataset: examples.DatasetId, body: Any) -> None: ...

    example = Body(openapi_examples=examples.bodies(route.path))
    signature.__annotations__["body"] = Annotated[route.request, example]
    app.router.add_api_route(
        f"{_PREFIX}{{dataset}}/{route.path}",
        signature,
        methods=["POST"],
        name=route.name,
        summary=route.summary,
        response_model=route.reply,
        status_code=route.status,
        responses={200: {"content": {MEDIA_TYPE: ARROW_CONTENT}}} if route.arrow_writer else None,
        openapi_extra={"requestBody": {"content": {MEDIA_TYPE: ARROW_CONTENT}}}
        if takes_arrow(route.request)
        else None,
        tags=["jobs" if route.path == "jobs" else "compute"],
    )
