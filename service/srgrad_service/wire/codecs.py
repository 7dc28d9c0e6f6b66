"""A request's body in either codec. Both decode to a request and the columns of its items."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from srgrad_engine.backends.cost import reading_seconds
from srgrad_service.wire.arrow import MEDIA_TYPE
from srgrad_service.wire.arrow.reading import items_in, request_in
from srgrad_service.wire.arrow.streams import Streams
from srgrad_service.wire.decoding import decode, decoded_bytes
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch

_MEDIA_TYPE = MEDIA_TYPE.encode()
# A value of an Arrow table may become a Python object, which takes so many times its bytes.
_GROWTH = 6


def is_arrow(header: bytes | None) -> bool:
    """Whether a Content-Type or an Accept names Arrow's stream."""
    return header is not None and _MEDIA_TYPE in header.lower()


class Decoded(NamedTuple):
    """A request, and a function that checks its `items`.

    That takes about so many `seconds`, as does parsing their texts, and bytes of `memory`.
    """

    request: Any
    items: Callable[[], ItemColumns]
    seconds: float
    memory: int = 0


class JsonBody:
    """A body of `size` bytes, which takes about so many of `memory` once it is decoded."""

    # Decoding this much takes about a millisecond, which the event loop can spare.
    SMALL = 1 << 16

    def __init__(self, body: bytes | bytearray, limit: int) -> None:
        self._body, self.size = body, len(body)
        self.memory = decoded_bytes([body]) if len(body) > self.SMALL else 0

    def decode(self, model: type[BaseModel], most_items: int) -> Decoded:
        request = decode(model, self._body, most_items)
        count = len(request.items) if isinstance(request, Batch) else 1
        return Decoded(request, partial(ItemColumns.of_request, request), reading_seconds(count, self.size))


class ArrowBody:
    """As a `JsonBody`. Its `size` is that after decompression, which may be at most `limit`."""

    SMALL = 1 << 18

    def __init__(self, body: bytes | bytearray, limit: int) -> None:
        self._streams = Streams(body, limit)
        # The fields that are not columns are JSON, in the schema.
        schema = self._streams.schema_message
        self.size = max(len(body), self._streams.size, len(schema) * self.SMALL // JsonBody.SMALL)
        self.memory = self.size + (decoded_bytes([schema]) if self.size > self.SMALL else 0)

    def decode(self, model: type[BaseModel], most_items: int) -> Decoded:
        tables, size = self._streams.tables()
        request = request_in(model, tables, most_items)
        # Ids and thetas need next to no work. Whatever else an item has is checked or parsed as in JSON.
        has_items = "items" in model.model_fields
        quick = not has_items or set(tables[0].column_names) <= {"tree", "theta"}
        seconds = reading_seconds(tables[0].num_rows if has_items else 0, size) / (10 if quick else 1)
        return Decoded(request, partial(items_in, request, tables), seconds, _GROWTH * size)
