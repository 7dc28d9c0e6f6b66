"""Getting bytes to the service and back, by `http.client`, which costs a small request the least time."""

import os
import ssl
import time
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from multiprocessing.connection import wait
from typing import IO, Any, NamedTuple, Protocol, TypeAlias
from urllib.parse import quote, urlsplit

from srgrad._errors import error_for

_PART = 1 << 18
# A router may forget an idle connection without a word, and a request on it would wait in vain.
_LONGEST_IDLE = 30
# Looking whether a connection is still open would slow a tight loop of small requests.
_JUST_USED = 0.01
# Without keys, a server's queues are fair between the programs that name themselves so.
_PROGRAM = os.urandom(8).hex().encode()


# Any headers that name the formats of a request's body and of its reply, other than JSON.
Formats: TypeAlias = tuple[tuple[str, bytes], ...]


class Reply(NamedTuple):
    """An HTTP response. The names of its headers are in lower case."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Transport(Protocol):
    """A way to exchange requests and replies with a service. It can be pickled, and used after a fork."""

    def exchange(
        self, method: str, target: str, body: bytes | IO[bytes], once: bool, formats: Formats
    ) -> Reply:
        """Raises OSError if no reply came. A request to be run only `once` gets a new connection."""

    def close(self) -> None: ...


class NotSent(OSError):
    """The request never left, so sending it again is safe whatever it does."""


class _FinalResponse(HTTPResponse):
    """Of the interim replies, such as 103, `http.client` itself skips only 100."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


def _send_at_once(connection: HTTPConnection, *request: Any) -> None:
    """`http.client` writes the head and the body apart, which wakes the server twice."""
    parts: list[Any] = []
    connection.send = parts.append  # type: ignore[method-assign,assignment]
    try:
        connection.request(*request)
    finally:
        del connection.send
    connection.send(b"".join(parts))


def converse(
    connection: HTTPConnection, method: str, target: str, body: bytes | IO[bytes], headers: Mapping[str, Any]
) -> Reply:
    """One request and its reply. The connection is left open only if it can carry another."""
    kind, length = (
        ("application/json", len(body))
        if isinstance(body, bytes)
        else ("application/octet-stream", body.seek(0, os.SEEK_END) - body.seek(0))
    )
    described: dict[str, Any] = {"Content-Type": kind, "Content-Length": length} if length else {}
    connection.blocksize, connection.response_class, reusable = _PART, _FinalResponse, False
    try:
        sent = False
        # A refusal can arrive, and end the connection, before all of a large body has left.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            small = isinstance(body, bytes) and length <= _PART
            send = _send_at_once if small else HTTPConnection.request
            send(connection, method, target, body if length else None, {**described, **headers})
            sent = True
        with connection.getresponse() as response:
            named = {name.lower(): value for name, value in response.headers.raw_items()}
            reply = Reply(response.status, named, response.read())
        reusable = sent
        return reply
    except HTTPException as error:
        raise OSError(f"the reply is cut short, or is not HTTP: {error!r:.100}") from error
    finally:
        if not reusable:
            connection.close()


def _close_all(connections: deque[tuple[HTTPConnection, float]]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop()[0].close()


class HttpTransport:
    """A `Transport` over a pool of kept-alive connections."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._arguments = url, api_key, timeout
        api_key = api_key or os.environ.get("SRGRAD_API_KEY")
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]
            # This only checks the name, and connects to nothing.
            HTTPConnection(host.encode("idna").decode(), port)
        except (ValueError, KeyError, HTTPException):
            host = ""
        if not host or parts.scheme not in ("http", "https"):
            raise error_for("invalid_request", f"{url!r} is not a URL such as http://127.0.0.1:8000")
        if api_key and not api_key.isprintable():
            raise error_for("invalid_request", "the API key holds a line end or another control character")
        self._new: partial[HTTPConnection] = (
            partial(HTTPSConnection, host, port, timeout=timeout, context=ssl.create_default_context())
            if parts.scheme == "https"
            else partial(HTTPConnection, host, port, timeout=timeout)
        )
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self._headers = {"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
        self._headers["Srgrad-Client"] = _PROGRAM
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        self._owner = os.getpid()
        weakref.finalize(self, _close_all, self._idle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._arguments

    def _connection(self, fresh: bool) -> HTTPConnection:
        if self._owner != os.getpid():
            # After a fork, parent and child would read each other's replies.
            self.close()
            self._owner = os.getpid()
        with suppress(IndexError):
            while not fresh:
                connection, since = self._idle.pop()
                idle = time.time() - since
                # An idle connection has something to read only if the other end has closed it.
                if idle < _JUST_USED or (idle < _LONGEST_IDLE and not wait([connection.sock], 0)):
                    return connection
                connection.close()
        connection = self._new()
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            cause = error.strerror or error
            raise NotSent(f"cannot connect to {connection.host}:{connection.port}: {cause}") from error
        return connection

    def exchange(
        self, method: str, target: str, body: bytes | IO[bytes], once: bool, formats: Formats = ()
    ) -> Reply:
        connection = self._connection(fresh=once)
        try:
            reply = converse(connection, method, self._prefix + target, body, self._headers | dict(formats))
        except OSError:
            # Whatever ended this connection has probably ended the idle ones too.
            self.close()
            raise
        if connection.sock and not once:
            self._idle.append((connection, time.time()))
        else:
            connection.close()
        return reply

    def close(self) -> None:
        _close_all(self._idle)


@lru_cache(maxsize=16)
def _unpickled(url: str, api_key: str | None, timeout: float) -> HttpTransport:
    """A process pool unpickles a dataset for every task. The copies share their connections."""
    return HttpTransport(url, api_key, timeout)
