"""What every reader gives: named columns, a batch of rows at a time, and how cells become numbers."""

import re
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srgrad_engine.arrays import Floats
from srgrad_engine.errors import TooLarge
from srgrad_service.wire.replies import DatasetWarning, Skipped

# An Arrow array, a NumPy array, or a list from JSON.
Cells: TypeAlias = Any

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "?")
# What SAS, NONMEM, plate readers, cyclers and people write.
MARKS = (
    *(".", "-", "--", "---", "–", "—", "*", "n.a.", "nd", "n.d.", "n/d", "nat", "-nan", "nil"),
    *("invalid", "ovrflw", "overflow", "over", "#sat", "?????", "undetermined"),
)
CELLS_AT_ONCE = 1 << 19
FORMATS = "CSV or TSV (plain or gzipped), .xlsx, Parquet, Arrow IPC or .npy"
_SPELLINGS = ("^true$", "1"), ("^false$", "0"), ("−", "-"), ("d", "e")


class Notation(NamedTuple):
    """How numbers are written as text. A `lenient` one also has TRUE, FALSE, − and Fortran's 1D3.

    It has further `marks` for a missing cell too, in lower case.
    """

    decimal: str = "."
    thousands: str | None = None
    lenient: bool = True
    marks: tuple[str, ...] = MARKS

    @property
    def missing(self) -> tuple[str, ...]:
        return _MISSING + self.marks * self.lenient

    def with_marks(self, given: Sequence[str] | None) -> "Notation":
        """The same with a request's own marks, which a query may part by commas."""
        listed = given[0].split(",") if given and len(given) == 1 and self.decimal != "," else given or ()
        return self._replace(marks=(*MARKS, *(mark.strip().lower() for mark in listed)))


@dataclass(frozen=True)
class Sheet:
    """Named columns as batches of rows, whatever format they came in.

    A column without a name has "". `index` names the columns that hold a data frame's row labels. In a
    `padded` sheet, spaces around a cell are no part of it. `units` are those of a row below the names.
    """

    names: list[str]
    batches: Iterator[Sequence[Cells]]
    index: Sequence[str] = ()
    notation: Notation = Notation()  # noqa: RUF009
    padded: bool = False
    warnings: Sequence[DatasetWarning] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    skipped: Skipped | None = None


class NotANumber(Exception):
    """A cell that cannot be read as a number, and the `cause` if more can be said of it."""

    def __init__(self, row: int, value: object, cause: str = "") -> None:
        self.row, self.value, self.cause = row, value, cause


def default_names(count: int) -> list[str]:
    return [*(f"x{position}" for position in range(count - 1)), "y"]


def check_size(rows: int, columns: int, limit: int) -> None:
    if 8 * rows * columns > limit:
        raise TooLarge(
            f"a dataset may have {limit:,} bytes, and {rows:,} rows of {columns:,} columns take"
            f" {8 * rows * columns:,}; register it in parts and join them as `shards`"
        )


def without_dictionary(cells: Cells) -> Cells:
    """Decode an Arrow array to plain values, casting Polars' text views, from which Arrow cannot pick."""
    encoded = pa.types.is_dictionary(cells.type)
    values = cells.dictionary if encoded else cells
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    return values.take(cells.indices) if encoded else values


def numbers(cells: Cells, notation: Notation) -> Floats:
    """Convert a column's cells to floats, with NaN where a cell is missing, or raise NotANumber."""
    if isinstance(cells, list):
        return _from_json(cells)
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind not in "biuf":
            raise NotANumber(0, cells[0].item())
        with np.errstate(over="ignore"):
            return cells.astype(np.float64)
    cells = without_dictionary(cells)
    kind, types = cells.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind):
        cells = _from_text(cells.cast(pa.large_string()), notation)
    elif types.is_decimal(kind):
        # Through text, because the direct cast does not round to the nearest float.
        cells = cells.cast(pa.string())
    elif not (
        types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind)
    ):
        raise NotANumber(0, f"<{kind}>")
    values: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _from_json(cells: list[Any]) -> Floats:
    if not set(map(type, cells)) <= {float, type(None)}:
        for row, cell in enumerate(cells):
            if (
                cell is not None
                and type(cell) is not float
                and (type(cell) is not int or abs(cell) > sys.float_info.max)
            ):
                raise NotANumber(row, cell)
    return np.array(cells, np.float64)


def _ungrouped(text: Cells, notation: Notation) -> Cells:
    """Strip thousands marks, but only between proper groups of digits, so that 1,5 does not become 15."""
    mark = "[ \u00a0\u202f]" if notation.thousands == " " else re.escape(notation.thousands or "")
    fraction = f"({re.escape(notation.decimal)}[0-9]*)?"
    grouped = rf"^\s*[-+−]?[1-9][0-9]{{0,2}}({mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}{fraction}\s*$"
    return pc.if_else(
        pc.match_substring_regex(text, grouped), pc.replace_substring_regex(text, mark, ""), text
    )


def without_marks(text: Cells, notation: Notation) -> Cells:
    """Trim some cells of text, and make null of those that are marked as missing."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(notation.missing, text.type)), None, text)


def _from_text(cells: Cells, notation: Notation) -> Cells:
    text = _ungrouped(cells, notation) if notation.thousands else cells
    if notation.decimal == ",":
        # A point would then group thousands, or be a mistake: make it unreadable.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    if (values := _parsed(text)) is not None:
        return values
    text = pc.if_else(
        pc.is_null(without_marks(cells, notation)), None, pc.utf8_lower(pc.utf8_trim_whitespace(text))
    )
    for pattern, plain in _SPELLINGS if notation.lenient and _parsed(text) is None else ():
        text = pc.replace_substring_regex(text, pattern, plain)
    if (values := _parsed(text)) is not None:
        return values
    row = bisect_left(range(len(text)), True, key=lambda last: _parsed(text[: last + 1]) is None)
    raise NotANumber(row, cells[row].as_py())


def _parsed(text: Cells) -> Cells | None:
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
