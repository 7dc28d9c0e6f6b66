"""Files of models: a program, a formula on each line, or PySR's hall of fame."""

import csv
import os
import re
from pathlib import Path
from typing import NamedTuple

import click

from srgrad_engine.parsing.systems import IS_A_SYSTEM

_HALL_OF_FAME = re.compile(r"\"?Complexity\"?(?P<separator>[,|;\t])(.*[,|;\t])?\"?Equation\"?($|[,|;\t])")
# A line of one that has lost its header. As a formula it would be a logical or.
_RANKED = re.compile(r"[0-9]+\|[-+.0-9eE]+\|.*")


class Formulas(NamedTuple):
    """Formulas by their lines, and their dialect if the file shows it."""

    by_line: dict[int, str]
    dialect: str | None


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException(f"{path} is not UTF-8 text; save it so") from None


def program_or_formula(expression: str) -> str:
    """The text of the .py file, or of the file with a system, that the argument names. Else the argument."""
    is_a_file = os.path.isfile(expression)  # noqa: PTH113  A long formula is no error here.
    if expression.endswith(".py") or (is_a_file and IS_A_SYSTEM.search(read_text(Path(expression)))):
        return read_text(Path(expression))
    return expression


def read_formulas(path: Path) -> Formulas:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    lines = {line: text for line, text in numbered if text and not text.startswith("#")}
    dialect = None
    if header := _HALL_OF_FAME.match(next(iter(lines.values()), "")):
        rows = csv.DictReader(lines.values(), delimiter=header["separator"], restval="")
        equations = (row.get("Equation", "") for row in rows)
        lines, dialect = dict(zip(list(lines)[1:], equations, strict=False)), "pysr"
    elif all(map(_RANKED.fullmatch, lines.values())):
        lines, dialect = {line: text.split("|", 2)[2] for line, text in lines.items()}, "pysr"
    if not lines:
        raise click.ClickException(f"{path} holds no formulas")
    return Formulas(lines, dialect)
