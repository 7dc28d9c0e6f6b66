"""What the first lines of a delimited file say: its names, and where its rows begin."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, takewhile
from statistics import mode
from typing import NamedTuple

from srgrad_engine.errors import InvalidDataset
from srgrad_service.datasets.intake.lines import Row, rows_of, without_comments
from srgrad_service.datasets.intake.sheet import default_names
from srgrad_service.wire.requests import FileOptions

# A unit is in brackets, has a sign that names seldom have, or is a usual symbol or word.
_UNIT = re.compile(
    r"[(\[].*[)\]]|-+|[^(\[]*[/°%^²³·Ω].*|a\.?u\.?"
    r"|[fpnuµμmcdhkMG]?(?:[smgAKVWJNCFHLlMSTÅ]|Hz|Pa|eV|mol|bar|rad|Da|Gy|Bq|Jy|pc|dB|[Oo]hm|Torr|cal)-?[1-3]?"
    r"|[hd]|(?i:(?:milli|micro|nano|kilo|centi)?(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|met(?:er|re)"
    r"|gram|lit(?:er|re)|volt|amp|ampere|watt|joule|newton|kelvin|celsius|deg[cf]?|degree|radian|count|cell"
    r"|unit|percent|arb|cps|cpm|ppm|ppb|rpm|psi|atm|mmhg|mag|rfu|rlu|od\d*|px|lb|ft|in|inch|mph|usd|eur)s?)"
)


class Layout(NamedTuple):
    """How a text file is laid out. If its first column is `numeric`, no label there can begin with #."""

    names: list[str]
    lines_above: int
    numeric: bool
    units: Row | None = None


def read_layout(lines: Sequence[str], separator: str, options: FileOptions) -> Layout:
    everything = rows_of(lines, separator)
    rows = without_comments(everything)
    if not rows:
        raise InvalidDataset("the file is empty")
    body = [row for row in rows if row.numbers] or rows
    extent = mode(row.extent for row in reversed(body))
    start = _after_titles(rows, everything, extent)
    if options.header is None:
        start = _after_preamble(rows, start, extent)
    header: Row | None = rows[start]
    if options.header is None:
        named = _is_header(rows[start], rows[start + 1 :])
    else:
        named = options.header and rows[start].names(extent)
    if not named:
        above = [row for row in everything if row.first_line < rows[start].first_line]
        header = None if options.header is False else _header_above(above, rows[start:], separator, options)
    rest = [row for row in rows[start:] if not header or row.first_line > header.first_line]
    if not rest:
        raise InvalidDataset("the file has a header and no rows; with curl, write --data-binary @FILE")
    numeric = 2 * sum(0 in row.numbers for row in rest) > len(rest)
    if not header:
        width = max(row.extent for row in rest if len(row.cells) == len(rest[0].cells))
        return Layout(default_names(width) + [""] * (len(rest[0].cells) - width), rest[0].first_line, numeric)
    names = [header.cells[0].removeprefix("# "), *header.cells[1 : header.extent]]
    names = [""] * (header.extent < extent and header is not rows[start]) + names
    names += [""] * (mode(len(row.cells) for row in rest) - len(names))
    if not rest[0].numbers and rest[1:] and set(rest[0].words) & set(rest[1].numbers):
        return Layout(names, rest[0].next_line, numeric or 0 in rest[1].numbers, rest[0])
    return Layout(names, header.next_line, numeric)


def _after_titles(rows: Sequence[Row], everything: Sequence[Row], extent: int) -> int:
    """Skip any titles, and give the place of the header or, without one, of the first row of data."""
    opening = list(takewhile(lambda row: row.begins_with_a_word, rows))
    for place, row in enumerate(opening):
        if row.names(extent):
            return place
    comments = [row.first_line for row in everything if row.comment and row.names(extent)]
    for place, (row, below) in enumerate(pairwise(rows)):
        short = row.extent < extent and not (row.numbers and 0 in below.words)
        above_a_header = row.numbers != rows[-1].numbers and any(row.first_line < line for line in comments)
        if place == len(opening) or not (short or above_a_header):
            return place
    return len(rows) - 1


def _after_preamble(rows: Sequence[Row], start: int, extent: int) -> int:
    """Find the header among several rows of words above the numbers: the last that is not a row of units."""
    worded = list(takewhile(lambda row: row.names(extent), rows[start:]))
    if len(worded) < 2 or start + len(worded) == len(rows):
        return start
    *above, units = ([bool(_UNIT.fullmatch(row.cells[place])) for place in row.words] for row in worded[1:])
    if any(map(all, above)):
        return start
    if any(units) and not all(units):
        raise InvalidDataset(
            f"{worded[-1]} could hold the names of the columns or their units; for units set header=true, and"
            " for names put a # before each line above it"
        )
    return start + len(worded) - 1 - all(units)


def _is_header(first: Row, rest: Sequence[Row]) -> bool:
    numbers = [first.cells[place] for place in first.numbers]
    if not numbers:
        return True
    counted = numbers == [str(place) for place in range(len(numbers))]
    if any(rest and place not in rest[0].words for place in first.words):
        if counted and first.numbers[0] == (first.cells[0] == "") and len(numbers) > 1:
            return True
    else:
        # pandas names plain columns 0, 1, 2, and writes every float with a point.
        pointed = all(not row.cells[place].lstrip("-").isdigit() for row in rest for place in row.numbers[1:])
        if not (counted and len(numbers) > 1 and rest and (pointed or first.cells[0] == "")):
            return False
    raise InvalidDataset(f"{first} could be a header or a row of data; set header=true or header=false")


def _header_above(
    above: Sequence[Row], rows: Sequence[Row], separator: str, options: FileOptions
) -> Row | None:
    """Find a header above the rows: R's, with no name for the row names, or np.savetxt's, in a comment."""
    extent = rows[0].extent
    short = above and not above[-1].comment and extent > 2 and above[-1].names(extent - 1)
    if short and _has_row_names(rows, separator):
        return above[-1]
    # A comment without a letter, such as a rule, parts the others into blocks.
    blocks = [
        list(block) for _, block in groupby(above, lambda row: any(map(str.isalpha, "".join(row.cells))))
    ]
    for block in reversed(blocks):
        named = [row for row in block if row.names(extent) and any(map(str.isalpha, "".join(row.cells)))]
        if len(named) > 1 and options.header is None:
            raise InvalidDataset(
                f"{named[0]} and {named[-1]} could each be the header; take the # from the one that is, or"
                " set header=true for the last, or header=false"
            )
        if named:
            return named[-1]
    if options.header:
        return rows[0]
    if above and above[-1].extent > 1 and not above[-1].comment:
        raise InvalidDataset(
            f"the rows are ragged: line {above[-1].first_line + 1} has {above[-1].extent} cells and the rows"
            f" below it have {extent}; name every column, or set header=false if it is a title"
        )
    return None


def _has_row_names(rows: Sequence[Row], separator: str) -> bool:
    """Whether the first cells are row names: quoted, words, or a count.

    Beside commas a count is not taken for one, since it could be half of a decimal number.
    """
    firsts = [row.cells[0] for row in rows]
    counts = ([str(number) for number in range(start, start + len(rows))] for start in (0, 1))
    named = all(0 in row.words or row.opens_with_a_quote for row in rows) and len(set(firsts)) == len(rows)
    return named or (separator != "," and len(rows) > 1 and firsts in counts)
