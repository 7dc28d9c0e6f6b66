"""From a request's bounds, fixed entries and priors, by place or name, to those of each entry of theta."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_engine.theta import Layout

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
    """How a request names the entries of one theta. Unless that came `flat`, it counts them as written."""

    layout: Layout
    flat: bool

    def place_of(self, name: str, field: str) -> int:
        if name in self.layout.names:
            return self.layout.names.index(name)
        if name == self.layout.nuisance:
            return self.layout.written - 1
        if (match := _NUMBERED.fullmatch(name)) and len(self.layout.names) <= int(
            match[1]
        ) < self.layout.written:
            return int(match[1])
        raise InvalidRequest(
            f"{field}: there is no parameter {quoted(name)}{nearest(name, self.layout.names)}"
        )

    def each(self, given: ForEach[Given] | None, field: str) -> Sequence[Given | None]:
        """Expand a field that is given by name, as written or flat, to a value for each entry of theta."""
        if given is None:
            return [None] * self.layout.size
        if isinstance(given, Mapping):
            by_index = {self.place_of(name, field): value for name, value in given.items()}
            given = list(map(by_index.get, range(self.layout.written)))
        if self.layout.spread and len(given) == self.layout.written:
            return self.layout.spread.flat(given)
        if len(given) != self.layout.size:
            as_written = f", or {self.layout.written} as written" if self.layout.spread else ""
            raise InvalidRequest(
                f"{field} has {len(given)} entries, and theta has {self.layout.size}{as_written}"
            )
        return given

    def chosen(self, fixed: Sequence[int | str]) -> list[int]:
        """The flat entries that `fixed` picks, by place or by name."""
        numbers = [at for at in fixed if isinstance(at, int)]
        count = self.layout.size if self.flat else self.layout.written
        if max(numbers, default=-1) >= count:
            raise InvalidRequest(f"fixed: theta has no entry {max(numbers)}; it has {count}")
        named = [self.place_of(name, "fixed") for name in set(fixed) if isinstance(name, str)]
        if not self.layout.spread:
            return numbers + named
        return (
            self.layout.spread.flat_indices(named + numbers * (not self.flat), self.layout.written)
            + numbers * self.flat
        )


def box_of(
    entries: Entries,
    bounds: ForEach[Sequence[float | None]] | None,
    fixed: Sequence[int | str] | None,
    priors: ForEach[Prior] | None,
    theta: list[float],
    guessed: list[int],
) -> Box:
    """Give each entry its bounds and prior, with equal bounds if it is fixed, and set the `guessed` starts.

    A guessed start goes to its prior's mean, and inside its bounds.
    """
    box: Box = []
    last: tuple[object, object] | None = None
    for index, (bound, prior) in enumerate(
        zip(entries.each(bounds, "bounds"), entries.each(priors, "priors"), strict=True)
    ):
        # The entries of one parameter's labels share their limits, and the memory for them.
        if last and last[0] is bound and last[1] is prior:
            box.append(box[-1])
            continue
        last = bound, prior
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
