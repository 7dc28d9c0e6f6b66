"""From a request's bounds, fixed entries and priors, by place or name, to those of each entry of theta."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.data.spread import Spread
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.parsing.vocabulary import nearest

Given = TypeVar("Given")
# For each entry: its lower and upper bound, and its prior's mean and 1/sd².
Box: TypeAlias = list[tuple[float, float, float, float]]
ForEach: TypeAlias = Sequence[Given | None] | Mapping[str, Given | None]

OPEN = -math.inf, math.inf, 0.0, 0.0
_OPEN_COLUMN = np.array(OPEN)[:, None]
_NUMBERED = re.compile("t([0-9]{1,9})")


class Limits(NamedTuple):
    """What is known of each entry of the thetas beforehand: its bounds, and its prior's mean and 1/sd²."""

    low: Floats
    high: Floats
    means: Floats
    precisions: Floats

    @classmethod
    def open(cls, entries: int) -> "Limits":
        """No bounds and no priors, for so many entries."""
        return cls._make(_OPEN_COLUMN.repeat(entries, axis=1))

    def take(self, entries: Ints) -> "Limits":
        return Limits._make(vector[entries] for vector in self)


class Prior(Protocol):
    """A normal distribution."""

    @property
    def mean(self) -> float: ...
    @property
    def sd(self) -> float: ...


class Entries(NamedTuple):
    """The entries of one flat theta. Unless it came `flat`, `fixed` counts parameters as written."""

    size: int
    names: Sequence[str]
    spread: Spread | None
    flat: bool

    @property
    def written(self) -> int:
        return self.size - self.spread.extra if self.spread else self.size

    def place_of(self, name: str, field: str) -> int:
        if name in self.names:
            return self.names.index(name)
        if (match := _NUMBERED.fullmatch(name)) and len(self.names) <= int(match[1]) < self.written:
            return int(match[1])
        raise InvalidRequest(f"{field}: there is no parameter {quoted(name)}{nearest(name, self.names)}")

    def each(self, given: ForEach[Given] | None, field: str) -> Sequence[Given | None]:
        if given is None:
            return [None] * self.size
        if isinstance(given, Mapping):
            by_index = {self.place_of(name, field): value for name, value in given.items()}
            given = list(map(by_index.get, range(self.written)))
        if self.spread and len(given) == self.written:
            return self.spread.flat(given)
        if len(given) != self.size:
            as_written = f", or {self.written} as written" if self.spread else ""
            raise InvalidRequest(f"{field} has {len(given)} entries, and theta has {self.size}{as_written}")
        return given

    def chosen(self, fixed: Sequence[int | str]) -> list[int]:
        numbers = [at for at in fixed if isinstance(at, int)]
        count = self.size if self.flat else self.written
        if max(numbers, default=-1) >= count:
            raise InvalidRequest(f"fixed: theta has no entry {max(numbers)}; it has {count}")
        named = [self.place_of(name, "fixed") for name in set(fixed) if isinstance(name, str)]
        if not self.spread:
            return numbers + named
        return self.spread.flat_indices(named + numbers * (not self.flat), self.written) + numbers * self.flat


def box_of(
    entries: Entries,
    bounds: ForEach[Sequence[float | None]] | None,
    fixed: Sequence[int | str] | None,
    priors: ForEach[Prior] | None,
    theta: list[float],
    guessed: list[int],
) -> Box:
    """A fixed entry gets equal bounds. A guessed start goes to its prior's mean, and inside its bounds."""
    box: Box = []
    for index, (bound, prior) in enumerate(
        zip(entries.each(bounds, "bounds"), entries.each(priors, "priors"), strict=True)
    ):
        low, high = bound or (None, None)
        low = -math.inf if low is None else low
        high = math.inf if high is None else high
        if not low <= high or low == math.inf or high == -math.inf:
            raise InvalidRequest(f"bounds[{index}]: no number lies between {low} and {high}")
        box.append((low, high, prior.mean, prior.sd**-2) if prior else (low, high, 0.0, 0.0))
    for index in guessed:
        low, high, mean, precision = box[index]
        if precision and low < mean < high:
            theta[index] = mean
        elif not low < 1 < high:
            theta[index] = (
                low / 2 + high / 2 if math.isfinite(high - low) else low + 1 if low >= 1 else high - 1
            )
    unknown = set(guessed) if fixed else ()
    for index in entries.chosen(fixed) if fixed else ():
        if index in unknown:
            raise InvalidRequest(f"fixed: entry {index} has no value to keep; give `theta`")
        box[index] = theta[index], theta[index], *box[index][2:]
    return box
