"""uvicorn's HTTP connection, with four changes. They rest on its internals, so its version is pinned."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from srgrad_service.http.bodies import ARRIVED

_CONTINUE = b"HTTP/1.1 100 "


class _ReplyWriter:
    """Stands for the transport in one reply. It sends the head with the body, which wakes the client once."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines([self._head, data])
            self._head = b""
        elif self._head is None and not data.startswith(_CONTINUE):
            self._head = data
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    """One client's connection to a worker."""

    _declined = b""

    def data_received(self, data: bytes) -> None:
        """The parser drops the body of a request that offers an upgrade, so that is read again without it."""
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data, self._declined = self._declined + data[upgrade.args[0] :], b""
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and (method := self.parser.get_method()) != b"CONNECT":
            first = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
            kept = (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
            self._declined = b"\r\n".join([first, *kept, b"", b""])
            return
        super().on_headers_complete()
        # A POST's reply is never streamed, so its body follows its head at once.
        if self.scope["method"] == "POST":
            self.cycle.transport = cast(asyncio.Transport, _ReplyWriter(self.transport))

    def on_message_complete(self) -> None:
        if not self._declined:
            super().on_message_complete()
            cast(dict[str, Any], self.scope)[ARRIVED] = True

    def connection_lost(self, exc: Exception | None) -> None:
        """After a reset, uvicorn would keep this until its keep-alive timer ends. HAProxy resets many."""
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
