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
from srgrad_service.datasets.intake.lines import CELL_ERROR, EMPTY, Row, is_comment, rows_of
from srgrad_service.datasets.intake.sheet import FORMATS, Cells, Notation, Sheet
from srgrad_service.datasets.intake.table import Form, footer_length, named_separator, separator_of
from srgrad_service.wire.replies import DatasetWarning, Skipped
from srgrad_service.wire.requests import FileOptions

# The table is looked for in so many lines that are not empty, and then in so many.
_FIRST_LINES = 200, 3000
_LONGEST_LINE, _LONGEST_FOOTER = 1 << 20, 1 << 17
_LISTED_LINES = _LISTED_CHARACTERS = 200
_NOT_UTF8 = f"the file is not UTF-8 text; set `encoding`, such as latin-1 or utf-16, or send {FORMATS}"
# One space before a name is the empty cell above pandas' index.
_ALIGNED = re.compile(r"^ [-+.0-9]|  \S|\t")
_CELL = re.compile(r'(?:"[^"]*+"|\S)++')


def read_delimited(path: Path, options: FileOptions) -> Sheet:
    if options.encoding.lower() not in ("utf-8", "utf8"):
        path = _in_utf8(path, options.encoding)
    notation = Notation(options.decimal, options.thousands).with_marks(options.missing_marks)
    try:
        path, above, below = _trimmed(path, options.skip, options.skip_end)
        path, lines, separator, rows = _opening(path, options.separator, notation)
        layout = read_layout(rows, separator, options.header, options.melt is not None)
        labels = [at for at, name in enumerate(layout.names) if name in (options.categories or ())]
        form, tail = layout.form.with_labels(labels), _last_lines(path)
        texts = [line.decode(errors="replace") for line in tail]
        footer = len(tail) - footer_length(texts, separator, notation, form, rows)
    except UnicodeDecodeError:
        raise InvalidDataset(_NOT_UTF8) from None
    except csv.Error as error:
        raise InvalidDataset(f"cannot read the file as CSV ({error}); is a quote left open?") from None
    above, below = [*above, *(lines[row.first_line] for row in layout.preamble)], [*texts[footer:], *below]
    skipped = Skipped(above=_listed(above, separator), below=_listed(below, separator))
    units = DatasetWarning(code="units_assumed", detail=f"{layout.units} was taken for units, and left out")
    size = path.stat().st_size - sum(map(len, tail[footer:]))
    return Sheet(
        layout.names,
        _batches(path, size, separator, layout._replace(form=form)),
        notation=notation,
        padded=True,
        warnings=[units] if layout.units else [],
        units=dict(zip(layout.names, layout.units.cells if layout.units else (), strict=False)),
        skipped=skipped if any(skipped.values()) else None,
    )


def _listed(lines: Sequence[str], separator: str) -> list[str]:
    texts = (line.strip(f" \t\r\n{separator}")[:_LISTED_CHARACTERS] for line in lines)
    return list(islice(filter(None, texts), _LISTED_LINES))


def _trimmed(path: Path, skip: int, skip_end: int) -> tuple[Path, list[str], list[str]]:
    """The file without so many lines at its top and its bottom, and the first of those at each."""
    if not (skip or skip_end):
        return path, [], []
    end = max((number for number, line in enumerate(_lines(path), 1) if line.strip()), default=0) - skip_end
    trimmed, above, below = path.with_name("trimmed"), list[str](), list[str]()
    with trimmed.open("w", encoding="utf-8", newline="") as target:
        for number, line in enumerate(_lines(path)):
            if skip <= number < end:
                target.write(line)
            elif len(left_out := above if number < skip else below) < _LISTED_LINES:
                left_out.append(line[:_LISTED_CHARACTERS])
    return trimmed, above, below


def _opening(path: Path, given: str | None, notation: Notation) -> tuple[Path, list[str], str, list[Row]]:
    """Read a file until its table shows. Gives a file without alignment, its lines, separator and rows."""
    for most in _FIRST_LINES:
        lines = list(_first_lines(path, most))
        separator = separator_of(lines, notation) if given is None else named_separator(given)
        aligned = separator == " " and any(
            _ALIGNED.search(line) for line in lines if line.strip()[:1] not in "#"
        )
        lines = list(map(_with_single_spaces, lines)) if aligned else lines
        rows = rows_of(lines, separator, notation)
        form = Form.of(rows[len(rows) // 2 :])
        # Keys with a number each may go on for long.
        if len(rows) < most // 2 or form.weight >= 4 * (len(rows) // 2) > 0:
            break
    if aligned:
        with path.with_name("single").open("w", encoding="utf-8") as single:
            single.writelines(map(_with_single_spaces, _lines(path)))
        path = Path(single.name)
    return path, lines, separator, rows


def _last_lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        start = file.seek(max(path.stat().st_size - _LONGEST_FOOTER, 0))
        return file.read().splitlines(keepends=True)[start > 0 :]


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


def _with_single_spaces(line: str) -> str:
    return " ".join(_CELL.findall(line) if '"' in line else line.split()) + "\n"


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as text:
        while line := text.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise TooLarge(f"a line of a CSV file may have {_LONGEST_LINE:,} characters; this has more")
            yield line


def _first_lines(path: Path, most: int) -> Iterator[str]:
    kept = characters = 0
    for line in islice(_lines(path), 50 * most):
        if "\0" in line:
            raise InvalidDataset(_NOT_UTF8)
        yield line
        kept, characters = kept + (line.strip()[:1] not in "#"), characters + len(line)
        if kept == most or characters > _LONGEST_LINE * (1 if kept > 4 else 8):
            return


def _batches(path: Path, size: int, separator: str, layout: Layout) -> Iterator[Sequence[Cells]]:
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
        with (
            pa.OSFile(str(path)) as file,
            arrow_csv.open_csv(file.get_stream(0, size), reading, parsing, as_text) as reader,
        ):
            for batch in reader:
                yield _without_empty_rows(_without_comments(batch, layout.form.kinds[0] != EMPTY)).columns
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
    hint = "; is a quote left open?" if row.text.count('"') % 2 else "; `skip` and `skip_end` leave lines out"
    return (
        f"the rows are ragged: {quoted(row.text)} (near line {row.number}) has {row.actual_columns} cells"
        f" where {row.expected_columns} columns are expected{hint}"
    )
