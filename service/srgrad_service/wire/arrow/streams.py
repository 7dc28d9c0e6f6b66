"""Reading IPC streams that nobody vouches for: their size is checked before anything is unpacked."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srgrad_engine.errors import InvalidRequest, TooLarge, quoted

# Each message costs some microseconds of Python, however little it holds.
_MOST_MESSAGES = 20_000
_NUMBERS = pa.types.is_floating, pa.types.is_integer
_TEXTS = pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view
_LISTS = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list


def is_number(kind: Any) -> bool:
    return any(test(kind) for test in _NUMBERS)


def is_text(kind: Any) -> bool:
    """Whether a type is one of Arrow's for text, or a dictionary of such."""
    return any(test(kind.value_type if pa.types.is_dictionary(kind) else kind) for test in _TEXTS)


def is_list(kind: Any) -> bool:
    return any(test(kind) for test in _LISTS)


class _Flatbuffer(NamedTuple):
    """A table in a message's metadata. pyarrow tells what a batch holds only after it has unpacked it."""

    data: bytes
    at: int

    def number(self, code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, self.data, at)[0])

    def field(self, index: int) -> int:
        """Where a field lies, or 0 if it is absent."""
        fields = self.at - self.number("i", self.at)
        offset = self.number("H", fields + 4 + 2 * index) if 4 + 2 * index < self.number("H", fields) else 0
        return self.at + offset if offset else 0

    def child(self, index: int) -> "_Flatbuffer":
        return _Flatbuffer(self.data, self.field(index) + self.number("I", self.field(index)))


def _batch_of(message: Any) -> _Flatbuffer:
    """The RecordBatch table of a message that holds a record batch or a dictionary."""
    root = _Flatbuffer(message.metadata.to_pybytes(), 0)
    header = root._replace(at=root.number("I", 0)).child(2)
    return header.child(1) if message.type == "dictionary" else header


def rows_of(message: Any) -> int:
    """The number of rows in a record batch's message."""
    batch = _batch_of(message)
    return batch.number("q", batch.field(0)) if batch.field(0) else 0


def _unpacked_size(message: Any) -> int:
    """The bytes of a message's buffers. If they are compressed, each begins with its own true length."""
    if message.type == "schema" or not (batch := _batch_of(message)).field(3):
        return len(message.body or b"")
    at = batch.child(2).at
    spans = struct.iter_unpack("<qq", batch.data[at + 4 : at + 4 + 16 * batch.number("I", at)])
    body = memoryview(message.body or b"")
    return sum(max(struct.unpack_from("<q", body, first)[0], length) for first, length in spans if length)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, EOFError, OverflowError, struct.error) as error:
        raise InvalidRequest(f"the body is not a valid Arrow IPC stream: {error!s:.200}") from None


class Streams:
    """The streams that a body holds end to end. Their buffers take `size` bytes, at most `limit`."""

    def __init__(self, body: bytes | bytearray, limit: int) -> None:
        self._body, self._limit, self._starts, self.size = pa.py_buffer(body), limit, list[int](), 0
        source, count = pa.BufferReader(self._body), 0
        with _reading():
            while not self._starts or source.tell() < len(body):
                self._starts.append(end := source.tell())
                for message in pa.ipc.MessageReader.open_stream(source):
                    self.size, end, count = self.size + _unpacked_size(message), source.tell(), count + 1
                    if count == 1:
                        self.schema_message = bytes(body[:end])
                    if count > _MOST_MESSAGES:
                        raise TooLarge(f"a body may have {_MOST_MESSAGES:,} record batches; send longer ones")
                if source.tell() == end or end == self._starts[-1]:
                    raise InvalidRequest(
                        "the Arrow stream is cut short: it lacks its schema or its end marker"
                    )
        self._require_room(self.size)

    def _require_room(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"this route takes a body of {self._limit:,} bytes; unpacked, this has {size:,}")

    def tables(self) -> tuple[list[Any], int]:
        """Read and validate each stream. Also returns how many bytes their values take when written out."""
        with _reading():
            tables = [pa.ipc.open_stream(self._body[start:]).read_all() for start in self._starts]
            size = 0
            for table in tables:
                # Some types state a length that no buffer bears out.
                self._require_room(table.num_rows)
                table.validate(full=True)
                if len(set(table.column_names)) < table.num_columns:
                    raise InvalidRequest("two columns of the Arrow table have one name")
                for name, column in zip(table.column_names, table.columns, strict=True):
                    size += sum(_written_size(name, chunk) for chunk in column.chunks)
        self._require_room(size)
        return tables, size


def _lengths(texts: Any) -> Any:
    """The bytes of each text. Views may overlap, and begin with their lengths."""
    if not pa.types.is_string_view(texts.type):
        return pc.binary_length(texts)
    views = np.frombuffer(texts.buffers()[1] or b"", np.uint32, 4 * len(texts), 16 * texts.offset)
    return pa.array(views[::4], mask=texts.is_null().to_numpy(zero_copy_only=False))


def _written_size(name: str, array: Any) -> int:
    """The bytes that an array's values take once nothing in it is shared, with 8 for each number or null."""
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return int(array.get_total_buffer_size())
    if is_list(kind):
        return 4 * len(array) + _written_size(name, array.values)
    if is_number(kind) or pa.types.is_null(kind) or pa.types.is_boolean(kind):
        return 8 * len(array)
    if is_text(kind):
        shared = pa.types.is_dictionary(kind)
        lengths = _lengths(array.dictionary).take(array.indices) if shared else _lengths(array)
        return 4 * len(array) + int(pc.sum(lengths).as_py() or 0)
    if pa.types.is_dictionary(kind) and is_number(kind.value_type):
        return 8 * len(array)
    if pa.types.is_struct(kind):
        return 8 * len(array) + sum(_written_size(of.name, array.field(at)) for at, of in enumerate(kind))
    raise InvalidRequest(
        f"the column {quoted(name)} has the type {kind!s:.80}; send numbers, text, lists or structs"
    )
