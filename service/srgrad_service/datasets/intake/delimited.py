"""CSV and its relatives. Every cell is read as text, so that no guess at a type can round or drop one."""

import csv
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from srgrad_engine.errors import InvalidDataset, InvalidRequest, TooLarge, quoted
from srgrad_service.datasets.intake.layout import Layout, read_layout
from srgrad_service.datasets.intake.lines import CELL_ERROR, is_comment, separator_of
from srgrad_service.datasets.intake.sheet import FORMATS, Cells, Notation, Sheet
from srgrad_service.wire.replies import DatasetWarning
from srgrad_service.wire.requests import FileOptions

_FIRST_LINES = 200
_LONGEST_LINE = 1 << 20
_NOT_UTF8 = f"the file is not UTF-8 text; set `encoding`, such as latin-1 or utf-16, or send {FORMATS}"
# One space before a name is the empty cell above pandas' index.
_ALIGNED = re.compile(r"^ [-+.0-9]|  \S|\t")
_CELL = re.compile(r'(?:"[^"]*+"|\S)++')


def read_delimited(path: Path, options: FileOptions) -> Sheet:
    if options.encoding.lower() not in ("utf-8", "utf8"):
        path = _in_utf8(path, options.encoding)
    try:
        lines = list(_first_lines(path))
        separator = separator_of(lines, options)
        if separator == " " and any(_ALIGNED.search(line) for line in lines if line.strip()[:1] not in "#"):
            path = _with_single_spaces(path)
            lines = list(_first_lines(path))
        layout = read_layout(lines, separator, options)
    except UnicodeDecodeError:
        raise InvalidDataset(_NOT_UTF8) from None
    except csv.Error as error:
        raise InvalidDataset(f"cannot read the file as CSV ({error}); is a quote left open?") from None
    if layout.names[0] in (options.categories or ()):
        layout = layout._replace(numeric=False)
    units = DatasetWarning(code="units_assumed", detail=f"{layout.units} was taken for units, and left out")
    return Sheet(
        layout.names,
        _batches(path, separator, layout),
        notation=Notation(options.decimal, options.thousands),
        padded=True,
        warnings=[units] if layout.units else [],
        units=dict(zip(layout.names, layout.units.cells if layout.units else (), strict=False)),
    )


def _in_utf8(path: Path, encoding: str) -> Path:
    decoded = path.with_name("decoded")
    try:
        with (
            path.open(encoding=encoding, newline="") as source,
            decoded.open("w", encoding="utf-8", newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except LookupError:
        raise InvalidRequest(f"encoding: {quoted(encoding)} is no text encoding that Python knows") from None
    except UnicodeError as error:
        raise InvalidDataset(f"the file is not in the `encoding` that was given: {error}") from None
    return decoded


def _with_single_spaces(path: Path) -> Path:
    single = path.with_name("single")
    with single.open("w", encoding="utf-8") as target:
        target.writelines(
            " ".join(_CELL.findall(line) if '"' in line else line.split()) + "\n" for line in _lines(path)
        )
    return single


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as text:
        while line := text.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise TooLarge(f"a line of a CSV file may have {_LONGEST_LINE:,} characters; this has more")
            yield line


def _first_lines(path: Path) -> Iterator[str]:
    kept = characters = 0
    for line in islice(_lines(path), 50 * _FIRST_LINES):
        if "\0" in line:
            raise InvalidDataset(_NOT_UTF8)
        yield line
        kept, characters = kept + (line.strip()[:1] not in "#"), characters + len(line)
        if kept == _FIRST_LINES or characters > _LONGEST_LINE * (1 if kept > 4 else 8):
            return


def _batches(path: Path, separator: str, layout: Layout) -> Iterator[Sequence[Cells]]:
    ragged: list[Any] = []

    def judge(row: Any) -> str:
        # With a line end in it, a comment has opened a quote and taken in rows.
        comment = is_comment(row.text) and not re.search("[\r\n]", row.text)
        if comment or not row.text.strip(f" \t\x1a{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    columns = list(map(str, range(len(layout.names))))
    reading = arrow_csv.ReadOptions(
        column_names=columns, skip_rows=layout.lines_above, use_threads=False, block_size=_LONGEST_LINE
    )
    parsing = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=judge)
    as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()))
    try:
        with arrow_csv.open_csv(path, reading, parsing, as_text) as reader:
            for batch in reader:
                yield _without_empty_rows(_without_comments(batch, layout.numeric)).columns
    except pa.ArrowInvalid as error:
        raise InvalidDataset(_cause(error, ragged)) from None


def _without_comments(batch: Any, numeric: bool) -> Any:
    """Drop comments that happen to have a cell for each column. Among labels, the # must stand apart."""
    first = batch.column(0)
    marked = pc.starts_with(pc.ascii_ltrim_whitespace(first), "#")
    if not pc.any(marked, min_count=0).as_py():
        return batch
    comments = pc.and_not(marked, pc.match_substring_regex(first, CELL_ERROR if numeric else r"#\S|#\s+\d"))
    for column in batch.filter(comments).columns:
        if pc.any(pc.match_substring_regex(column, "[\r\n]"), min_count=0).as_py():
            raise InvalidDataset("a comment has a quote that is left open; close it")
    return batch.filter(pc.invert(comments))


def _without_empty_rows(batch: Any) -> Any:
    filled = pa.scalar(False)
    for column in batch.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled, min_count=0).as_py():
            return batch
    return batch.filter(filled)


def _cause(error: Exception, ragged: Sequence[Any]) -> str:
    if not ragged:
        return _NOT_UTF8 if "UTF8" in str(error) else f"cannot read the file as CSV: {error}"
    row = ragged[0]
    hint = "; is a quote left open?" if row.text.count('"') % 2 else ""
    return (
        f"the rows are ragged: {quoted(row.text)} (near line {row.number}) has {row.actual_columns} cells"
        f" where {row.expected_columns} columns are expected{hint}"
    )
