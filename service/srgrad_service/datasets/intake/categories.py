"""From the cells of a category column to codes, and at the end to its labels."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srgrad_engine.arrays import Floats
from srgrad_engine.data.labels import MOST_LABELS, Labels
from srgrad_engine.errors import InvalidDataset, TooLarge, quoted
from srgrad_service.datasets.intake.sheet import Cells, without_dictionary

_LONGEST_LABEL, _MOST_CHARACTERS = 1000, 64 << 20


class Coder:
    """Numbers one column's labels as they are met. Their order is known only after the last row."""

    def __init__(self, name: str, padded: bool) -> None:
        self._name, self._padded = name, padded
        self._codes: dict[str, int] = {}
        self._characters = 0
        self._kept = np.zeros(MOST_LABELS, np.bool_)

    def codes(self, cells: Cells, first_row: int) -> Floats:
        """Turn cells into their labels' codes, with NaN where a cell is missing, which is null or empty."""
        try:
            encoded = self._as_arrow(cells, first_row).dictionary_encode()
            distinct = encoded.dictionary.to_pylist()
            places = pc.fill_null(encoded.indices, -1).to_numpy()
        except (pa.ArrowException, UnicodeError):
            raise InvalidDataset(f"column {quoted(self._name)}: labels must be text or integers") from None
        codes = np.full(len(distinct) + 1, np.nan)
        for place, value in enumerate(distinct):
            text = _text(value)
            if text is None:
                raise self._no_label(first_row + int((places == place).argmax()), value)
            if text := text.strip() if self._padded else text:
                codes[place] = self.code(text)
        found: Floats = codes[places]
        return found

    def code(self, label: str) -> int:
        return self._codes[label] if label in self._codes else self._add(label)

    def _as_arrow(self, cells: Cells, first_row: int) -> Any:
        if isinstance(cells, list):
            texts = list(map(_text, cells))
            if None in texts:
                raise self._no_label(first_row + texts.index(None), cells[texts.index(None)])
            return pa.array(texts, pa.large_string())
        if isinstance(cells, np.ndarray):
            return pa.array(cells.astype(str if cells.dtype.kind == "S" else cells.dtype.newbyteorder("=")))
        return without_dictionary(cells)

    def _no_label(self, row: int, value: object) -> InvalidDataset:
        return InvalidDataset(
            f"row {row}, column {quoted(self._name)}: {quoted(value)} is no label; use text or integers"
        )

    def _add(self, text: str) -> int:
        self._characters += len(text)
        if len(text) > _LONGEST_LABEL:
            raise TooLarge(f"a label may have {_LONGEST_LABEL:,} characters; {quoted(text)} has more")
        if len(self._codes) == MOST_LABELS or self._characters > _MOST_CHARACTERS:
            raise TooLarge(
                f"a category may have {MOST_LABELS:,} labels, of {_MOST_CHARACTERS:,} characters in all;"
                f" {quoted(self._name)} has more"
            )
        return self._codes.setdefault(text, len(self._codes))

    def keep(self, codes: Floats) -> None:
        """Mark these labels as used by a kept row. One whose rows are all dropped is not the dataset's."""
        self._kept[codes.astype(np.int64)] = True

    def finish(self) -> tuple[Labels, Floats]:
        """The labels, and for each code that was given out its place among them."""
        labels = Labels.of([text for text, kept in zip(self._codes, self._kept, strict=False) if kept])
        return labels, labels.codes(self._codes).astype(np.float64)


def _text(value: object) -> str | None:
    """A cell's text as a label: "" if it is missing, and None if it can be no label.

    A whole float counts as an integer, since pandas holds integers as floats where some are missing.
    """
    match value:
        case None:
            return ""
        case str() | int():
            return str(value)
        case float() if value != value:
            return ""
        case float() if value.is_integer() and abs(value) <= 2**53:
            return str(int(value))
    return None
