"""What every request passes through: authentication, metrics and the log."""

import hmac
import logging
from http import HTTPStatus
from time import perf_counter
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from srgrad_engine.errors import Refusal
from srgrad_service.http.origins import Origins
from srgrad_service.http.problems import refused
from srgrad_service.metrics import Metrics
from srgrad_service.settings import Settings
from srgrad_service.wire.errors import Forbidden, Unauthorized

_OPEN = ("/healthz", "/readyz")
_SLOW_SECONDS = 1.0
_REDIRECT = HTTPStatus.TEMPORARY_REDIRECT.value
_log = logging.getLogger(__name__)


def _without_last_slash(scope: Scope) -> str:
    """As a relative address, which holds behind a proxy with another scheme or a prefix."""
    path = scope["path"].rstrip("/")
    query = "?" * bool(scope["query_string"]) + quote(scope["query_string"], "&=%+")
    return "../" * (len(scope["path"]) - len(path)) + quote(path.rpartition("/")[2]) + query


class Gate:
    """The outermost layer of the application: it checks the API key or the origin, and times each request."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._origins = Origins(settings)
        self._log_all = settings.log_level == "debug"
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    def _refusal(self, scope: Scope) -> Refusal | None:
        if scope["path"] in _OPEN:
            return None
        headers = dict(scope["headers"])
        if self._key is None:
            objection = self._origins.objection(headers.get(b"origin"), headers.get(b"host"))
            return Forbidden(objection) if objection else None
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self._key):
            return None
        return Unauthorized("send the header Authorization: Bearer KEY")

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

        refusal = self._refusal(scope)
        app = refused(refusal) if refusal else self._app
        try:
            return await app(scope, receive, noting)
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
