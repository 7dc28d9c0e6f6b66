"""Tables for people."""

import math
from collections.abc import Iterable, Sequence

import click
from tabulate import tabulate


def number(value: float, digits: int = 7, otherwise: str = "-") -> str:
    return f"{value:.{digits}g}" if math.isfinite(value) else otherwise


def printable(text: str) -> str:
    """Escape a text that is not printable: a name or a label may hold the terminal's control codes."""
    return text if text.isprintable() else repr(text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    safe = [list(map(printable, row)) for row in rows]
    click.echo(
        tabulate(
            safe, list(map(printable, headings)), "simple" if headings else "plain", disable_numparse=True
        )
    )
