"""Parquet, Arrow IPC and .npy. Each states its size, which is checked before anything is decompressed."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from srgrad_engine.errors import InvalidDataset, TooLarge
from srgrad_service.datasets.intake.sheet import CELLS_AT_ONCE, Cells, Sheet, check_size, default_names
from srgrad_service.wire.arrow.streams import rows_of

# Enough for the names of ten thousand fields.
_LONGEST_NPY_HEADER = 1 << 19


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise InvalidDataset(
            f"the file has a column of a type that cannot be read ({str(error)[:100]}); cast it to Float64"
        ) from None
    except (pa.ArrowException, OSError, ValueError, EOFError, SyntaxError, struct.error, TokenError) as error:
        raise InvalidDataset(
            f"the file begins as {kind} but is cut short or damaged ({type(error).__name__})"
        ) from None


def _sheet(kind: str, schema: Any, batches: Iterable[Any]) -> Sheet:
    def columns() -> Iterator[Sequence[Cells]]:
        step = max(CELLS_AT_ONCE // max(len(schema), 1), 1)
        with _reading(kind):
            for batch in batches:
                batch.validate(full=True)
                yield from (batch.slice(start, step).columns for start in range(0, len(batch), step))

    frame = schema.pandas_metadata
    index = frame.get("index_columns") if isinstance(frame, dict) else None
    return Sheet(schema.names, columns(), [name for name in index or () if isinstance(name, str)])


def read_parquet(path: Path, limit: int) -> Sheet:
    with _reading("Parquet"):
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        facts = file.metadata
        check_size(facts.num_rows, facts.num_columns, limit)
        if sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups)) > 2 * limit:
            raise TooLarge(f"a dataset may have {limit:,} bytes after decompression; this has more")
        rows = max(CELLS_AT_ONCE // max(facts.num_columns, 1), 1)
        return _sheet("Parquet", file.schema_arrow, file.iter_batches(rows, use_threads=False))


def read_arrow_file(path: Path, limit: int) -> Sheet:
    with _reading("Arrow IPC"):
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        check_size(reader.count_rows(), len(reader.schema), limit)
        return _sheet("Arrow IPC", reader.schema, map(reader.get_batch, range(reader.num_record_batches)))


def read_arrow_stream(path: Path, limit: int) -> Sheet:
    with _reading("Arrow IPC"):
        reader = pa.ipc.open_stream(pa.memory_map(str(path)))
        messages = pa.ipc.MessageReader.open_stream(pa.memory_map(str(path)))
        rows = sum(rows_of(message) for message in messages if message.type == "record batch")
        check_size(rows, len(reader.schema), limit)
        return _sheet("Arrow IPC", reader.schema, reader)


def read_npy(path: Path, limit: int) -> Sheet:
    with _reading("a .npy array of numbers"):
        array = np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=_LONGEST_NPY_HEADER)
    if array.ndim != 1 and (array.ndim != 2 or array.dtype.names):
        raise InvalidDataset(
            f"a .npy array must be rows × columns, or a list of records; this has shape {array.shape}"
        )
    if not array.size:
        raise InvalidDataset("the dataset has no rows")
    fields = array.dtype.names
    width = len(fields) if fields else array.size // len(array)
    check_size(len(array), width, limit)
    if width > CELLS_AT_ONCE:
        raise TooLarge(f"the array has {width:,} columns; does it hold a column in each row?")
    if fields and any(array.dtype[name].shape for name in fields):
        raise InvalidDataset("each field of a .npy record must be one number")
    step = CELLS_AT_ONCE // width
    parts = (np.asarray(array[start : start + step]) for start in range(0, len(array), step))
    if fields:
        return Sheet(list(fields), ([part[name] for name in fields] for part in parts))
    return Sheet(default_names(width), (list(part.reshape(len(part), width).T) for part in parts))
