"""The names and roles of a dataset's columns."""

from dataclasses import dataclass, field
from functools import cached_property

# The name of the column of zeros that stands in the target's place in a dataset without one.
NO_TARGET = ""


@dataclass(frozen=True)
class Schema:
    """Which column of a dataset has which role.

    `others` are numeric columns without a role, which a loss may name. `categories` hold the codes of labels.
    `censoring` is −1 where the true value lies below the target's, 1 where it lies above, and otherwise 0.
    `further` has each target after the first, with its sigma. A dataset that has those
    is worked on through a `View`.
    """

    features: tuple[str, ...]
    target: str
    weights: str | None = None
    sigma: str | None = None
    others: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    further: tuple[tuple[str, str | None], ...] = ()
    censoring: str | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """All the columns' names, in the order of storage: a feature's position is its column."""
        further = (name for pair in self.further for name in pair)
        roles = self.target, self.weights, self.sigma, *further, self.censoring
        return (*self.features, *(name for name in roles if name is not None), *self.categories, *self.others)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def sigmas(self) -> dict[str, str | None]:
        """Each of the dataset's targets, in order, with its sigma."""
        return {self.target: self.sigma, **dict(self.further)}

    @property
    def outputs(self) -> int:
        """How many values a model gives on each of the dataset's rows."""
        return 1

    @property
    def as_given(self) -> dict[str, str]:
        """The columns that hold the `targets`, and the other facts of a row, as they were registered."""
        roles = {
            "targets": self.target,
            "weights": self.weights,
            "sigma": self.sigma,
            "censored": self.censoring,
        }
        return {role: name for role, name in roles.items() if name is not None}

    @property
    def with_weights(self) -> "Schema":
        """The same columns in their places, and after them one of weights if there is none."""
        if self.weights:
            return self
        name = max(self.names, key=len) + "'"
        roles = self.features, self.target, name, self.sigma, self.others, self.categories, (), self.censoring
        return _Reweighted(*roles, before=self.names)


@dataclass(frozen=True)
class _Reweighted(Schema):
    """A schema whose weights follow the columns that it had `before`."""

    before: tuple[str, ...] = field(kw_only=True)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return *self.before, str(self.weights)
