"""From a batch of a sheet's cells to a matrix of numbers. A fault is refused with its row and column."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from srgrad_engine.arrays import Flags, Floats
from srgrad_engine.data.schema import NO_TARGET
from srgrad_engine.errors import InvalidDataset, quoted
from srgrad_service.datasets.intake.categories import Coder
from srgrad_service.datasets.intake.cells import LIMIT, Reader
from srgrad_service.datasets.intake.roles import Assignment
from srgrad_service.datasets.intake.sheet import Cells, NotANumber, Sheet, numbers
from srgrad_service.wire.requests import Roles

_GROUPED = re.compile(
    r"[-+−]?[1-9][0-9]{0,2}(?P<mark>[,.'_\s])(?:[0-9]{2,3}(?P=mark))*[0-9]{3}(?:[.,][0-9]+)?"
)
_DECIMAL_COMMA = re.compile(r"[-+−]?[0-9]*,[0-9]+(?:[eEdD][-+]?[0-9]+)?")


class Checker:
    """Turns batches into numbers. `others` are the columns without a role that have held only numbers.

    There are `gaps` once a cell of one of several targets has been empty. It has `seen` so many of the
    sheet's rows.
    """

    def __init__(self, sheet: Sheet, assignment: Assignment, roles: Roles) -> None:
        schema = self._schema = assignment.schema
        self._stacked = assignment.stacked
        self._notation, self._drop = sheet.notation, roles.missing == "drop"
        self._places = {name: place for place, name in enumerate(sheet.names) if name}
        first_named = min(self._places.values())
        self._unnamed = [place for place, name in enumerate(sheet.names) if not name and place > first_named]
        self._used = schema.names[: len(schema.names) - len(schema.others)]
        self._kept, self._weighs = 0, schema.weights is None
        self.others, self.seen, self.gaps = set(schema.others), 0, False
        self.coders = {name: Coder(name, sheet.padded) for name in schema.categories}
        made: set[str | None] = {schema.target if self._stacked else NO_TARGET}
        made |= {schema.censoring, *self.coders}
        self._copied = [name for name in self._used if name not in made]
        self._readers = {
            name: Reader(sheet.notation, roles.date_format) for name in (*self._copied, *self._stacked)
        }

    def blocks(self, batch: Sequence[Cells]) -> Iterator[Floats]:
        """Make a batch a matrix of the schema's names × the kept rows, or one for each stacked column."""
        schema = self._schema
        for place in self._unnamed:
            self._require_empty(place, batch[place])
        block = np.zeros((len(schema.names), len(batch[0])))
        for name in self._copied:
            self._read(block, name, name, batch)
        for name in schema.categories[: -1 if self._stacked else None]:
            block[schema.columns[name]] = self.coders[name].codes(batch[self._places[name]], self.seen)
        for name in list(self.others):
            try:
                # Which of these are kept is part of a dataset's id, so their notation stays narrow.
                narrow = self._notation._replace(lenient=False)
                block[schema.columns[name]] = numbers(batch[self._places[name]], narrow)
            except NotANumber:
                self.others.remove(name)
        for name in self._stacked:
            self._read(block, schema.target, name, batch)
            block[schema.columns[schema.categories[-1]]] = self.coders[schema.categories[-1]].code(name)
            yield self._checked(block, name)
        if not self._stacked:
            yield self._checked(block, schema.target)
        self.seen += block.shape[1]

    def _read(self, block: Floats, name: str, source: str, batch: Sequence[Cells]) -> None:
        """Fill the block's row of this name from the sheet's column `source`."""
        schema, reader, cells = self._schema, self._readers[source], batch[self._places[source]]
        try:
            if schema.censoring and name == schema.target:
                block[[schema.columns[name], schema.columns[schema.censoring]]] = reader.with_limits(cells)
            else:
                block[schema.columns[name]] = reader.values(cells)
        except NotANumber as bad:
            cause = bad.cause or f"is not a number; {self._advice(bad.value, name == schema.target)}"
            where = f"row {self.seen + bad.row}, column {quoted(source)}"
            raise InvalidDataset(f"{where}: {quoted(bad.value)} {cause}") from None

    def _checked(self, block: Floats, target: str) -> Floats:
        """The rows of a block that are kept. Its target comes from the sheet's column of this name."""
        schema, used = self._schema, block[: len(self._used)]
        missing, unobserved = np.isnan(used), self._unobserved(used)
        missing &= ~unobserved
        keep = ~missing.any(axis=0)
        if self._stacked:
            # A well that was not read gives no row.
            missing &= ~missing[schema.columns[schema.target]]
        # One NaN for all, since the id is a hash of the bits.
        used[unobserved] = np.nan
        self.gaps |= bool((unobserved & keep).any())
        roles = np.array(self._used, object)[:, None]
        faults = {
            "the cell is missing; fill it, or set missing=drop to drop such rows": missing & (not self._drop),
            "{} is not a finite number": np.isinf(used),
            "the weight {} is negative": (roles == schema.weights) & (used < 0) & keep,
            "sigma must be positive, not {}; a column that holds no standard deviations goes in `features`": (
                np.isin(roles, list(filter(None, schema.sigmas.values()))) & (used <= 0) & keep
            ),
        }
        for message, cells in faults.items():
            if cells.any():
                row = int(cells.any(axis=0).argmax())
                name = self._used[column := int(cells[:, row].argmax())]
                where = f"row {self.seen + row}, column {quoted(target if name == schema.target else name)}"
                raise InvalidDataset(f"{where}: {message.format(used[column, row])}")
        block = np.ascontiguousarray(block if keep.all() else block[:, keep])
        self.others -= {name for name in self.others if not np.isfinite(block[schema.columns[name]]).all()}
        for name, coder in self.coders.items():
            coder.keep(block[schema.columns[name]])
        if schema.weights is not None:
            self._weighs |= bool(block[schema.columns[schema.weights]].any())
        self._kept += block.shape[1]
        return block

    def _unobserved(self, used: Floats) -> Flags:
        """The empty cells of several targets, and those of their sigmas."""
        schema, cells = self._schema, np.zeros(used.shape, np.bool_)
        for target, sigma in schema.sigmas.items() if schema.further else ():
            for name in filter(None, (target, sigma)):
                cells[schema.columns[name]] = np.isnan(used[schema.columns[target]])
        return cells

    def _advice(self, value: object, in_the_target: bool) -> str:
        text, ways = value.strip() if isinstance(value, str) else "", []
        if _DECIMAL_COMMA.fullmatch(text.rstrip("% ")):
            ways.append("if that is a decimal comma, set decimal=,")
        if grouped := _GROUPED.fullmatch(text):
            ways.append(f"if its digits are grouped, set thousands={grouped['mark'].strip() or 'space'}")
        if in_the_target and not self._schema.censoring and re.match(rf"{LIMIT}[-+.\d]", text):
            ways.append("if that is a limit of detection, set censored=true")
        return "; ".join(ways) or (
            "correct the cell, list it in `missing_marks`, name a column of labels in `categories`, pick the"
            " columns with `features`, or leave lines out with `skip` and `skip_end`"
        )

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

    def finish(self) -> dict[str, str]:
        """Refuse a dataset with nothing to fit, and give the units of the columns that were converted."""
        if not self._kept:
            raise InvalidDataset("every row has a missing cell" if self.seen else "the dataset has no rows")
        if not self._weighs:
            raise InvalidDataset("every weight is 0")
        units = {name: unit for name in self._copied if (unit := self._readers[name].unit)}
        stacked = {reader.unit: name for name in self._stacked if (reader := self._readers[name]).decided}
        if len(stacked) > 1:
            one, other, *_ = map(quoted, stacked.values())
            raise InvalidDataset(
                f"{one} and {other} hold different kinds of value, so `melt` cannot stack them"
            )
        unit = next(iter(stacked), None)
        return units | ({self._schema.target: unit} if unit else {})
