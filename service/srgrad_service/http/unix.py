"""Both ends of the Unix socket by which other processes reach a local client's service."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from starlette.types import ASGIApp
from uvicorn import Config, Server

from srgrad._transport import Formats, NotSent, Reply, converse
from srgrad_service.http.connection import Connection

THREAD = "srgrad-local"
_BACKLOG = 1024
_listeners: WeakSet[socket.socket] = WeakSet()


def _leave_listeners() -> None:
    """A child that kept one open would wait on it for ever once its parent had gone."""
    for listener in _listeners:
        listener.close()


@contextmanager
def serve_on_socket(app: ASGIApp, path: Path, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """`loop` runs in a thread of the name `THREAD`. The server's task ends shortly after this does."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
    except OSError:
        # The path may be too long for a socket. Only copies need one, and they say why they cannot connect.
        listener.close()
        yield
        return
    listener.listen(_BACKLOG)
    _listeners.add(listener)

    class Noted(Connection):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            self._socket = transport.get_extra_info("socket")
            connections.add(self)
            super().connection_made(transport)

        def end(self) -> None:
            """Closing alone ends nothing while a forked process holds the same socket."""
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    connections: WeakSet[Noted] = WeakSet()
    quiet: dict[str, Any] = {"ws": "none", "lifespan": "off", "log_config": None, "proxy_headers": False}
    server = Server(Config(app, http=Noted, interface="asgi3", workers=1, backlog=_BACKLOG, **quiet))
    asyncio.run_coroutine_threadsafe(server.serve([listener]), loop)

    def stop() -> None:
        server.should_exit = True
        for connection in connections:
            connection.end()

    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop)


class UnixTransport:
    """A client's transport to that socket.

    Each request has its own connection: a process forked meanwhile would keep an idle one from closing.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def exchange(
        self, method: str, target: str, body: bytes | IO[bytes], once: bool, formats: Formats
    ) -> Reply:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            try:
                connection.sock.connect(str(self._path))
            except OSError as error:
                raise NotSent(
                    "cannot reach the local client that this one is a copy of, which must still be open:"
                    f" {error.strerror or error}"
                ) from error
            return converse(connection, method, target, body, {"Connection": "close", **dict(formats)})

    def close(self) -> None:
        """It holds nothing open."""


# The options that silence uvicorn would do so for every other server in the user's process too.
for _logger in ("uvicorn.access", "uvicorn.error"):
    logging.getLogger(_logger).addFilter(lambda record: record.threadName != THREAD)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_listeners)
