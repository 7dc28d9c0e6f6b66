"""A layer between a client's socket and uvicorn's HTTP protocol, which it knows only as asyncio does."""

import asyncio
import re
from contextlib import suppress
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_UPGRADE = re.compile(rb"\nupgrade(?=:)", re.IGNORECASE)
_UPGRADE_LENGTH = len(b"\nupgrade")


class _JoiningTransport:
    """Sends the head of a reply with the body that follows it at once, which wakes the client only once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self._soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines([self._head, data])
            self._head = b""
        elif data.startswith(b"HTTP/1.1 200 "):
            self._head = data
            self._soon(self._flush)
        else:
            self._transport.write(data)

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Position:
    """Follows the requests of a connection, to tell whether its next byte is in a body."""

    in_body = False

    def on_headers_complete(self) -> None:
        self.in_body = True

    def on_message_complete(self) -> None:
        self.in_body = False


class Connection(asyncio.Protocol):
    """One client's connection to a worker.

    Java and curl offer an upgrade to HTTP/2 with a request, and uvicorn would then drop that request's body.
    So the header `Upgrade` gets another name before uvicorn sees it.
    """

    def __init__(self, **given: Any) -> None:
        self._http: asyncio.Protocol = HttpToolsProtocol(**given)
        self._position, self._last = _Position(), b""
        self._parser = httptools.HttpRequestParser(self._position)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        joining = _JoiningTransport(cast(asyncio.Transport, transport))
        self._http.connection_made(cast(asyncio.Transport, joining))

    def data_received(self, data: bytes) -> None:
        passed, last = 0, self._last
        self._last = (last + data[-_UPGRADE_LENGTH:])[-_UPGRADE_LENGTH:]
        for name in () if self._position.in_body else _UPGRADE.finditer(last + data):
            if (colon := name.end() - len(last)) >= 0:
                self._pass_on(data[passed:colon])
                passed = colon
                if not self._position.in_body:
                    self._pass_on(b"-declined")
        self._pass_on(data[passed:])

    def _pass_on(self, data: bytes) -> None:
        # What is no HTTP gets its answer from uvicorn.
        with suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parser.feed_data(data)
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        """Told of a reset, uvicorn would keep the connection for all its idle time. HAProxy resets many."""
        self._http.connection_lost(None)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
