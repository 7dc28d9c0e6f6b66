"""The layout of a flat theta.

First come the model's parameters, each with an entry for each of its labels if it has those. A loss's own
parameters follow them, and a `nuisance` has a name of its own. Last come a and b, if the model f is scaled to
a·f + b.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, Ragged
from srgrad_engine.data.spread import SHARED, Spread

_SCALE = ["scale.a", "scale.b"]


@lru_cache(64)
def _numbered(count: int) -> list[str]:
    return [f"t{index}" for index in range(count)]


class Layout(NamedTuple):
    """One theta of `size` entries in all. Its first parameters, as they are written, may have `names`."""

    size: int
    names: Sequence[str] = ()
    spread: Spread | None = None
    scaled: bool = False
    nuisance: str | None = None

    @property
    def without_scale(self) -> "Layout":
        return self._replace(size=self.size - len(_SCALE), scaled=False) if self.scaled else self

    @property
    def written(self) -> int:
        """The number of parameters as they are written: without a and b, and whatever their labels."""
        return self.without_scale.size - (self.spread.extra if self.spread else 0)

    def characters(self, labels_of: Callable[[int], Sequence[object]]) -> int:
        """The length of the given names and the labels in all the `entry_names`, without making those."""
        categories, counts = self.spread or ((), ())
        copies = zip(self.names, chain(counts, repeat(1)), strict=False)
        labels = {at: sum(map(len, map(str, labels_of(at)))) for at in set(categories) - {SHARED}}
        return sum(len(name) * count for name, count in copies) + sum(labels.get(at, 0) for at in categories)

    def entry_names(self, labels_of: Callable[[int], Sequence[object]]) -> list[str]:
        """Name every entry, given each category's labels. The list may be shared, and must not be changed."""
        names = _numbered(self.written)
        if self.names:
            names = [*self.names[: len(names)], *names[len(self.names) :]]
        if self.nuisance and len(self.names) < len(names):
            names = [*names[:-1], self.nuisance]
        if self.spread:
            flat: list[str] = []
            for name, category in zip(names, self.spread.categories, strict=False):
                flat += (
                    [name] if category == SHARED else [f"{name}[{label}]" for label in labels_of(category)]
                )
            names = flat + names[len(self.spread.categories) :]
        return names + _SCALE if self.scaled else names


def scale_entries(thetas: Ragged) -> Ints:
    """For scaled thetas: a row with the places of each one's a and b among all their values."""
    return thetas.offsets[1:, None] + np.arange(-len(_SCALE), 0)


def without_scale(vectors: Ragged) -> Ragged:
    """Leave out the entries of a and b from vectors that are laid out as scaled thetas."""
    return vectors.shortened(len(_SCALE))
