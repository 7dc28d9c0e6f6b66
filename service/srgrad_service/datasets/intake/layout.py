"""What the first lines of a delimited file say: its names, and where its rows begin."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from srgrad_engine.errors import InvalidDataset
from srgrad_service.datasets.intake.lines import EMPTY, NUMBER, WORD, Row, without_comments
from srgrad_service.datasets.intake.sheet import default_names
from srgrad_service.datasets.intake.table import Form

# A unit is in brackets, has a sign that names seldom have, or is a usual symbol or word.
_UNIT = re.compile(
    r"[(\[].*[)\]]|-+|[^(\[]*[/°%^²³·Ω].*|a\.?u\.?"
    r"|[fpnuµμmcdhkMG]?(?:[smgAKVWJNCFHLlMSTÅ]|Hz|Pa|eV|mol|bar|rad|Da|Gy|Bq|Jy|pc|dB|[Oo]hm|Torr|cal)-?[1-3]?"
    r"|[hd]|(?i:(?:milli|micro|nano|kilo|centi)?(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|met(?:er|re)"
    r"|gram|lit(?:er|re)|volt|amp|ampere|watt|joule|newton|kelvin|celsius|deg[cf]?|degree|radian|count|cell"
    r"|unit|percent|arb|cps|cpm|ppm|ppb|rpm|psi|atm|mmhg|mag|rfu|rlu|od\d*|px|lb|ft|in|inch|mph|usd|eur)s?)"
)


class Layout(NamedTuple):
    """How a text file is laid out. `preamble` has the rows above its table and header."""

    names: list[str]
    lines_above: int
    form: Form
    preamble: list[Row]
    units: Row | None = None


def read_layout(everything: list[Row], separator: str, named: bool | None, stacked: bool) -> Layout:
    """Find the header, unless the file is known not to be `named`. Columns to be `stacked` must have one."""
    if not (rows := without_comments(everything)):
        raise InvalidDataset("the file is empty")
    form = Form.of(rows)
    start = _first_row(rows, form, named or stacked)
    header = units = None
    if named is not False and start and _heads(rows[start - 1], form):
        header, units = _names_and_units(rows[:start], rows[start:], form, bool(named))
    elif named is not False and start > 1 and _heads(rows[start - 2], form) and not rows[start - 1].values:
        header, units = (
            rows[start - 2 : start] if len(rows[start - 1].cells) == len(form.kinds) else (None, None)
        )
    if named is not False and not header and start < len(rows):
        above = [row for row in everything if row.first_line < rows[start].first_line]
        header = _header_above(above, rows[start:], form, separator, named)
        if not header and (named or stacked or _is_header(rows[start], rows[start + 1 :], form)):
            header = rows[start]
    if header and header.next_line > rows[-1].first_line:
        raise InvalidDataset("the file has a header and no rows; with curl, write --data-binary @FILE")
    top = header or rows[min(start, len(rows) - 1)]
    preamble = [row for row in rows if row.first_line < top.first_line]
    if not header:
        names = default_names(form.extent) + [""] * (len(form.kinds) - form.extent)
        return Layout(names, top.first_line, form, preamble)
    names = [header.cells[0].removeprefix("# "), *header.cells[1 : header.extent]]
    names = [""] * (header.extent < form.extent) + names
    return Layout(
        names + [""] * (len(form.kinds) - len(names)), (units or header).next_line, form, preamble, units
    )


def _heads(row: Row, form: Form) -> bool:
    """Whether a row can only be names or units: it spans the table, and has words in the place of numbers."""
    return (
        row.extent >= form.extent and NUMBER not in row.kinds and bool(form.misfits(row) or not form.weight)
    )


def _first_row(rows: Sequence[Row], form: Form, named: bool) -> int:
    """The place of the table's first row, which may be damaged, or be a header with numbers in it."""
    start = next((place for place, row in enumerate(rows) if form.holds(row)), 1)
    while start and form.weight and not _heads(row := rows[start - 1], form):
        worded, apart = row.begins_with_a_word, row.next_line < rows[start].first_line
        if row.extent >= form.extent and form.misfits(row) and named:
            return start - 1
        fits = len(row.cells) == len(form.kinds) and not form.misfits(row) and form.filled(row, marks=True)
        # A title or a key begins with a word, and a row of data is not both short and set apart.
        signs = worded + apart + (row.extent < form.extent)
        ruled = not "".join(row.cells).strip("-")
        if ruled or (not fits and (not row.values or signs > 1)):
            break
        start -= 1
    return start


