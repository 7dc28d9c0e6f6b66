"""Parameters with a value for each label, such as `t0[well]`, and their places in a flat theta.

In a tape such a parameter's payload is its index plus a fraction that names the category. The compiler reads
the index alone, so on rows that share their labels the tree runs as any other.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from srgrad_engine.arrays import Ints, offsets_of
from srgrad_engine.errors import InvalidExpression

Entry = TypeVar("Entry")

SHARED = -1
# The longest flat theta that reports, bands and `scale` take with dense matrices.
DENSE_ENTRIES = 200
_FRACTIONS = 1 << 20


def payload_for(index: float, category: int) -> float:
    """The payload of a parameter that has a value for each label of this category."""
    return index + (category + 1) / _FRACTIONS


def category_in(payload: float) -> int:
    """The category that a parameter's payload names, or SHARED for an ordinary parameter."""
    return int(payload % 1 * _FRACTIONS) - 1


class Spread(NamedTuple):
    """The layout of a flat theta: each parameter's category and entry count, up to the last with labels."""

    categories: tuple[int, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, payloads: Sequence[float], label_counts: Sequence[int]) -> "Spread | None":
        """Find a tree's spread from the payloads of its parameters. None if all are shared."""
        found: dict[int, int] = {}
        for payload in payloads:
            if found.setdefault(int(payload), category_in(payload)) != category_in(payload):
                raise InvalidExpression(
                    f"parameter {int(payload)} is written in two ways; give it the same [category] everywhere"
                )
        last = max((index for index, category in found.items() if category != SHARED), default=None)
        if last is None:
            return None
        categories = tuple(found.get(index, SHARED) for index in range(last + 1))
        return cls(categories, tuple(1 if at == SHARED else label_counts[at] for at in categories))

    @property
    def extra(self) -> int:
        """How much longer a flat theta is than one as written."""
        return sum(self.counts) - len(self.counts)

    @property
    def label_counts(self) -> dict[int, int]:
        """The number of labels of each category that is used, from the largest down."""
        pairs = {at: count for at, count in zip(self.categories, self.counts, strict=True) if at != SHARED}
        return dict(sorted(pairs.items(), key=lambda pair: (-pair[1], pair[0])))

    def lengths(self, written: int) -> Ints:
        """The number of flat entries of each of a theta's `written` parameters."""
        return np.array([*self.counts, *[1] * (written - len(self.counts))], np.int64)

    def flat(self, written: Sequence[Entry]) -> list[Entry]:
        """Expand a list with one entry a parameter to a flat one, by repeating each for its labels."""
        flat: list[Entry] = []
        for entry, count in zip(written, self.lengths(len(written)).tolist(), strict=True):
            flat += [entry] * count
        return flat

    def flat_indices(self, indices: Sequence[int], written: int) -> list[int]:
        offsets = offsets_of(self.lengths(written)).tolist()
        return [
            entry for index in sorted(set(indices)) for entry in range(offsets[index], offsets[index + 1])
        ]

    def entries(self, written: int, codes: Mapping[int, Ints]) -> Ints:
        """For each combination of labels, a row with the place of each parameter in the flat theta."""
        entries = np.tile(offsets_of(self.lengths(written))[:-1], (len(next(iter(codes.values()))), 1))
        for index, category in enumerate(self.categories):
            if category != SHARED:
                entries[:, index] += codes[category]
        return entries
