"""Requests and replies as Arrow streams, which cost far less than JSON once they hold many numbers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from srgrad._options import Floats

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
_FIELDS, _END = b"srgrad", b"\xff\xff\xff\xff\0\0\0\0"
_VECTORS = pa.list_(pa.float64())
_KINDS = {"expression": pa.string(), "tree": pa.string(), "theta": _VECTORS}


class Rows(NamedTuple):
    """A field that is a matrix. In Arrow it is a table with these `names`, or with one column of lists."""

    matrix: Floats
    names: Sequence[str] | str

    def columns(self) -> dict[str, Any]:
        if not isinstance(self.names, str):
            return dict(zip(self.names, map(pa.array, self.matrix.T), strict=True))
        values = self.matrix.ravel()
        return {self.names: vectors(values, np.arange(len(self.matrix) + 1) * self.matrix.shape[1])}


def vectors(values: Floats, offsets: Any) -> Any:
    """A column of lists, from their values end to end. As in JSON, NaN is sent as null."""
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values, from_pandas=True))


def item_columns(items: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """The items as columns, unless some have more than a text or an id, and a list for theta."""
    names = set[str]().union(*items)
    if not names <= _KINDS.keys():
        return None
    columns = {name: list(map(dict.get, items, repeat(name))) for name in sorted(names)}  # type: ignore[arg-type]
    if not set(map(type, columns.get("theta", ()))) <= {list, tuple, np.ndarray, type(None)}:
        return None
    try:
        return {name: pa.array(values, _KINDS[name], from_pandas=True) for name, values in columns.items()}
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        # The service says what is wrong with an item, and answers the others.
        return None


def streams(fields: bytes, tables: Sequence[Mapping[str, Any]]) -> bytes:
    """Write tables end to end. The first has the request's other `fields`, which are JSON."""
    parts: list[Any] = []
    for columns in tables:
        batch = pa.RecordBatch.from_pydict(columns, metadata=None if parts else {_FIELDS: fields})
        parts += [batch.schema.serialize(), batch.serialize(), _END]
    return b"".join(parts)


class ResultColumns:
    """A batch's results. They iterate as the objects that JSON has, but without fields that are null."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def column(self, name: str) -> Any:
        return _whole(self._table.column(name))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = zip(self._table.column_names, self._table.columns, strict=True)
        return iter(_objects(self._table.num_rows, dict(columns)))


def document_of(body: bytes) -> dict[str, Any]:
    """Read a reply. Its columns of numbers become arrays, which may be read-only."""
    try:
        if not body.endswith(_END):
            raise ValueError("the Arrow stream lacks its end")
        table = pa.ipc.open_stream(body).read_all()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(error) from error
    if not (fields := (table.schema.metadata or {}).get(_FIELDS)):
        return {"results": ResultColumns(table)}
    document: dict[str, Any] = orjson.loads(fields)
    for name, column in zip(table.column_names, map(_whole, table.columns), strict=True):
        if column.type == pa.float64():
            document[name] = numbers_in(column)
        elif column.type == _VECTORS and len(column) and not column.null_count:
            document[name] = numbers_in(column.flatten()).reshape(len(column), len(column[0]))
        else:
            document[name] = _listed(name, column)
    return document


def _whole(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_in(column: Any) -> Floats:
    """Convert a column of numbers to an array, with NaN for a null."""
    numbers: Floats = column.to_numpy(zero_copy_only=False)
    return numbers


def _objects(count: int, columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, column in columns.items():
        values = _listed(name, _whole(column)) if column.null_count < count else ()
        for fields, value in zip(objects, values, strict=False):
            if value is not None:
                fields[name] = value
    return objects


def _listed(name: str, column: Any) -> list[Any]:
    """A column's values. Vectors and matrices of numbers are views of one array."""
    listed: list[Any] = []
    if column.type == _VECTORS:
        values = numbers_in(column.values)
        listed = [values[begin:end] for begin, end in pairwise(column.offsets.to_pylist())]
    elif column.type == pa.list_(_VECTORS):
        values, rows = numbers_in(column.values.values), column.offsets.to_numpy()
        spans = zip(
            pairwise(column.values.offsets.to_numpy()[rows].tolist()), np.diff(rows).tolist(), strict=True
        )
        listed = [values[begin:end].reshape(height, -1 if height else 0) for (begin, end), height in spans]
    elif name == "report":
        listed += _objects(len(column), dict(zip(column.type.names, column.flatten(), strict=True)))
    elif name == "cause":
        # Only a system's has a time.
        listed = column.to_pylist()
        for cause in filter(None, listed):
            if cause["time"] is None:
                del cause["time"]
    else:
        return list(column.to_pylist())
    for item in np.flatnonzero(column.is_null()).tolist() if column.null_count else ():
        listed[item] = None
    return listed
