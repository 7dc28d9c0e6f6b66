"""A request's items as columns, from whichever codec they came. An item that is refused harms no other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from srgrad_engine.arrays import Ragged
from srgrad_engine.errors import Refusal
from srgrad_service.wire.decoding import validated
from srgrad_service.wire.requests import Batch, Expression, Item, Model, Names, Vector

# The fields that nearly all items have, and most have no others. They are checked a column at a time.
_STRICT = ConfigDict(strict=True)
_COLUMNS: dict[str, TypeAdapter[Any]] = {
    "expression": TypeAdapter(list[Expression | None], config=_STRICT),
    "tree": TypeAdapter(list[str | None], config=_STRICT),
    "theta": TypeAdapter(list[Vector | None], config=_STRICT),
}


@dataclass(slots=True)
class ItemColumns:
    """Each item's expression or tree id, and its theta.

    By place, `whole` has the items that may have further fields, and `refusals` says why some are not valid.
    `rows` are the columns of an Arrow table that came beside the items: new rows, or the starts of groups.
    """

    expressions: list[Any]
    ids: list[Any]
    thetas: Ragged | list[Any]
    whole: dict[int, Model] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)
    rows: dict[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of_request(cls, request: object) -> "ItemColumns":
        """The items of a JSON batch, or else the one that a request itself is, if any."""
        if isinstance(request, Item):
            return cls([request.expression], [request.tree], [request.theta], {0: request})
        if not isinstance(request, Batch):
            return cls([], [], [])
        items: list[Any] = request.items
        common = _COLUMNS.keys()
        apart = {
            at: item for at, item in enumerate(items) if type(item) is not dict or not item.keys() <= common
        }
        rest = [{} if at in apart else item for at, item in enumerate(items)] if apart else items
        columns = [list(map(dict.get, rest, repeat(name))) for name in _COLUMNS]
        for column, kind in zip(columns, _COLUMNS.values(), strict=True):
            try:
                kind.validate_python(column)
            except ValidationError as error:
                places = {int(fault["loc"][0]) for fault in error.errors(include_url=False)}
                apart |= {at: items[at] for at in places}
        return cls(columns[0], columns[1], columns[2]).with_whole_items(request.item_kind, apart)

    def with_whole_items(self, kind: type[Model], unchecked: dict[int, Any]) -> "ItemColumns":
        """Check some items one by one, by place, and put them in the columns. A refused one has no fields."""
        if not unchecked:
            return self
        thetas: list[Any] = self.thetas.lists() if isinstance(self.thetas, Ragged) else self.thetas
        self.thetas = thetas
        for place, fields in unchecked.items():
            try:
                item = self.whole[place] = validated(kind, fields)
            except Refusal as refusal:
                item, self.refusals[place] = kind(), refusal.with_traceback(None)
            self.expressions[place], self.ids[place], thetas[place] = item.expression, item.tree, item.theta
        return self

    def take(self, places: Sequence[int]) -> "ItemColumns":
        thetas = self.thetas.lists() if isinstance(self.thetas, Ragged) else self.thetas
        return ItemColumns(
            [self.expressions[place] for place in places],
            [self.ids[place] for place in places],
            [thetas[place] for place in places],
            {at: self.whole[place] for at, place in enumerate(places) if place in self.whole},
            {at: self.refusals[place] for at, place in enumerate(places) if place in self.refusals},
            self.rows,
        )

    def names(self, place: int, request: Names) -> tuple[str, ...]:
        """The names of an item's parameters: its own, or else its request's."""
        item = self.whole.get(place)
        return tuple((item and item.parameters) or request.parameters or ())

    @property
    def named_trees(self) -> list[str]:
        return self.ids if all(self.ids) else [id for id in self.ids if id is not None]
