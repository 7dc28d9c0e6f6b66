"""A program that writes one sheet of a workbook as tab-separated text.

It runs as a process of its own, under limits, because the reader aborts its process when it cannot have the
memory that a sheet asks for. It prints the name of the sheet that it chose, or null, and the names of all.
"""

import csv
import json
import re
import resource
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

DAMAGED = 3
_ERROR_TYPE = re.compile(rb'(?P<cell><(?:\w+:)?c\s[^<>]*?\bt=)"e"')
# A formula that a program wrote, and no spreadsheet has opened since.
_NEVER_CALCULATED = re.compile(rb'(?P<cell><c(?: [rs]="\w+")*)><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


class Task(NamedTuple):
    """What the program reads from its standard input. The last two are limits, in bytes."""

    workbook: str
    text: str
    sheet: str | None
    decimal: str
    memory: int
    text_bytes: int


def _text(cell: object, decimal: str) -> object:
    """A cell as it is written to the text. A whole number may be a label, and so has no point."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < 2**53 else repr(cell).replace(".", decimal)


def _blocks(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a part of the workbook in blocks that are cut between rows."""
    with archive.open(part) as file:
        held = b""
        while block := file.read(1 << 20):
            whole, end, held = (
                (held + block).rpartition(b"row>") if b"row>" in block else (b"", b"", held + block)
            )
            yield whole + end
        yield held


def _errors_as_text(block: bytes) -> bytes:
    if b"f>" in block:
        block = _NEVER_CALCULATED.sub(rb'\g<cell> t="str"><v>#N/A</v></c>', block)
    return _ERROR_TYPE.sub(rb'\g<cell>"str"', block) if b'"e"' in block else block


def _with_errors_as_text(workbook: Path) -> Path:
    """The workbook, or a copy in which errors such as #DIV/0! are text. The reader takes them for empty."""
    with zipfile.ZipFile(workbook) as archive:
        sheets = [part for part in archive.infolist() if "worksheets/" in part.filename]
        if all(_errors_as_text(block) == block for part in sheets for block in _blocks(archive, part)):
            return workbook
        with zipfile.ZipFile(
            copy := workbook.with_name("errors"), "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as new:
            for part in archive.infolist():
                with new.open(part.filename, "w", force_zip64=True) as file:
                    blocks = _blocks(archive, part)
                    file.writelines(map(_errors_as_text, blocks) if part in sheets else blocks)
    return copy


def _write(task: Task) -> tuple[str | None, list[str]]:
    with _with_errors_as_text(Path(task.workbook)).open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [
        sheet.name
        for sheet in sheets
        if sheet.visible == SheetVisibleEnum.Visible or sheet.name == task.sheet
    ]
    for name in names:
        if task.sheet in (None, name) and (sheet := book.get_sheet_by_name(name)).height:
            with Path(task.text).open("w", encoding="utf-8", newline="") as text:
                rows = ([_text(cell, task.decimal) for cell in row] for row in sheet.iter_rows())
                csv.writer(text, "excel-tab").writerows(
                    row if any(cell != "" for cell in row) else () for row in rows
                )
            return name, names
    return None, names


def main() -> None:
    task = Task(*json.load(sys.stdin))
    limits = {resource.RLIMIT_FSIZE: task.text_bytes, resource.RLIMIT_CORE: 0}
    # macOS refuses a limit on the address space.
    if sys.platform != "darwin":
        limits[resource.RLIMIT_AS] = task.memory
    for kind, most in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    try:
        print(json.dumps(_write(task)))
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        RuntimeError,
    ) as error:
        sys.exit(1 if "limit exceeded" in str(error) else DAMAGED)


if __name__ == "__main__":
    main()
