"""uvicorn's HTTP connection, with three changes. They rest on its internals, so its version is pinned."""

import asyncio
from typing import Any, cast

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

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # A POST's reply is never streamed, so its body follows its head at once.
        if self.scope["method"] == "POST":
            self.cycle.transport = cast(asyncio.Transport, _ReplyWriter(self.transport))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        cast(dict[str, Any], self.scope)[ARRIVED] = True

    def connection_lost(self, exc: Exception | None) -> None:
        """After a reset, uvicorn would keep this until its keep-alive timer ends. HAProxy resets many."""
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
