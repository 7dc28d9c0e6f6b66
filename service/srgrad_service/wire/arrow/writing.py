"""From a reply's columns to an Arrow stream, whose types are those that `replies.py` declares."""

from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import orjson
import pyarrow as pa

from srgrad_engine.arrays import Ints, Ragged, offsets_of
from srgrad_service.wire.arrow import FIELDS
from srgrad_service.wire.decoding import encode
from srgrad_service.wire.results import ByTarget, Coded, Column, Matrices, Results, Scattered, Sparse

_SCALARS = {float: pa.float64(), int: pa.int64(), str: pa.string()}
# No other thread runs while Python's values are converted, so that is done for so many at a time.
_AT_ONCE = 2000
_END = b"\xff\xff\xff\xff\0\0\0\0"


@cache
def _type_of(annotation: Any) -> Any:
    """The Arrow type for an annotation. A choice of objects has all their fields, and any other its first."""
    origin, arguments = (
        get_origin(annotation),
        [kind for kind in get_args(annotation) if kind is not NoneType],
    )
    if annotation in _SCALARS or origin is Literal:
        return _SCALARS.get(annotation, pa.string())
    if origin in (list, Sequence):
        return pa.list_(_type_of(arguments[0]))
    if origin is dict:
        return pa.map_(pa.string(), _type_of(arguments[1]))
    if origin not in (Union, UnionType):
        return pa.struct({name: _type_of(kind) for name, kind in get_type_hints(annotation).items()})
    kinds = list(map(_type_of, arguments))
    if pa.types.is_struct(kinds[0]):
        return pa.struct({field.name: field.type for kind in kinds for field in kind})
    return kinds[0]


def _numbers(values: Any) -> Any:
    """As in JSON, a number that is not finite is null."""
    finite = np.isfinite(values)
    return pa.array(values) if finite.all() else pa.array(values, mask=~finite)


def _lists(offsets: Ints, values: Any) -> Any:
    return pa.ListArray.from_arrays(pa.array(offsets.astype(np.int32)), values)


def _array(column: "Column | Scattered | None", kind: Any, count: int) -> Any:
    """One column of so many items as an Arrow array. A column that is absent is all null."""
    match column:
        case np.ndarray() if column.ndim > 1:
            entries = column.reshape(count * column.shape[1], *column.shape[2:])
            return _lists(np.arange(count + 1) * column.shape[1], _array(entries, None, len(entries)))
        case np.ndarray():
            return _numbers(column)
        case Ragged(values, offsets):
            return _lists(offsets, _numbers(values))
        case Matrices(values, rows, columns):
            return _lists(offsets_of(rows), _lists(offsets_of(columns.repeat(rows)), _numbers(values)))
        case ByTarget(entries, _):
            return _array(entries, kind, count)
        case Coded(codes, values):
            return pa.array(values, kind).take(pa.array(codes.astype(np.int32)))
        case Sparse(values) if values:
            # Items often share a value, as those with the same warnings do.
            distinct = {id(value): value for value in values.values()}
            numbers, places = (
                dict(zip(distinct, range(len(distinct)), strict=True)),
                np.full(count, -1, np.int32),
            )
            places[list(values)] = [numbers[id(value)] for value in values.values()]
            return _array(list(distinct.values()), kind, len(distinct)).take(
                pa.array(places, mask=places < 0)
            )
        case Scattered(waves) if waves:
            arrays = [_array(part, kind, len(items)) for items, part in waves]
            items, places = np.concatenate([items for items, _ in waves]), np.full(count, -1, np.int32)
            places[items] = np.arange(len(items))
            return pa.concat_arrays(arrays).take(pa.array(places, mask=places < 0))
        case dict():
            return pa.StructArray.from_arrays(
                [_array(column.get(of.name), of.type, count) for of in kind], fields=kind.fields
            )
        case list() if len(column) > _AT_ONCE and kind is not None:
            parts = (column[first : first + _AT_ONCE] for first in range(0, count, _AT_ONCE))
            return pa.concat_arrays([_array(part, kind, len(part)) for part in parts])
        case list():
            return pa.array(orjson.loads(encode(column)), kind)
    return pa.nulls(count, kind)


@cache
def _schema_of(reply: type) -> tuple[Any, bytes]:
    """The schema of the `results` of a batch's reply, and its message."""
    schema = pa.schema(_type_of(reply).field("results").type.value_type.fields)
    return schema, schema.serialize().to_pybytes()


def encode_results(reply: type, results: Results) -> bytes:
    """Write a row for each result, and a column for each field that a result may have."""
    schema, head = _schema_of(reply)
    batches = [
        pa.RecordBatch.from_arrays(
            [_array(columns.get(of.name), of.type, len(places)) for of in schema], schema=schema
        )
        for places, columns in results.parts
    ]
    if len(batches) > 1:
        order = np.argsort(np.concatenate([np.asarray(places, np.int64) for places, _ in results.parts]))
        batches = pa.Table.from_batches(batches).take(order).to_batches()
    return b"".join([head, *(batch.serialize() for batch in batches), _END])


def encode_objects(reply: type, results: list[Any]) -> bytes:
    """As `encode_results`, for results that have been read from JSON."""
    schema, head = _schema_of(reply)
    return b"".join([head, pa.RecordBatch.from_pylist(results, schema).serialize(), _END])


def encode_by_row(reply: type, by_row: Sequence[str], fields: Mapping[str, Any]) -> bytes:
    """Write as columns the fields that have an entry for each row or group, and the rest as metadata."""
    kinds, arrays = _type_of(reply), {}
    for name in filter(fields.__contains__, by_row):
        # Labels are integers or text, by the dataset.
        kind = None if name == "groups" else kinds.field(name).type.value_type
        arrays[name] = _array(fields[name], kind, len(fields[name]))
    rest = {name: value for name, value in fields.items() if name not in arrays}
    batch = pa.RecordBatch.from_pydict(arrays, metadata={FIELDS: encode(rest)})
    return b"".join([batch.schema.serialize(), batch.serialize(), _END])
