"""From a sheet to a column file, a batch at a time, so that memory does not grow with the rows."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import orjson

from srgrad_engine.arrays import Flags, Floats
from srgrad_engine.data.labels import Labels
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import padded_length
from srgrad_engine.errors import InvalidDataset, TooLarge, quoted
from srgrad_service.datasets.intake.categories import Coder
from srgrad_service.datasets.intake.roles import assign_roles
from srgrad_service.datasets.intake.sheet import Cells, NotANumber, Sheet, check_size, numbers
from srgrad_service.settings import Settings
from srgrad_service.wire.replies import DatasetWarning
from srgrad_service.wire.requests import Roles

_GROUPED = re.compile(
    r"[-+−]?[1-9][0-9]{0,2}(?P<mark>[,.'_\s])(?:[0-9]{2,3}(?P=mark))*[0-9]{3}(?:[.,][0-9]+)?"
)
_DECIMAL_COMMA = re.compile(r"[-+−]?[0-9]*,[0-9]+(?:[eEdD][-+]?[0-9]+)?")


class Assembled(NamedTuple):
    """A sheet that has been checked and written to a column file."""

    schema: Schema
    rows: int
    dropped: int
    ignored: list[str]
    file: Path
    label_counts: tuple[int, ...]
    gaps: bool
    warnings: list[DatasetWarning]


def assemble(sheet: Sheet, roles: Roles, folder: Path, settings: Settings) -> Assembled:
    if len(sheet.names) > settings.max_columns:
        raise TooLarge(f"a dataset may have {settings.max_columns:,} columns; this has {len(sheet.names):,}")
    sheet = _with_counted_index(sheet)
    schema, ignored = assign_roles(sheet, roles)
    checker, lengths = _Checker(sheet, schema, drop=roles.missing == "drop"), []
    with (folder / "blocks").open("w+b") as blocks:
        for batch in sheet.batches:
            block = checker.block(batch)
            check_size(checker.seen, len(schema.names), settings.max_dataset_bytes)
            blocks.write(block.data)
            lengths.append(block.shape[1])
        checker.finish()
        kept = replace(schema, others=tuple(name for name in schema.others if name in checker.others))
        blocks.flush()
        labels = {name: coder.finish() for name, coder in checker.coders.items()}
        _transpose(blocks, lengths, schema, kept, labels, folder / "columns.npy")
    rows, counts = sum(lengths), tuple(len(found) for found, _ in labels.values())
    return Assembled(
        kept,
        rows,
        checker.seen - rows,
        ignored,
        folder / "columns.npy",
        counts,
        checker.gaps,
        list(sheet.warnings),
    )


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


class _Checker:
    """Turns batches into numbers. `others` are the columns without a role that have held only numbers.

    There are `gaps` once a cell of one of several targets has been empty.
    """

    def __init__(self, sheet: Sheet, schema: Schema, drop: bool) -> None:
        self._schema, self._notation, self._drop = schema, sheet.notation, drop
        self._places = {name: place for place, name in enumerate(sheet.names)}
        first_named = next(place for place, name in enumerate(sheet.names) if name)
        self._unnamed = [place for place, name in enumerate(sheet.names) if not name and place > first_named]
        self._used = schema.names[: len(schema.names) - len(schema.others)]
        self._kept, self._weighs = 0, schema.weights is None
        self.others, self.seen, self.gaps = set(schema.others), 0, False
        self.coders = {name: Coder(name, sheet.padded) for name in schema.categories}

    def block(self, batch: Sequence[Cells]) -> Floats:
        """Check a batch, and make it a matrix of the schema's names × the rows that are kept."""
        for place in self._unnamed:
            self._require_empty(place, batch[place])
        block = np.zeros((len(self._schema.names), len(batch[0])))
        for name, values in zip(self._schema.names, block, strict=True):
            if name in self.coders:
                values[:] = self.coders[name].codes(batch[self._places[name]], self.seen)
            elif name in self.others or name not in self._schema.others:
                self._fill(values, name, batch[self._places[name]])
        used = block[: len(self._used)]
        missing, unobserved = np.isnan(used), self._unobserved(used)
        missing &= ~unobserved
        keep = ~missing.any(axis=0)
        # One NaN for all, since the id is a hash of the bits.
        used[unobserved] = np.nan
        self.gaps |= bool((unobserved & keep).any())
        if not self._drop:
            self._refuse(missing, used, "the cell is missing; fill it, or set missing=drop to drop such rows")
        self._refuse(np.isinf(used), used, "{} is not a finite number")
        roles = np.array(self._used, object)[:, None]
        self._refuse((roles == self._schema.weights) & (used < 0) & keep, used, "the weight {} is negative")
        self._refuse(
            np.isin(roles, list(filter(None, self._schema.sigmas.values()))) & (used <= 0) & keep,
            used,
            "sigma must be positive, not {}; a column that holds no standard deviations goes in `features`",
        )
        block = np.ascontiguousarray(block if keep.all() else block[:, keep])
        self.others -= {
            name for name in self.others if not np.isfinite(block[self._schema.columns[name]]).all()
        }
        for name, coder in self.coders.items():
            coder.keep(block[self._schema.columns[name]])
        if self._schema.weights is not None:
            self._weighs |= bool(block[self._schema.columns[self._schema.weights]].any())
        self.seen, self._kept = self.seen + used.shape[1], self._kept + block.shape[1]
        return block

    def _unobserved(self, used: Floats) -> Flags:
        """The empty cells of several targets, and those of their sigmas."""
        schema, cells = self._schema, np.zeros(used.shape, np.bool_)
        for target, sigma in schema.sigmas.items() if schema.further else ():
            for name in filter(None, (target, sigma)):
                cells[schema.columns[name]] = np.isnan(used[schema.columns[target]])
        return cells

    def _fill(self, values: Floats, name: str, cells: Cells) -> None:
        try:
            # Which of the other columns are kept is part of a dataset's id, so their notation stays narrow.
            values[:] = numbers(cells, self._notation._replace(lenient=name not in self.others))
        except NotANumber as bad:
            if name not in self.others:
                where = f"row {self.seen + bad.row}, column {quoted(name)}"
                raise InvalidDataset(
                    f"{where}: {quoted(bad.value)} is not a number; {self._advice(bad.value)}"
                ) from None
            self.others.remove(name)

    def _advice(self, value: object) -> str:
        text, ways = value.strip() if isinstance(value, str) else "", []
        if _DECIMAL_COMMA.fullmatch(text):
            ways.append("if that is a decimal comma, set decimal=,")
        if grouped := _GROUPED.fullmatch(text):
            ways.append(f"if its digits are grouped, set thousands={grouped['mark'].strip() or 'space'}")
        otherwise = (
            "correct the cell, name a column of labels in `categories`, or choose the columns with `features`"
        )
        return "; ".join(ways) or otherwise

    def _require_empty(self, place: int, cells: Cells) -> None:
        try:
            filled = np.flatnonzero(~np.isnan(numbers(cells, self._notation))).tolist()
        except NotANumber as bad:
            filled = [bad.row]
        if filled:
            raise InvalidDataset(
                f"row {self.seen + filled[0]} has a cell in column {place}, which has no name: the rows are"
                " ragged, the header is short, or decimal commas were read as separators"
            )

    def _refuse(self, faults: Flags, used: Floats, message: str) -> None:
        if faults.any():
            row = int(faults.any(axis=0).argmax())
            column = int(faults[:, row].argmax())
            where = f"row {self.seen + row}, column {quoted(self._used[column])}"
            raise InvalidDataset(f"{where}: {message.format(used[column, row])}")

    def finish(self) -> None:
        if not self._kept:
            raise InvalidDataset("every row has a missing cell" if self.seen else "the dataset has no rows")
        if not self._weighs:
            raise InvalidDataset("every weight is 0")


def _transpose(
    blocks: BinaryIO,
    lengths: Sequence[int],
    written: Schema,
    kept: Schema,
    labels: Mapping[str, tuple[Labels, Floats]],
    path: Path,
) -> None:
    """Write the blocks as a column file. By category, `labels` has the labels and each code's final one."""
    rows = sum(lengths)
    with path.open("wb") as file:
        shape = len(kept.names), padded_length(rows)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for name in kept.names:
            start = 0
            for length in lengths:
                part = os.pread(blocks.fileno(), 8 * length, 8 * (start + written.columns[name] * length))
                if name in labels:
                    part = labels[name][1][np.frombuffer(part).astype(np.int64)].tobytes()
                file.write(part)
                start += len(written.names) * length
            file.write(bytes(8 * (shape[1] - rows)))
        for found, _ in labels.values():
            file.write(orjson.dumps(found.ordered, option=orjson.OPT_APPEND_NEWLINE))
