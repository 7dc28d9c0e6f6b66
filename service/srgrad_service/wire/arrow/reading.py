"""From Arrow tables to a request's columns. What they hold is checked as the same JSON would be."""

from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from srgrad_engine.arrays import Floats, Ragged, offsets_of
from srgrad_engine.errors import InvalidRequest, InvalidTheta, quoted
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_service.wire.arrow import FIELDS
from srgrad_service.wire.arrow.streams import is_list, is_number, is_text
from srgrad_service.wire.decoding import parsed, require_few_items, validated
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, FitItem, JobRequest, Model


def takes_arrow(model: type[BaseModel]) -> int:
    """How many tables a request may have: one of items, and one of new rows or of groups' starts."""
    return len(model.model_fields.keys() & {"items", "X", "thetas"})


def request_in(model: type[BaseModel], tables: list[Any], most_items: int) -> Any:
    """Read the fields that are not columns. A batch's first table has its items, and any other has rows."""
    has_items = "items" in model.model_fields
    if not takes_arrow(model):
        raise InvalidRequest("this route takes JSON alone; Arrow is for batches, jobs, groups and new rows")
    if len(tables) > takes_arrow(model):
        raise InvalidRequest(f"the body has {len(tables)} Arrow streams, which is more than this route takes")
    fields = parsed((tables[0].schema.metadata or {}).get(FIELDS) or b"{}")
    if not isinstance(fields, dict) or "items" in fields:
        raise InvalidRequest("the metadata `srgrad` must be a JSON object of the fields beside the items")
    if has_items:
        require_few_items(tables[0].num_rows, most_items)
    return validated(model, fields | {"items": []} if has_items else fields)


def items_in(request: Any, tables: list[Any]) -> ItemColumns:
    """Check the items, and put any table of rows beside them. A job gets its items as objects, to store."""
    if isinstance(request, Batch):
        items, tables = _items(request.item_kind, tables[0]), tables[1:]
    elif isinstance(request, JobRequest):
        _require_types(FitItem, tables[0])
        request.items = [_without_nulls(item) for item in tables[0].to_pylist()]
        return ItemColumns.of_request(request)
    else:
        items = ItemColumns.of_request(request)
    if tables:
        items.rows = dict(zip(tables[0].column_names, tables[0].columns, strict=True))
    return items


def _require_types(kind: type[Model], table: Any) -> None:
    for name, held in zip(table.column_names, table.schema.types, strict=True):
        if name not in kind.model_fields:
            raise InvalidRequest(f"unknown column {quoted(name)}{nearest(name, list(kind.model_fields))}")
        if name in ("expression", "tree") and not (is_text(held) or pa.types.is_null(held)):
            raise InvalidRequest(f"the column {quoted(name)} must hold text, not {held!s:.80}")
        if name == "theta" and not (
            _holds_vectors(held) or pa.types.is_struct(held) or pa.types.is_null(held)
        ):
            raise InvalidTheta(f"the column 'theta' must hold lists of numbers, not {held!s:.80}")


def _holds_vectors(kind: Any) -> bool:
    return is_list(kind) and (is_number(kind.value_type) or pa.types.is_null(kind.value_type))


def _items(kind: type[Model], table: Any) -> ItemColumns:
    _require_types(kind, table)
    count, columns = table.num_rows, dict(zip(table.column_names, table.columns, strict=True))
    expressions, ids = (
        columns.pop(name).to_pylist() if name in columns else [None] * count
        for name in ("expression", "tree")
    )
    items, apart = ItemColumns(expressions, ids, [None] * count), set[int]()
    if "theta" in columns and _holds_vectors(columns["theta"].type):
        given = columns.pop("theta")
        items.thetas = thetas = vectors_in(given)
        # Whether a null, and why a NaN, is refused is for the item's own check to say.
        if not (finite := np.isfinite(thetas.values)).all():
            apart.update(thetas.owners[~finite].tolist())
        if given.null_count:
            items.thetas = given.cast(pa.large_list(pa.float64()), safe=False).to_pylist()
    for column in columns.values():
        apart.update(np.flatnonzero(column.is_valid().to_numpy()).tolist())
    objects = table.to_pylist() if apart else []
    return items.with_whole_items(kind, {place: _without_nulls(objects[place]) for place in sorted(apart)})


def _without_nulls(value: Any) -> Any:
    """A struct has a null where an object has no such field."""
    if type(value) is not dict:
        return value
    return {name: _without_nulls(entry) for name, entry in value.items() if entry is not None}


def floats_in(column: Any) -> Floats:
    """The values of a column of numbers, with NaN for a null. They may be read-only."""
    numbers: Floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers


def vectors_in(column: Any) -> Ragged:
    """A copy of a column of lists of numbers. A null list is empty, and a null number is NaN."""
    lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if lists.null_count or pa.types.is_fixed_size_list(lists.type):
        offsets = offsets_of(pa.compute.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64))
        return Ragged(floats_in(lists.flatten()).copy(), offsets)
    offsets = lists.offsets.to_numpy().astype(np.int64) if len(lists) else np.zeros(1, np.int64)
    return Ragged(floats_in(lists.values)[offsets[0] : offsets[-1]].copy(), offsets - offsets[0])


def numbers_of_rows(columns: dict[str, Any], name: str) -> Floats:
    """One column of a table of new rows, all of whose values must be finite."""
    if name not in columns:
        raise InvalidRequest(f"the new rows have no column {quoted(name)}{nearest(name, list(columns))}")
    if not is_number(columns[name].type) and len(columns[name]):
        raise InvalidRequest(f"the column {quoted(name)} must hold numbers, not {columns[name].type!s:.80}")
    values = floats_in(columns[name])
    for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        raise InvalidRequest(f"row {row} of the column {quoted(name)} must be a finite number")
    return values


def labels_of_rows(columns: dict[str, Any], name: str) -> list[Any]:
    """One column of a table of new rows, all of whose values must be labels."""
    labels: list[Any] = columns[name].to_pylist()
    if not set(map(type, labels)) <= {int, str}:
        raise InvalidRequest(f"the column {quoted(name)} must hold text or integers, and no null")
    return labels


def starts_of_groups(columns: dict[str, Any]) -> Floats:
    """A table's one column `thetas` as a matrix, with NaN for an entry that is null."""
    if list(columns) != ["thetas"] or not _holds_vectors(columns["thetas"].type):
        raise InvalidTheta("the table must have one column, `thetas`, of lists of numbers")
    starts = vectors_in(columns["thetas"])
    if len(np.unique(starts.lengths)) > 1:
        raise InvalidTheta("the starts in thetas differ in length")
    if np.isinf(starts.values).any():
        raise InvalidTheta("thetas: each entry must be a finite number, or null")
    return starts.values.reshape(len(starts), starts.lengths.max(initial=0))
