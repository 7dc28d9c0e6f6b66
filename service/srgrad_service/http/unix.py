"""Both ends of the Unix socket by which other processes reach a local client's service."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import IO
from weakref import WeakSet

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from srgrad._transport import Formats, NotSent, Reply, converse

_BACKLOG = 1024
_listeners: WeakSet[socket.socket] = WeakSet()


def _leave_listeners() -> None:
    """A child that kept one open would wait on it for ever once its parent had gone."""
    for listener in _listeners:
        listener.close()


@contextmanager
def serve_on_socket(app: ASGIApp, path: Path, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """`loop` runs in another thread."""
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
    config = Config(app, ws="none", interface="asgi3", log_config=None, proxy_headers=False)
    config.load()
    state = ServerState()

    def protocol() -> HttpToolsProtocol:
        made = HttpToolsProtocol(config, state, {})
        # The option of this name would silence every other uvicorn in the process too.
        made.access_log = False
        return made

    starting = loop.create_server(protocol, sock=listener, backlog=_BACKLOG)
    server = asyncio.run_coroutine_threadsafe(starting, loop).result()

    def stop() -> None:
        server.close()
        for connection in list(state.connections):
            # Closing alone ends nothing while a forked process holds the same socket.
            with suppress(OSError):
                connection.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            connection.transport.close()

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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_listeners)
