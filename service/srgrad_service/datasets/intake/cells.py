"""From one column's cells to numbers, whether they are plain, percentages, dates, durations or limits."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srgrad_engine.arrays import Floats
from srgrad_service.datasets.intake import times
from srgrad_service.datasets.intake.sheet import (
    Cells,
    NotANumber,
    Notation,
    numbers,
    without_dictionary,
    without_marks,
)

LIMIT = r"^\s*(?:[<>]=?|[≤≥])\s*"
is_a_percentage = re.compile(r"[<>≤≥=\s]*[-+−]?[0-9.,]*[0-9][0-9.,]*\s*%").fullmatch
_FRACTION = "fractions, where 1 is 100%"


def _as_text(cells: Cells) -> Cells | None:
    """The cells as Arrow's text, if they are text or, in JSON, if some are."""
    if isinstance(cells, list):
        if str not in (kinds := set(map(type, cells))) or not kinds <= {str, float, int, type(None)}:
            return None
        texts = [cell if cell is None else str(cell).encode(errors="replace") for cell in cells]
        return pa.array(texts, pa.large_binary()).cast(pa.large_string())
    if isinstance(cells, np.ndarray):
        return None
    cells = without_dictionary(cells)
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    return cells.cast(pa.large_string()) if is_text else None


def filled_text(cells: Cells, notation: Notation) -> Cells | None:
    """The cells that are not missing, if the column holds text or nothing at all."""
    if not isinstance(cells, list | np.ndarray) and cells.null_count == len(cells):
        return pa.array([], pa.large_string())
    text = _as_text(cells)
    return None if text is None else without_marks(text, notation).drop_null()


def are_words(text: Cells) -> bool:
    """Whether each of some cells has a letter before any digit, and none stands for a number or a date."""
    worded = pc.all(pc.match_substring_regex(text, r"^\D*\pL")).as_py()
    valued = pc.any(pc.match_substring_regex(text, r"(?i)^(?:true|false|[-+]?inf(?:inity)?)$")).as_py()
    return bool(worded and not valued and not times.is_a_date(text[0].as_py()))


class Reader:
    """Reads one column, a batch at a time. Its first cells decide what it holds, and `unit` then says so."""

    def __init__(self, notation: Notation, date_format: str | None) -> None:
        self._notation, self._date_format = notation, date_format
        self._read: Callable[[Cells], Floats] | None = None
        self.decided = False
        self.unit: str | None = None
        self._marked: list[float] = []
        for mark in notation.marks[len(Notation().marks) :]:
            with suppress(ValueError):
                self._marked.append(float(mark.replace(notation.decimal, ".")))

    def values(self, cells: Cells) -> Floats:
        """The cells as floats, with NaN where one is missing. Raises NotANumber."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
            with suppress(pa.ArrowException):
                cells = pa.array(cells.astype(cells.dtype.newbyteorder("=")))
        if not isinstance(cells, list | np.ndarray) and _is_a_time((cells := without_dictionary(cells)).type):
            (values, self.unit), self.decided = times.of_a_temporal_type(cells), True
            return values
        values = self._of_text(cells) if self._read or not self.decided else self._plain(cells)
        self.decided = self.decided or not np.isnan(values).all()
        return np.where(np.isin(values, self._marked), np.nan, values) if self._marked else values

    def with_limits(self, cells: Cells) -> tuple[Floats, Floats]:
        """The values, and for each −1 if it is an upper limit, 1 if it is a lower one, and otherwise 0."""
        if (text := _as_text(cells)) is None:
            return self.values(cells), np.zeros(len(cells))
        text = without_marks(text, self._notation)
        below, above = (
            pc.fill_null(pc.match_substring_regex(text, signs), False).to_numpy(False)
            for signs in ("^[<≤]", "^[>≥]")
        )
        try:
            return self.values(pc.replace_substring_regex(text, LIMIT, "")), 1.0 * above - below
        except NotANumber as bad:
            raise NotANumber(bad.row, text[bad.row].as_py(), bad.cause) from None

    def _plain(self, cells: Cells) -> Floats:
        if isinstance(cells, list) and str in set(map(type, cells)):
            # In JSON a number is never text.
            missing = self._notation.missing
            cells = [
                None if type(cell) is str and cell.strip().lower() in missing else cell for cell in cells
            ]
        return numbers(cells, self._notation)

    def _of_text(self, cells: Cells) -> Floats:
        if self._read is None:
            dated = self._date_format and (text := filled_text(cells, self._notation)) is not None
            if dated and times.have_the_form(text, str(self._date_format)):
                self._read, self.unit = times.Dates(self._date_format), times.DAYS
            else:
                try:
                    return self._plain(cells)
                except NotANumber as bad:
                    if _as_text(cells) is None or not self._choose(str(bad.value).strip()):
                        raise
        assert self._read is not None
        if (text := _as_text(cells)) is None:
            text = pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())
        return self._read(without_marks(text, self._notation))

    def _choose(self, cell: str) -> bool:
        """Choose how to read the column from a cell that is no plain number, if that shows a way."""
        if is_a_percentage(cell) and not re.match(LIMIT, cell):
            self._read, self.unit = self._percentages, _FRACTION
        elif times.is_a_date(cell):
            self._read, self.unit = times.Dates(self._date_format), times.DAYS
        elif times.is_a_duration(cell):
            self._read, self.unit = partial(times.durations, form=self._date_format), times.SECONDS
        return self._read is not None

    def _percentages(self, text: Cells) -> Floats:
        try:
            # By the exponent, so that 8.1% is the float that 0.081 is.
            values = numbers(pc.replace_substring_regex(text, r"\s*%$", "e-2"), self._notation)
        except NotANumber as bad:
            raise NotANumber(bad.row, text[bad.row].as_py()) from None
        plain = ~pc.fill_null(pc.ends_with(text, "%"), True).to_numpy(False) & (values != 0)
        for row in np.flatnonzero(plain)[:1].tolist():
            raise NotANumber(row, text[row].as_py(), "has no percent sign, as others in its column have")
        return values


def _is_a_time(kind: object) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
