"""Finding the table among a file's lines, by one rule: its rows have the form that holds the most numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_service.datasets.intake.lines import (
    EMPTY,
    MARK,
    NUMBER,
    VALUE,
    WORD,
    Row,
    rows_of,
    without_comments,
)
from srgrad_service.datasets.intake.sheet import Notation

# The comma comes late because it may be the decimal mark.
_SEPARATORS = "\t;|, "
_WORDS_ALONE = str.maketrans(dict.fromkeys((MARK, NUMBER, VALUE), EMPTY))
_SUMMARY = re.compile(r"(?i)(?:(?:grand |sub)?totals?|sum|mean|average):?")


class Form(NamedTuple):
    """What a table's rows are like: each column's kind of value, or EMPTY for one of labels.

    `extent` is that of its rows, and `fullest` the most values that one has. `weight` grows with their
    numbers.
    """

    kinds: str
    extent: int
    fullest: int
    weight: int

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Form":
        """Rows have one form if they have as many cells, and words in the same places."""
        alike: dict[str, list[Row]] = {}
        for row in rows:
            alike.setdefault(row.kinds.translate(_WORDS_ALONE), []).append(row)
        # A line of a key and a value counts for little beside a row of numbers.
        weights = {
            words: sum(row.values**2 for row in some) * (1 if WORD in words else 4)
            for words, some in alike.items()
        }
        if not any(weights.values()):
            return cls(EMPTY * len(rows[0].cells) if rows else "", rows[0].extent if rows else 0, 0, 0)
        best = max(reversed(weights), key=weights.__getitem__)
        # A line without values, such as a title, parts the table from other numbers.
        members = set(map(id, alike[best]))
        runs = groupby(rows, lambda row: WORD in row.kinds and not row.values)
        run = max(([row for row in some if id(row) in members] for _, some in runs), key=len)
        columns = map("".join, zip(*(row.kinds for row in run), strict=True))
        kinds = "".join(
            max((EMPTY, NUMBER, VALUE), key=column.replace(EMPTY, "").count) for column in columns
        )
        return cls(kinds, max(row.extent for row in run), max(row.values for row in run), weights[best])

    def with_labels(self, places: Collection[int]) -> "Form":
        """The same, where these columns hold labels however they look."""
        kinds = "".join(EMPTY if place in places else kind for place, kind in enumerate(self.kinds))
        return self._replace(kinds=kinds, fullest=min(self.fullest, len(kinds) - kinds.count(EMPTY)))

    def _under_values(self, row: Row) -> list[tuple[str, str]]:
        return [(own, kind) for own, kind in zip(self.kinds, row.kinds, strict=False) if own != EMPTY]

    def filled(self, row: Row, marks: bool = False) -> int:
        """How many of a row's cells are values of their column's kind or, with `marks`, marked as missing."""
        return sum(kind == own or (marks and kind == MARK) for own, kind in self._under_values(row))

    def misfits(self, row: Row) -> int:
        """How many of a row's cells are neither missing nor of the kind of value that their column holds."""
        return sum(kind not in (own, EMPTY, MARK) for own, kind in self._under_values(row))

    def holds(self, row: Row) -> bool:
        """Whether a row is plainly one of the table's."""
        return (
            len(row.cells) == len(self.kinds)
            and row.extent <= self.extent
            and not self.misfits(row)
            and 2 * self.filled(row) > self.fullest
        )


def named_separator(name: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(name, name)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0' or separator.isalnum():
        raise InvalidRequest(f"separator: {quoted(separator)} is not one punctuation mark, `tab` or `space`")
    return separator


def separator_of(lines: Sequence[str], notation: Notation) -> str:
    """The first mark that parts the lines into a table, unless those that lack it hold a larger one."""

    def form_of(lines: Sequence[str], separator: str) -> Form:
        return Form.of(without_comments(rows_of(lines, separator, notation)))

    marks = _SEPARATORS.replace(notation.decimal, "").replace(" " * (notation.thousands == " "), "")
    for place, mark in enumerate(marks):
        others = [line for line in lines if mark not in line]
        if len(others) < len(lines) and (form := form_of(lines, mark)).weight and form.extent > 1:
            later = [other for other in marks[place + 1 :] if any(other in line for line in others)]
            if all(form_of(others, other).weight <= form.weight for other in later):
                return mark
    return "," if notation.decimal == "." else ";"


def footer_length(
    lines: Sequence[str], separator: str, notation: Notation, form: Form, first: Sequence[Row]
) -> int:
    """How many of a file's last lines are no part of its table, whose `first` rows are given.

    They begin at a line without values, at one with a word in front after an empty line, or at a row of
    totals. Any other is left to be refused as a damaged row.
    """
    opened = re.compile(rf'(?:^|{re.escape(separator)})\s*+"(?:[^"]|"")*+$')
    labels = Counter(next(filter(None, row.cells)) for row in first)

    def is_a_summary(row: Row) -> bool:
        return bool(_SUMMARY.fullmatch(label := next(filter(None, row.cells)))) and labels[label] < 2

    below: list[tuple[int, Row]] = []
    for last in reversed(range(len(lines))):
        if opened.search(lines[last]) and not lines[last].startswith("#"):
            return 0
        for row in without_comments(rows_of(lines[last : last + 1], separator, notation))[:1]:
            below += [(last, row)] * (not row.comment or form.kinds[:1] == EMPTY)
        if below and below[-1][0] == last and form.holds(row) and not is_a_summary(row):
            break
    else:
        return 0
    for (before, _), (line, row) in zip(below[:0:-1], below[-2::-1], strict=True):
        apart = (
            line > before + 1 and row.begins_with_a_word and (form.misfits(row) or row.extent < form.extent)
        )
        labelled = EMPTY in form.kinds[: form.extent].lstrip(EMPTY * (row.kinds[0] == EMPTY))
        damaged = form.filled(row, marks=True) or (labelled and row.extent == form.extent)
        if apart or is_a_summary(row) or not damaged:
            return len(lines) - line
    return 0
