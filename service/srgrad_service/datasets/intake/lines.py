"""The first lines of a delimited file: which mark separates their cells, and what those cells hold."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_service.datasets.intake.sheet import MISSING
from srgrad_service.wire.requests import FileOptions

# The comma comes late because it may be the decimal mark.
_SEPARATORS = "\t;|, "
_DIGITS = r"(?:[0-9]{1,3}(?:[,.'\u00a0\u202f][0-9]{3})+|[0-9]+)"
_NUMBER = re.compile(
    rf"[-+−]?(?:(?:{_DIGITS}(?:[.,][0-9]*)?|[.,][0-9]+)(?:[ed][-+−]?[0-9]+)?|inf(?:inity)?)", re.IGNORECASE
)
# These begin with a # and are no comments.
CELL_ERROR = r"(?i)^\s*#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"


def is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not re.match(CELL_ERROR, text)


class Row(NamedTuple):
    """One of a text file's first lines, cut into cells. Lines count from 0."""

    cells: list[str]
    first_line: int
    next_line: int
    opens_with_a_quote: bool

    @property
    def extent(self) -> int:
        """The count of cells up to the last filled one: a spreadsheet pads a title with separators."""
        return max(place + 1 for place, cell in enumerate(self.cells) if cell)

    @property
    def numbers(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if _NUMBER.fullmatch(cell)]

    @property
    def words(self) -> list[int]:
        cells = enumerate(self.cells)
        return [place for place, cell in cells if cell.lower() not in MISSING and not _NUMBER.fullmatch(cell)]

    @property
    def comment(self) -> bool:
        return is_comment(self.cells[0]) and not self.opens_with_a_quote

    @property
    def begins_with_a_word(self) -> bool:
        return self.cells.index(next(filter(None, self.cells))) in self.words

    def names(self, extent: int) -> bool:
        """Whether it could name `extent` columns: it is all words, but for empty cells above row labels."""
        filled = range(self.cells.index(next(filter(None, self.cells))), extent)
        return self.extent == extent and self.words == list(filled)

    def __str__(self) -> str:
        return f"line {self.first_line + 1}, {quoted(', '.join(self.cells))},"


def separator_of(lines: Sequence[str], options: FileOptions) -> str:
    if options.separator is not None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator, options.separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0' or separator.isalnum():
            raise InvalidRequest(
                f"separator: {quoted(separator)} is not one punctuation mark, `tab` or `space`"
            )
        return separator
    for separator in _SEPARATORS.replace(options.decimal, "").replace(" " * (options.thousands == " "), ""):
        rows = without_comments(rows_of(lines, separator))
        split = sum(len(row.cells) > 1 and bool(row.numbers) for row in rows)
        if split > sum(
            len(row.cells) == 1 and any(map(str.isdigit, row.cells[0])) for row in rows[len(rows) // 2 :]
        ):
            return separator
    return "," if options.decimal == "." else ";"


def rows_of(lines: Sequence[str], separator: str) -> list[Row]:
    # A quote in a comment opens no cell.
    unquoted = (line.replace('"', "'") if line.startswith("# ") else line for line in lines)
    reader = csv.reader(unquoted, delimiter=separator, skipinitialspace=separator != " ")
    rows, line = [], 0
    for cells in reader:
        if separator == " " and cells[:1] == ["#"]:
            # The mark belongs to the first name, as it does with any other separator.
            cells[:2] = [" ".join(cells[:2])]
        if any(stripped := [cell.strip() for cell in cells]):
            rows.append(Row(stripped, line, reader.line_num, lines[line].startswith('"')))
        line = reader.line_num
    return rows


def without_comments(rows: list[Row]) -> list[Row]:
    """Drop the rows that are comments. Unless the first column holds numbers, a # may begin a label."""
    labels = not any(0 in row.numbers for row in rows)
    return [row for row in rows if not row.comment or (labels and row.numbers and row.cells[0][1:2].strip())]
