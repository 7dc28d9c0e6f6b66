"""`Client.local()`: the application itself, called in this process without HTTP."""

import asyncio
import io
import os
import shutil
import tempfile
import threading
import weakref
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import Message

from srgrad._transport import Formats, NotSent, Reply
from srgrad_service.hardware.kernels import prepare_kernels
from srgrad_service.http.unix import THREAD, UnixTransport, serve_on_socket
from srgrad_service.settings import Settings

_PART = 1 << 20


class LocalTransport:
    """The client's transport to a service in its own process.

    A fork leaves the service's threads behind, and its SQLite connection and locks unfit for use. So a forked
    or pickled copy calls this service while it is open, through a socket in a private folder.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None) -> None:
        prepare_kernels()
        # Importing these needs a supported system.
        from srgrad_service.http.app import create_app
        from srgrad_service.service import Service

        self._owner, self._data_dir = os.getpid(), Path(data_dir).absolute() if data_dir else None
        with ExitStack() as held:
            private = Path(tempfile.mkdtemp(prefix="srgrad-"))
            held.callback(shutil.rmtree, private, ignore_errors=True)
            self._socket, folder = private / "socket", self._data_dir or private / "data"
            alone = {"redis_url": None, "columns_url": None, "dask_scheduler": None, "api_key": None}
            service = Service(
                Settings().model_copy(update={"data_dir": folder, "workers": 1, "host": "127.0.0.1", **alone})
            )
            held.callback(service.close)
            self._app = create_app(service, described=False)
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[self._loop], name=THREAD, daemon=True).start()
            held.callback(self._loop.call_soon_threadsafe, self._loop.stop)
            held.enter_context(serve_on_socket(self._app, self._socket, self._loop))
            self._closing = weakref.finalize(self, _close, self._owner, held.pop_all())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copy, (self._socket, self._data_dir)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def exchange(
        self, method: str, target: str, body: bytes | IO[bytes], once: bool, formats: Formats
    ) -> Reply:
        if self._owner != os.getpid():
            return UnixTransport(self._socket).exchange(method, target, body, once, formats)
        if not self._closing.alive:
            raise OSError("the local client has been closed")
        answer = asyncio.run_coroutine_threadsafe(self._call(method, target, body, formats), self._loop)
        try:
            return answer.result()
        finally:
            # After Ctrl-C this stops the work.
            answer.cancel()

    async def _call(self, method: str, target: str, body: bytes | IO[bytes], formats: Formats) -> Reply:
        file = io.BytesIO(body) if isinstance(body, bytes) else body
        length, sent = file.seek(0, 2) - file.seek(0), False
        messages: list[Message] = []

        async def receive() -> Message:
            nonlocal sent
            if sent:
                await asyncio.Future()
            part = file.read(_PART)
            sent = len(part) < _PART
            return {"type": "http.request", "body": part, "more_body": not sent}

        async def send(message: Message) -> None:
            messages.append(message)

        path, _, query = target.partition("?")
        scope = {"type": "http", "method": method, "path": unquote(path), "query_string": query.encode()}
        headers = [
            (b"content-length", b"%d" % length),
            *((name.lower().encode(), kind) for name, kind in formats),
        ]
        await self._app(scope | {"headers": headers}, receive, send)
        start, *parts = messages
        return Reply(start["status"], Headers(raw=start["headers"]), b"".join(part["body"] for part in parts))

    def close(self) -> None:
        self._closing()


class _Copy(UnixTransport):
    """A pickled `LocalTransport`. Once the original has gone, it opens the same `data_dir` itself."""

    def __init__(self, socket: Path, data_dir: Path | None) -> None:
        super().__init__(socket)
        self._data_dir = data_dir

    def exchange(
        self, method: str, target: str, body: bytes | IO[bytes], once: bool, formats: Formats
    ) -> Reply:
        try:
            return super().exchange(method, target, body, once, formats)
        except NotSent:
            if not self._data_dir:
                raise
        with _reopening:
            reopened = _reopened(self._data_dir)
        return reopened.exchange(method, target, body, once, formats)


# A process pool unpickles a dataset for every task. The copies in one process share a service.
_reopened, _reopening = cache(LocalTransport), threading.Lock()


def _close(owner: int, held: ExitStack) -> None:
    if os.getpid() == owner:
        held.close()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    if ending := asyncio.all_tasks(loop):
        loop.run_until_complete(asyncio.wait(ending))
    loop.close()
