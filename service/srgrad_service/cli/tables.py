"""Tables for people."""

import math
from collections.abc import Iterable, Sequence

import click
from tabulate import tabulate


def number(value: float, digits: int = 7, otherwise: str = "-") -> str:
    return f"{value:.{digits}g}" if math.isfinite(value) else otherwise


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # A column's name may hold anything, the terminal's control codes included.
    safe = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    click.echo(tabulate(safe, headings, "simple" if headings else "plain", disable_numparse=True))
