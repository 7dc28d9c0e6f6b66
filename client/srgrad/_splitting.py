"""Cutting data into parts that can each be registered, without holding a file in memory."""

import gzip
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from srgrad._errors import error_for
from srgrad._tables import as_table, streamed, with_last_as_y

# Registers one part, and gives the number of rows that it held.
Send: TypeAlias = Callable[[IO[bytes]], int]

_FILLED = re.compile(r'[^\s,;|"]')
_COMMENT = re.compile(r"\s*#(?!N/A)")
_NUMBER_FIRST = re.compile(r'\s*"?[-+−.0-9]')
# The header is looked for in so many lines.
_LONGEST_OPENING = 200


def send_table(schema: Any, batches: Iterable[Any], size: int, send: Send) -> None:
    """Send a table's batches in parts whose columns take `size` bytes."""
    rows = max(size // (8 * max(len(schema), 1)), 1)

    def numbered() -> Iterator[tuple[int, Any]]:
        seen = 0
        for batch in batches:
            while len(batch):
                piece = batch.slice(0, rows - seen % rows)
                batch = batch.slice(rows - seen % rows)
                yield seen // rows, piece
                seen += len(piece)

    for _, pieces in groupby(numbered(), key=lambda pair: pair[0]):
        with streamed(schema, (piece for _, piece in pieces)) as part:
            send(part)


def send_file(path: Path, encoding: str | None, size: int, send: Send) -> None:
    """Send a file in parts. Text without an `encoding` is sent whole, as a workbook is."""
    with path.open("rb") as file:
        head = file.read(6)
    try:
        if head.startswith(b"PAR1"):
            parquet = pyarrow.parquet.ParquetFile(path)
            send_table(parquet.schema_arrow, parquet.iter_batches(), size, send)
        elif head == b"ARROW1":
            reader = pa.ipc.open_file(pa.memory_map(str(path)))
            send_table(reader.schema, map(reader.get_batch, range(reader.num_record_batches)), size, send)
        elif head.startswith(b"\xff\xff\xff\xff"):
            stream = pa.ipc.open_stream(pa.memory_map(str(path)))
            send_table(stream.schema, stream, size, send)
        elif head == b"\x93NUMPY":
            _send_array(np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=1 << 19), size, send)
        elif head.startswith(b"PK\x03\x04") or encoding is None:
            with path.open("rb") as whole:
                send(whole)
        else:
            # Bytes that are wrong pass through as they are, for the service to refuse.
            with (gzip.open if head.startswith(b"\x1f\x8b") else open)(
                path, "rt", encoding=encoding, errors="surrogateescape", newline=""
            ) as text:
                _send_text(_records(text), encoding, size, send)
    except LookupError as error:
        raise error_for("invalid_request", f"encoding: {error}") from None
    except (pa.ArrowException, gzip.BadGzipFile, EOFError, UnicodeError) as error:
        raise error_for("invalid_dataset", f"{path.name} is cut short or damaged: {error}") from None


def _send_array(array: Any, size: int, send: Send) -> None:
    step = 1 << 16
    tables = (as_table(array[start : start + step], {}) for start in range(0, max(len(array), 1), step))
    named = tables if array.dtype.names else map(with_last_as_y, tables)
    first = next(named)
    send_table(first.schema, chain([first], named), size, send)


def _records(lines: Iterable[str]) -> Iterator[str]:
    """Join lines into the records that are not empty. A quoted cell may hold line ends."""
    held: list[str] = []
    quotes = 0
    for line in lines:
        held.append(line)
        quotes += 0 if _COMMENT.match(line) and not quotes % 2 else line.count('"')
        if quotes % 2 == 0:
            record = "".join(held)
            held.clear()
            if _FILLED.search(record.removeprefix("\ufeff")):
                yield record
    if held:
        yield "".join(held)


def _send_text(records: Iterator[str], encoding: str, size: int, send: Send) -> None:
    """Send text in parts that each repeat the titles and header: the first's records that were no rows."""
    opening = list(islice(records, _LONGEST_OPENING))
    # Where the rows begin with labels, one that begins with # is a row too.
    numeric = any(map(_NUMBER_FIRST.match, opening[len(opening) // 2 :]))

    def counts(record: str) -> bool:
        return not _COMMENT.match(record) or (not numeric and record.lstrip()[1:2].isalnum())

    records, above = chain(opening, records), None
    for first in records:
        if above is not None and not counts(first):
            continue
        with io.TextIOWrapper(TemporaryFile(), encoding, "surrogateescape", newline="") as part:
            written, count = part.write("".join(above or ())), 0
            for taken, record in enumerate(chain([first], records), 1):
                written += part.write(record)
                count += counts(record)
                if written >= size and taken >= len(opening):
                    break
            part.flush()
            rows = send(part.buffer)
        if above is None:
            places = [place for place, record in enumerate(opening) if counts(record)]
            above = opening[: places[count - rows]] if 0 <= count - rows < len(places) else None
        elif rows != count:
            above = None
        if above is None:
            raise error_for("invalid_dataset", "the file cannot be cut between its lines; save it as Parquet")
