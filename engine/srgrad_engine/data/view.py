"""A dataset with several targets, seen as one with a single target.

A view of one target has the dataset's rows. A joint view has a row for each cell of the targets: all the
rows for the first target, then all for the second, and so on. A cell that was not observed has weight 0.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from srgrad_engine.data.schema import Schema
from srgrad_engine.errors import InvalidRequest, quoted

# The columns that a view adds. WHICH is the number of a row's target, and SCALE is what brings that target's
# residuals to a common variance. The others are blank, or 0, where the target was not observed.
WHICH, SCALE, GIVEN_TARGET, GIVEN_SIGMA, MASKED_WEIGHTS = (
    f"\0{name}" for name in ("which", "scale", "target", "sigma", "weights")
)
_JOINT_SIGMA = "\0sigmas"


@dataclass(frozen=True)
class View(Schema):
    """The columns of a view of the `stored` ones. `chosen` has the numbers of the targets that it shows.

    A model of several targets reads WHICH, whose place after the features is thus part of stored trees.
    """

    stored: Schema = field(kw_only=True)
    chosen: tuple[int, ...] = field(kw_only=True)

    @cached_property
    def names(self) -> tuple[str, ...]:
        roles = filter(None, (self.target, self.weights, self.sigma))
        return (*self.features, WHICH, *roles, *self.categories, *self.others)

    @cached_property
    def sigmas(self) -> dict[str, str | None]:
        return self.stored.sigmas

    @property
    def outputs(self) -> int:
        return len(self.chosen)

    @property
    def has_gaps(self) -> bool:
        return self.weights == MASKED_WEIGHTS

    @property
    def as_given(self) -> dict[str, str]:
        roles = {"targets": GIVEN_TARGET, "weights": self.stored.weights, "sigma": self.sigma and GIVEN_SIGMA}
        return {role: name for role, name in roles.items() if name}


def seen(stored: Schema, gaps: bool, target: str | None) -> Schema:
    """The columns of a request that chooses a `target`, or all. With `gaps`, some cells were not observed."""
    if target is not None and target not in stored.sigmas:
        listed = ", ".join(map(quoted, list(stored.sigmas)[:10]))
        raise InvalidRequest(f"target: the dataset has no target {quoted(target)}; it has {listed}")
    return _view(stored, gaps, target) if stored.further else stored


@lru_cache(64)
def _view(stored: Schema, gaps: bool, target: str | None) -> View:
    chosen = tuple(at for at, name in enumerate(stored.sigmas) if target in (None, name))
    if target is None:
        target, sigma = ", ".join(stored.sigmas), _JOINT_SIGMA if all(stored.sigmas.values()) else None
        while target in stored.columns:
            target += " "
    else:
        sigma = stored.sigmas[target]
    weights = MASKED_WEIGHTS if gaps else stored.weights
    taken = {*stored.features, target, weights, sigma, *stored.categories}
    others = *(name for name in stored.names if name not in taken), SCALE, GIVEN_TARGET, GIVEN_SIGMA
    return View(
        stored.features, target, weights, sigma, others, stored.categories, stored=stored, chosen=chosen
    )
