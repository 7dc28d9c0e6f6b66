"""What every request passes through: authentication, metrics and the log."""

import logging
from http import HTTPStatus
from time import perf_counter
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from srgrad_engine.errors import Refusal
from srgrad_service.http.admission import Admission
from srgrad_service.http.problems import refused
from srgrad_service.metrics import Metrics
from srgrad_service.settings import Settings

_SLOW_SECONDS = 1.0
_REDIRECT = HTTPStatus.TEMPORARY_REDIRECT.value
_log = logging.getLogger(__name__)


def _without_last_slash(scope: Scope) -> str:
    """As a relative address, which holds behind a proxy with another scheme or a prefix."""
    path = scope["path"].rstrip("/")
    query = "?" * bool(scope["query_string"]) + quote(scope["query_string"], "&=%+")
    return "../" * (len(scope["path"]) - len(path)) + quote(path.rpartition("/")[2]) + query


class Gate:
    """The outermost layer of the application: it admits each request, and times it."""

    def __init__(self, app: ASGIApp, admission: Admission, settings: Settings, metrics: Metrics) -> None:
        self._app, self._admission, self._metrics = app, admission, metrics
        self._log_all = settings.log_level == "debug"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if status == _REDIRECT and "headers" in message:
                MutableHeaders(scope=message)["location"] = _without_last_slash(scope)
            await send(message)

        try:
            try:
                await self._admission.admit(scope)
            except Refusal as refusal:
                return await refused(refusal)(scope, receive, noting)
            return await self._app(scope, receive, noting)
        finally:
            # The route's name and never its path, so that a client cannot add series without end.
            route = getattr(scope.get("route"), "name", "other")
            seconds = perf_counter() - started
            self._metrics.answered(route, status, seconds)
            if self._log_all or status >= 500 or seconds > _SLOW_SECONDS:
                facts = {
                    "route": route,
                    "path": scope["path"][:200],
                    "status": status,
                    "seconds": round(seconds, 6),
                }
                _log.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra=facts)
