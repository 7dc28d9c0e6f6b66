"""srgrad fit --by: the table of a fit for each label."""

import csv
import math
import re
import sys
from pathlib import Path

import click

from srgrad import GroupFits
from srgrad_service.cli.options import write_json
from srgrad_service.cli.tables import number, print_table

# What a spreadsheet would take for a formula, a number, a truth value or a date.
_NOT_TEXT = re.compile(
    r"[\W\d].*|true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d+",
    re.IGNORECASE | re.DOTALL,
)
_DIGITS_OF_A_SPREADSHEET = 15


def _cell(value: object) -> object:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else ""
    if isinstance(value, int) and len(str(abs(value))) > _DIGITS_OF_A_SPREADSHEET:
        return f"'{value}"
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.fullmatch(value) else value


def write_groups(found: GroupFits, target: str, output: Path | None, as_json: bool) -> None:
    """Write the groups' fits as CSV or JSON, or as a table if they go to a terminal."""
    columns = found.columns(intervals=True)
    rows = zip(*columns.values(), strict=True)
    if as_json:
        write_json({name: list(column) for name, column in columns.items()})
    elif output is None and sys.stdout.isatty():
        print_table(
            list(columns),
            (
                [
                    number(cell) if isinstance(cell, float) else "-" if cell is None else str(cell)
                    for cell in row
                ]
                for row in rows
            ),
        )
    if output or not (as_json or sys.stdout.isatty()):
        with click.open_file(str(output or "-"), "w", "utf-8") as file:
            csv.writer(file, lineterminator="\r\n").writerows(map(_cell, row) for row in [columns, *rows])
    doubted = len({warning["group"] for warning in found.warnings})
    click.echo(
        f"Target {target!r}: {found.status.count('ok'):,} of {len(found.groups):,} groups were fitted,"
        f" {doubted:,} with warnings.",
        err=True,
    )
    if "ok" not in found.status:
        raise click.ClickException("none of the groups could be fitted")
