"""Getting bytes to the service and back."""

import http.client
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple, Protocol
from urllib.parse import urlsplit

from srgrad._errors import error_for


class Reply(NamedTuple):
    status: int
    content_type: str
    retry_after: str
    body: bytes


class Transport(Protocol):
    def exchange(self, method: str, target: str, body: bytes | IO[bytes], once: bool) -> Reply:
        """Raises OSError if no reply came. A request to be run only `once` gets a new connection."""

    def close(self) -> None: ...


class NotSent(OSError):
    """The request never left, so sending it again is safe whatever it does."""


class HttpTransport:
    """Kept-alive connections of `http.client`, whose calls take the least time of the libraries measured."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise error_for("invalid_request", f"{url!r} is not a URL such as http://127.0.0.1:8000")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._new = partial(
            kind, parts.hostname, port or kind.default_port, timeout=timeout, blocksize=1 << 18
        )
        self._prefix = parts.path.rstrip("/")
        self._headers: Mapping[str, str] = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._idle: deque[http.client.HTTPConnection] = deque()

    def _connection(self, fresh: bool) -> http.client.HTTPConnection:
        if not fresh:
            with suppress(IndexError):
                return self._idle.pop()
        connection = self._new()
        try:
            connection.connect()
        except OSError as error:
            raise NotSent(
                f"cannot connect to {connection.host}:{connection.port}: {error.strerror or error}"
            ) from error
        return connection

    def exchange(self, method: str, target: str, body: bytes | IO[bytes], once: bool) -> Reply:
        length = len(body) if isinstance(body, bytes) else body.seek(0, 2) - body.seek(0)
        connection = self._connection(fresh=once)
        try:
            # A refusal can arrive, and end the connection, before all of a large body has left.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(
                    method, self._prefix + target, body, {**self._headers, "Content-Length": str(length)}
                )
            response = connection.getresponse()
            headers = response.headers
            reply = Reply(
                response.status,
                headers.get("content-type", ""),
                headers.get("retry-after", ""),
                response.read(),
            )
        except BaseException as error:
            connection.close()
            # Whatever ended this connection has probably ended the idle ones too.
            self.close()
            if isinstance(error, http.client.HTTPException):
                raise OSError(f"the reply was cut short ({type(error).__name__})") from error
            raise
        if not response.will_close:
            self._idle.append(connection)
        return reply

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
