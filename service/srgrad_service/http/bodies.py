"""Reading a request's body, within limits on its size and on its pauses."""

import asyncio
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from srgrad_engine.errors import TooLarge
from srgrad_service.wire.errors import RequestTimeout


def declared_length(scope: Scope) -> int | None:
    for name, value in scope["headers"]:
        if name == b"content-length":
            return int(value)
    return None


def _too_long(limit: int) -> TooLarge:
    return TooLarge(f"this route takes a body of {limit:,} bytes; this has more")


async def body_parts(scope: Scope, receive: Receive, limit: int, patience: float) -> AsyncIterator[bytes]:
    """Each kilobyte must arrive within `patience` seconds, so that a trickle counts as a stall."""
    if (declared_length(scope) or 0) > limit:
        raise _too_long(limit)
    clock = asyncio.get_running_loop().time
    size, more, due, size_when_due = 0, True, clock() + patience, 1024
    while more:
        try:
            async with asyncio.timeout_at(due):
                message = await receive()
        except TimeoutError:
            raise RequestTimeout(f"the body stalled for {patience:g} s, after {size:,} bytes") from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        part, more = message.get("body", b""), message.get("more_body", False)
        size += len(part)
        if size > limit:
            raise _too_long(limit)
        yield part
        if more and size >= size_when_due:
            due, size_when_due = clock() + patience, size + 1024


async def small_body(scope: Scope, receive: Receive, limit: int, patience: float) -> bytes:
    return b"".join([part async for part in body_parts(scope, receive, limit, patience)])