def _are_units(row: Row) -> list[bool]:
    return [bool(_UNIT.fullmatch(cell)) for cell in row.cells if cell]


def _names_and_units(
    above: Sequence[Row], rows: Sequence[Row], form: Form, named: bool
) -> tuple[Row, Row | None]:
    """The header is the last row `above` the table, unless that holds the units of the one before."""
    *earlier, last = above[-3:]
    if not earlier or not _heads(earlier[-1], form) or earlier[-1].extent > len(form.kinds):
        return last, None
    if earlier[1:] and _heads(earlier[0], form) and all(_are_units(earlier[1])):
        # Three rows of words are refused, by the cells of the lower two.
        return earlier[0], None
    # An empty line sets keys apart from the header, unless the table's own lines are as far apart.
    spacing = min([below.first_line - row.next_line for row, below in pairwise([last, *rows[:2]])], default=0)
    if last.first_line - earlier[-1].next_line > spacing:
        return last, None
    if all(units := _are_units(last)) or named:
        return earlier[-1], last
    if any(units):
        raise InvalidDataset(
            f"{last} could hold the names of the columns or their units; for units set header=true, and for"
            f" names set skip={last.first_line}"
        )
    return last, None


def _is_header(first: Row, rest: Sequence[Row], form: Form) -> bool:
    """Whether a first row that has numbers, or no words in their place, holds names. Doubt is refused."""
    if not first.values:
        return WORD in first.kinds
    numbers = [cell for cell, kind in zip(first.cells, first.kinds, strict=True) if kind == NUMBER]
    labelled = first.kinds[0] != NUMBER
    counts = ([str(number) for number in range(start, start + len(numbers))] for start in range(1 + labelled))
    counted = len(numbers) > 1 and numbers in counts
    if form.misfits(first):
        if counted and numbers[0] == "0" and first.kinds.index(NUMBER) == (first.kinds[0] == EMPTY):
            return True
    else:
        # pandas names plain columns 0, 1, 2, a plate has 1 to 12, and floats are written with a point.
        pointed = all(not cell.lstrip("-").isdigit() for row in rest for cell in row.cells[1:])
        if not (counted and rest and (pointed or first.kinds[0] == EMPTY)):
            return False
    raise InvalidDataset(
        f"{first} could be a header or a row of data; set header=true or header=false, or `skip` it"
    )


def _header_above(
    above: Sequence[Row], rows: Sequence[Row], form: Form, separator: str, named: bool | None
) -> Row | None:
    """Find a header above the rows: R's, with no name for the row names, or np.savetxt's, in a comment."""
    extent = form.extent
    short = above and not above[-1].comment and extent > 2 and above[-1].names(extent - 1)
    if short and _has_row_names([row for row in rows if len(row.cells) == len(form.kinds)], separator):
        return above[-1]
    comments = list(takewhile(lambda row: row.comment, reversed(above)))[::-1]
    # A comment without a letter, such as a rule, parts the others into blocks.
    blocks = [
        list(block) for _, block in groupby(comments, lambda row: any(map(str.isalpha, "".join(row.cells))))
    ]
    for block in reversed(blocks):
        found = [row for row in block if row.names(extent) and any(map(str.isalpha, "".join(row.cells)))]
        if len(found) > 1 and named is None:
            raise InvalidDataset(
                f"{found[0]} and {found[-1]} could each be the header; take the # from the one that is, or"
                " set header=true for the last, or header=false"
            )
        if found:
            return found[-1]
    if (
        not named
        and above
        and not above[-1].comment
        and 1 < above[-1].extent < extent
        and not above[-1].values
    ):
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
    named = all(row.kinds[0] == WORD or row.opens_with_a_quote for row in rows) and len(set(firsts)) == len(
        rows
    )
    return named or (separator != "," and len(rows) > 1 and firsts in counts)
