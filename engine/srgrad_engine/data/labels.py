"""The labels of a category column. The column holds each row's code: its label's place in their order."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from srgrad_engine.arrays import Ints

MOST_LABELS = 1_000_000
# Written as a program would write it: `007` and `+7` are text.
_INTEGER = re.compile("0|-?[1-9][0-9]{0,18}")
UNKNOWN = -1


class Labels:
    """A category's labels in order: by value if all are integers of 64 bits, and otherwise by code point."""

    def __init__(self, ordered: Sequence[int] | Sequence[str]) -> None:
        self.ordered = ordered

    @classmethod
    def of(cls, texts: Collection[str]) -> "Labels":
        if all(map(_INTEGER.fullmatch, texts)):
            numbers = sorted(map(int, texts))
            if all(-(2**63) <= number < 2**63 for number in numbers[:1] + numbers[-1:]):
                return cls(numbers)
        return cls(sorted(texts))

    def __len__(self) -> int:
        return len(self.ordered)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {str(label): code for code, label in enumerate(self.ordered)}

    def codes(self, labels: Collection[str | int]) -> Ints:
        """Look up each label's code, or UNKNOWN if it has none. An integer and its text are one label."""
        known = self._codes
        return np.fromiter((known.get(str(label), UNKNOWN) for label in labels), np.int64, len(labels))
