"""The rows that a request chooses. A choice is checked and counted at once, and listed only when it runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from srgrad_engine.arrays import Ints
from srgrad_engine.data.rows import as_index
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidRequest

_DRAWN_AT_ONCE = 1 << 21


class RowRequest(Protocol):
    """A choice as it was asked for: a half-open range, listed rows, or a seeded sample."""

    @property
    def start(self) -> int | None: ...
    @property
    def stop(self) -> int | None: ...
    @property
    def indices(self) -> Sequence[int] | None: ...
    @property
    def sample(self) -> int | None: ...
    @property
    def seed(self) -> int | None: ...


@dataclass(frozen=True)
class Sample:
    """`count` of `total` rows, drawn without replacement, in the dataset's order."""

    total: int
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class Complement:
    """The `count` rows, of `total`, that another choice leaves."""

    total: int
    count: int
    of: "RowChoice"

    def __len__(self) -> int:
        return self.count


@dataclass(frozen=True)
class OfTargets:
    """Some of `total` rows, once for each of `targets` targets, by the numbers of a joint view."""

    total: int
    targets: int
    of: "RowChoice"

    def __len__(self) -> int:
        return self.targets * len(self.of)


# Equal choices compare equal, so that the items that make them can share one set of rows.
RowChoice: TypeAlias = range | tuple[int, ...] | Sample | Complement | OfTargets


def choose(request: RowRequest, total: int, field: str) -> RowChoice:
    """Check a request's choice among `total` rows, which it gave in this `field`."""
    if request.sample is not None:
        if request.sample > total:
            raise InvalidRequest(f"{field}: cannot sample {request.sample:,} of {total:,} rows")
        return Sample(total, request.sample, request.seed or 0)
    chosen: range | tuple[int, ...]
    if request.indices is not None:
        chosen, last = tuple(request.indices), max(request.indices, default=0)
    else:
        chosen = range(request.start or 0, total if request.stop is None else request.stop)
        last = chosen.stop - 1
    if last >= total:
        raise InvalidRequest(f"{field}: there is no row {last:,}; the rows are 0 to {total - 1:,}")
    if not chosen:
        raise InvalidRequest(f"{field}: no row is chosen")
    return chosen


def rows_left(held_out: RowChoice, total: int) -> RowChoice:
    """The rows that remain to be fitted when these are held out."""
    count = total - len(set(held_out) if isinstance(held_out, tuple) else held_out)
    if not count:
        raise InvalidRequest("validation_rows holds every row; leave some to fit, or choose them with `rows`")
    if isinstance(held_out, range) and held_out.start == 0:
        return range(held_out.stop, total)
    if isinstance(held_out, range) and held_out.stop == total:
        return range(held_out.start)
    return Complement(total, count, held_out)


def for_targets(choice: RowChoice, total: int, targets: int) -> RowChoice:
    """The rows of a view of so many targets that a choice among the dataset's `total` stands for."""
    return range(targets * total) if choice == range(total) else OfTargets(total, targets, choice)


def listed_count(choice: RowChoice) -> int:
    """How many row numbers `rows_of` has to list for a choice: none for a range."""
    return 0 if isinstance(choice, range) else len(choice)


def _long_sample(sample: Sample, deadline: Deadline) -> Ints:
    """Take each row with a chance that gives a few too many, by drawing the gaps, and drop the surplus."""
    random = np.random.default_rng(sample.seed)
    chance = min((sample.count + 6 * math.sqrt(sample.count)) / sample.total, 1)
    rows = np.empty(0, np.int64)
    while len(rows) < sample.count:
        parts = [np.array([-1])]
        while parts[-1][-1] < sample.total:
            deadline.check()
            parts.append(parts[-1][-1] + np.cumsum(random.geometric(chance, _DRAWN_AT_ONCE)))
        rows = np.concatenate([*parts[1:-1], parts[-1][parts[-1] < sample.total]])
    return np.delete(rows, random.choice(len(rows), len(rows) - sample.count, replace=False))


def rows_of(choice: RowChoice, deadline: Deadline) -> range | Ints:
    if isinstance(choice, range):
        return choice
    if isinstance(choice, Sample) and choice.count > _DRAWN_AT_ONCE:
        return _long_sample(choice, deadline)
    if isinstance(choice, Sample):
        random = np.random.default_rng(choice.seed)
        return np.sort(random.choice(choice.total, choice.count, replace=False, shuffle=False))
    if isinstance(choice, OfTargets):
        rows = rows_of(choice.of, deadline)
        listed = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return np.add.outer(choice.total * np.arange(choice.targets), listed).ravel()
    if isinstance(choice, Complement):
        left, taken = np.ones(choice.total, np.bool_), rows_of(choice.of, deadline)
        left[as_index(taken)] = False
        return np.flatnonzero(left)
    return np.array(choice, np.int64)
