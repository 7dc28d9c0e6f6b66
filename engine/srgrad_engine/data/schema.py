"""The names and roles of a dataset's columns."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Schema:
    """Which column of a dataset has which role.

    `others` are numeric columns without a role, which a loss may name (roxy's `x_sigma`). `categories` hold
    the codes of labels.
    """

    features: tuple[str, ...]
    target: str
    weights: str | None = None
    sigma: str | None = None
    others: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """All the columns' names, in the order of storage: a feature's position is its column."""
        roles = (self.target, self.weights, self.sigma)
        return (*self.features, *(name for name in roles if name is not None), *self.categories, *self.others)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}
