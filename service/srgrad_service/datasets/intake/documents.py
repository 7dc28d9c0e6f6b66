"""Datasets that arrive as JSON."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from srgrad_engine.errors import InvalidDataset, InvalidRequest, quoted
from srgrad_service.datasets.intake.sheet import CELLS_AT_ONCE, Sheet, default_names
from srgrad_service.wire.decoding import reading_json, validated
from srgrad_service.wire.requests import ColumnsBody, MatrixBody, Roles, ShardsBody


def read_document(path: Path, query: Roles) -> tuple[Sheet, Roles] | ShardsBody:
    """Read a JSON dataset, or a list of shards. Roles in the query count where the body gives none."""
    with reading_json():
        # Calling back for each number lets other threads have the GIL during a large body.
        document = json.loads(
            path.read_bytes(), object_pairs_hook=_object, parse_float=_number, parse_int=_integer
        )
    if not isinstance(document, dict) or not document.keys() & {"columns", "X", "shards"}:
        raise InvalidRequest(
            'a JSON dataset is {"columns": {...}}, {"X": [...], "y": [...]} or {"shards": [...]}'
        )
    document = query.model_dump(include=set(Roles.model_fields), exclude_defaults=True) | document
    if "shards" in document:
        return validated(ShardsBody, document)
    if "columns" in document:
        body = validated(ColumnsBody, document)
        return _sheet(body.columns), body
    return _from_matrix(validated(MatrixBody, document))


def _number(text: str) -> float:
    return float(text)


def _integer(text: str) -> int | float:
    """Read a JSON integer as a float, unless it is a long one of 64 bits, whose digits a label must keep."""
    return int(text) if 15 < len(text) <= 20 else float(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise InvalidDataset(f"the name {quoted(name)} is a duplicate; give each column its own")
    return members


def _from_matrix(body: MatrixBody) -> tuple[Sheet, Roles]:
    rows: Any = body.X
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InvalidDataset("X must be a list of rows, each a list: write [[1], [2]] for one feature")
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise InvalidDataset(
                f"X is ragged: row {number} has {len(row)} values and row 0 has {len(rows[0])}"
            )
    features = [[row[place] for row in rows] for place in range(len(rows[0]))] if rows else [[]]
    columns = dict(zip(default_names(len(features) + 1), [*features, body.y], strict=True))
    roles = {
        role: cells for role, cells in (("weights", body.weights), ("sigma", body.sigma)) if cells is not None
    }
    named = {role: role for role in roles}
    return _sheet(columns | roles), validated(Roles, {"target": "y", "missing": body.missing, **named})


def _sheet(columns: dict[str, Any]) -> Sheet:
    rows = 0
    for place, (name, cells) in enumerate(columns.items()):
        if not isinstance(cells, list):
            raise InvalidDataset(f"column {quoted(name)} must be a list of numbers")
        if place and len(cells) != rows:
            first = next(iter(columns))
            raise InvalidDataset(
                f"the columns differ in length: {quoted(first)} has {rows} rows"
                f" and {quoted(name)} has {len(cells)}"
            )
        rows = len(cells)
    step = max(CELLS_AT_ONCE // max(len(columns), 1), 1)
    batches = ([cells[start : start + step] for cells in columns.values()] for start in range(0, rows, step))
    return Sheet(list(columns), batches)
