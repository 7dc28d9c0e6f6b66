"""Lines of a delimited file, cut into cells, and what kind of thing each cell holds."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from srgrad_engine.errors import quoted
from srgrad_service.datasets.intake.cells import is_a_percentage
from srgrad_service.datasets.intake.sheet import Notation
from srgrad_service.datasets.intake.times import is_a_date

# A cell is empty, marked as missing, a number or a limit, another value such as a date, or a word.
EMPTY, MARK, NUMBER, VALUE, WORD = ".mnvw"
_DIGITS = r"(?:[0-9]{1,3}(?:[,.'\u00a0\u202f][0-9]{3})+|[0-9]+)"
_NUMBER = re.compile(
    rf"(?:[<>≤≥]=? ?)?[-+−]?(?:(?:{_DIGITS}(?:[.,][0-9]*)?|[.,][0-9]+)(?:[ed][-+−]?[0-9]+)?|inf(?:inity)?)",
    re.IGNORECASE,
)
_DURATION = re.compile(r"-?(?:\d+(?: days?,? |\.))?\d+:\d\d:\d\d\S*(?: [AaPp][Mm])?")
# These begin with a # and are no comments.
CELL_ERROR = r"(?i)^\s*#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SAT\b)"


def is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not re.match(CELL_ERROR, text)


def _kind(cell: str, missing: frozenset[str]) -> str:
    if _NUMBER.fullmatch(cell):
        return NUMBER
    if not cell:
        return EMPTY
    if cell.lower() in missing or (cell[0] == "#" and not is_comment(cell)):
        return MARK
    return VALUE if is_a_percentage(cell) or is_a_date(cell) or _DURATION.fullmatch(cell) else WORD


class Row(NamedTuple):
    """One line's cells, or those of several lines within quotes, and the kind of each. Lines count from 0."""

    cells: list[str]
    kinds: str
    first_line: int
    next_line: int
    opens_with_a_quote: bool

    @property
    def extent(self) -> int:
        """The count of cells up to the last filled one: a spreadsheet pads a title with separators."""
        return len(self.kinds.rstrip(EMPTY))

    @property
    def values(self) -> int:
        return self.kinds.count(NUMBER) + self.kinds.count(VALUE)

    @property
    def comment(self) -> bool:
        return is_comment(self.cells[0]) and not self.opens_with_a_quote

    @property
    def begins_with_a_word(self) -> bool:
        return self.kinds.lstrip(EMPTY)[0] == WORD

    def names(self, extent: int) -> bool:
        """Whether it could name `extent` columns: it is all words, but for empty cells above row labels."""
        return self.extent == extent and set(self.kinds.strip(EMPTY)) == {WORD}

    def __str__(self) -> str:
        return f"line {self.first_line + 1}, {quoted(', '.join(self.cells))},"


def rows_of(lines: Sequence[str], separator: str, notation: Notation) -> list[Row]:
    """The rows that have a filled cell."""
    # A quote in a comment opens no cell.
    unquoted = (line.replace('"', "'") if line.startswith("# ") else line for line in lines)
    reader = csv.reader(unquoted, delimiter=separator, skipinitialspace=separator != " ")
    rows, line, missing = [], 0, frozenset(notation.missing)
    for cells in reader:
        if separator == " " and cells[:1] == ["#"]:
            # The mark belongs to the first name, as it does with any other separator.
            cells[:2] = [" ".join(cells[:2])]
        if any(stripped := [cell.strip() for cell in cells]):
            kinds = "".join([_kind(cell, missing) for cell in stripped])
            rows.append(Row(stripped, kinds, line, reader.line_num, lines[line].startswith('"')))
        line = reader.line_num
    return rows


def without_comments(rows: list[Row]) -> list[Row]:
    """Drop the rows that are comments. Unless the first column holds numbers, a # may begin a label."""
    labels = not any(row.kinds[0] in (NUMBER, VALUE) for row in rows)
    return [row for row in rows if not row.comment or (labels and row.values and row.cells[0][1:2].strip())]
