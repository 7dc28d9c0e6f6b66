"""Every error as RFC 9457 problem details."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from srgrad_engine.errors import Refusal
from srgrad_service.wire.decoding import refusal_for
from srgrad_service.wire.errors import Overloaded, describe
from srgrad_service.wire.replies import Error, Problem

_MEDIA_TYPE = "application/problem+json"
_CODES = {
    401: ("unauthorized",),
    403: ("forbidden",),
    404: ("dataset_not_found", "tree_not_found", "category_not_found", "job_not_found", "key_not_found"),
    408: ("request_timeout",),
    413: ("too_large",),
    422: ("invalid_request", "invalid_dataset", "invalid_expression", "invalid_theta"),
    503: ("overloaded", "store_unavailable", "device_unavailable"),
    504: ("deadline",),
}
_STATUSES = {code: status for status, codes in _CODES.items() for code in codes}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
# For OpenAPI. These further codes are of unknown routes, of faults, and of failed jobs.
CODES = [*_STATUSES, "not_found", "method_not_allowed", "internal", "worker_lost"]
_HEADER_SCHEMAS = {
    401: {"WWW-Authenticate": {"description": "Always Bearer.", "schema": {"type": "string"}}},
    503: {"Retry-After": {"description": "Seconds until another try.", "schema": {"type": "integer"}}},
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": ", ".join(f"`{code}`" for code in codes),
        "content": {_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        "headers": _HEADER_SCHEMAS.get(status, {}),
    }
    for status, codes in _CODES.items()
}
# What logs and metrics show for a request whose client has left.
CLIENT_GONE = 499
_log = logging.getLogger(__name__)


def _problem(status: int, error: Error, headers: Mapping[str, str] | None = None) -> Response:
    body: Problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, **error}
    return Response(orjson.dumps(body), status, headers or _HEADERS.get(status), _MEDIA_TYPE)


def refused(refusal: Refusal) -> Response:
    return _problem(_STATUSES[refusal.code], describe(refusal))


def answer_to(error: Exception) -> Response:
    match error:
        case Refusal():
            return refused(error)
        case RequestValidationError():
            return refused(refusal_for([{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]))
        case MemoryError():
            _log.warning("a request ran out of memory")
            return refused(Overloaded("the server is out of memory; send less at once"))
        case ClientDisconnect():
            return Response(status_code=CLIENT_GONE)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return _problem(
                error.status_code,
                Error(code=code, detail=f"{error.detail}; /docs lists the routes"),
                error.headers,
            )
    _log.error("a request failed", exc_info=error)
    return _problem(500, Error(code="internal", detail="a fault in srgrad; the server's log has the cause"))


def handle_errors(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return answer_to(error)

    for kind in (Refusal, RequestValidationError, MemoryError, ClientDisconnect, HTTPException, Exception):
        app.add_exception_handler(kind, handle)
