"""From a sheet to a column file, a batch at a time, so that memory does not grow with the rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson

from srgrad_engine.arrays import Floats
from srgrad_engine.data.labels import Labels
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import padded_length
from srgrad_engine.errors import TooLarge
from srgrad_service.datasets.intake.cells import are_words, filled_text
from srgrad_service.datasets.intake.checking import Checker
from srgrad_service.datasets.intake.roles import assign_roles
from srgrad_service.datasets.intake.sheet import NotANumber, Sheet, check_size, numbers
from srgrad_service.settings import Settings
from srgrad_service.wire.requests import Roles


class Assembled(NamedTuple):
    """A sheet that has been checked and written to a column file. `notes` are fields for the reply."""

    schema: Schema
    rows: int
    file: Path
    label_counts: tuple[int, ...]
    gaps: bool
    notes: dict[str, Any]


class _Block(NamedTuple):
    """Some rows in the scratch file: the place of their stacked column, their first byte and their number."""

    stack: int
    start: int
    rows: int


def assemble(sheet: Sheet, roles: Roles, folder: Path, settings: Settings) -> Assembled:
    if len(sheet.names) > settings.max_columns:
        raise TooLarge(f"a dataset may have {settings.max_columns:,} columns; this has {len(sheet.names):,}")
    sheet = replace(sheet, notation=sheet.notation.with_marks(roles.missing_marks))
    sheet, holds_no_numbers = _looked_into(_with_counted_index(sheet))
    schema, ignored, stacked = assignment = assign_roles(sheet, roles, holds_no_numbers)
    checker, written, copies = Checker(sheet, assignment, roles), list[_Block](), len(stacked) or 1
    with (folder / "blocks").open("w+b") as blocks:
        for batch in sheet.batches:
            check_size((checker.seen + len(batch[0])) * copies, len(schema.names), settings.max_dataset_bytes)
            for stack, block in enumerate(checker.blocks(batch)):
                written.append(_Block(stack, blocks.tell(), block.shape[1]))
                blocks.write(block.data)
        units = checker.finish()
        kept = replace(schema, others=tuple(name for name in schema.others if name in checker.others))
        blocks.flush()
        labels = {name: coder.finish() for name, coder in checker.coders.items()}
        _transpose(blocks, sorted(written), schema, kept, labels, folder / "columns.npy")
    rows, counts = sum(block.rows for block in written), tuple(len(found) for found, _ in labels.values())
    notes = {"ignored": ignored, "skipped": sheet.skipped, "units": units, "warnings": list(sheet.warnings)}
    said: dict[str, Any] = {name: note for name, note in notes.items() if note}
    if (dropped := checker.seen * copies - rows) or roles.missing == "drop":
        said["dropped"] = dropped
    return Assembled(kept, rows, folder / "columns.npy", counts, checker.gaps, said)


def _looked_into(sheet: Sheet) -> tuple[Sheet, Callable[[str], bool]]:
    """The same sheet, and a test of whether a column begins with words alone, or is empty to its end."""
    first, places = list(islice(sheet.batches, 2)), {name: place for place, name in enumerate(sheet.names)}

    def holds_no_numbers(name: str) -> bool:
        cells = first[0][places[name]] if first else np.zeros(1)
        # A look at its first cell settles nearly every column.
        return all(
            text is not None and (are_words(text) if len(text) else len(first) == 1 or len(some) < len(cells))
            for some in (cells[:1], cells)
            for text in [filled_text(some, sheet.notation)]
        )

    return replace(sheet, batches=chain(first, sheet.batches)), holds_no_numbers


def _with_counted_index(sheet: Sheet) -> Sheet:
    """Take a first column `index` for row labels if it counts from 0, as `reset_index` leaves it."""
    if sheet.names[:1] != ["index"] or (first := next(sheet.batches, None)) is None:
        return sheet
    try:
        values = numbers(first[0], sheet.notation)
        counted = len(values) > 1 and bool((values == np.arange(len(values))).all())
    except NotANumber:
        counted = False
    return replace(sheet, batches=chain([first], sheet.batches), index=[*sheet.index, *["index"] * counted])


def _transpose(
    blocks: BinaryIO,
    order: Sequence[_Block],
    written: Schema,
    kept: Schema,
    labels: Mapping[str, tuple[Labels, Floats]],
    path: Path,
) -> None:
    """Write the blocks as a column file. By category, `labels` has the labels and each code's final one."""
    rows = sum(block.rows for block in order)
    with path.open("wb") as file:
        shape = len(kept.names), padded_length(rows)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for name in kept.names:
            for _, start, length in order:
                part = os.pread(blocks.fileno(), 8 * length, start + 8 * written.columns[name] * length)
                if name in labels:
                    part = labels[name][1][np.frombuffer(part).astype(np.int64)].tobytes()
                file.write(part)
            file.write(bytes(8 * (shape[1] - rows)))
        for found, _ in labels.values():
            file.write(orjson.dumps(found.ordered, option=orjson.OPT_APPEND_NEWLINE))
