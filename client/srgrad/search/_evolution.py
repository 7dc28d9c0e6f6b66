"""A population of formulas. The service simplifies and fits each generation, and the best stay."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from srgrad import Dataset
from srgrad.search._breeding import Breeder
from srgrad.search._text import calls_only, with_parameters, with_values

_POPULATION, _CHILDREN = 150, 200
# A model is fitted from so many starts at most.
_TRIES = 2


class Sized(Protocol):
    """Anything with a place on a Pareto front."""

    @property
    def loss(self) -> float: ...
    @property
    def nodes(self) -> int: ...


Member = TypeVar("Member", bound=Sized)


def layers(members: Iterable[Member], count: int = 1) -> list[Member]:
    """The Pareto front of loss and size, then the front of the rest, and so on until there are so many."""
    distinct: dict[str, Member] = {}
    # Models of nearly one loss are mostly one model, of which the smallest is kept.
    for member in sorted(members, key=lambda member: (member.nodes, member.loss)):
        distinct.setdefault(f"{member.loss:.3e}", member)
    chosen, rest = list[Member](), list(distinct.values())
    while rest and len(chosen) < count:
        least, behind = math.inf, list[Member]()
        for member in rest:
            (chosen if member.loss < least else behind).append(member)
            least = min(least, member.loss)
        rest = behind
    return chosen


class Model(NamedTuple):
    """A fitted expression."""

    loss: float
    nodes: int
    expression: str
    theta: tuple[float, ...]

    @property
    def formula(self) -> str:
        return with_values(self.expression, self.theta)


class Stage(NamedTuple):
    """A part of a search: how many rows its fits take, and how many steps; and how large its formulas may be.

    `afresh` is the share of children that begin anew, and `parsimony` what a node costs in the log of the
    loss.
    """

    rows: int
    steps: int
    nodes: int
    afresh: float
    parsimony: float


def _nodes_once_rounded(nodes: int, expression: str) -> int:
    """Estimate the size of an expression once its fitted exponents are rounded, mostly to 0 or ±1."""
    return nodes - 3 * expression.count("^t")


class Evolution:
    """Breeds `models` on a dataset, under a `loss` and in a `notation`. No loss is below `exact`."""

    def __init__(
        self,
        data: Dataset,
        breeder: Breeder,
        loss: Any,
        notation: Mapping[str, Any],
        exact: float,
        stage: Stage,
    ) -> None:
        self._data, self._breeder, self._loss, self._notation = data, breeder, loss, notation
        self.exact, self.stage, self.models, self._tried = exact, stage, list[Model](), Counter[str]()

    @property
    def least(self) -> float:
        """The best model's loss."""
        return min((model.loss for model in self.models), default=math.inf)

    def fitted(self, formulas: Sequence[str], steps: int, tries: float = _TRIES) -> list[Model]:
        """Simplify and fit formulas, but for those that are too large or have been tried so often."""
        functions, (rows, _, most, *_) = frozenset(self._breeder.operators), self.stage
        sizes, expressions, starts = [], [], list[Any]()
        for formula, simple in zip(
            formulas, self._data.simplify(formulas, literals="parameters", **self._notation), strict=True
        ):
            self._tried[simple.key] += 1
            is_small = (
                simple.nodes <= 2 * most and _nodes_once_rounded(simple.nodes, simple.expression) <= most
            )
            if not simple.error and is_small and self._tried[simple.key] <= tries:
                # The user's own functions come back written out, and would then be bred apart.
                is_plain = calls_only(simple.expression, functions)
                expression, start = (
                    (simple.expression, simple.theta) if is_plain else with_parameters(formula)
                )
                sizes.append(simple.nodes)
                expressions.append(expression)
                starts.append(start)
        sample: dict[str, Any] = {"rows": {"sample": rows}} if rows < self._data.rows else {}
        fits = self._data.fit_batch(
            expressions, starts, loss=self._loss, max_iterations=steps, **sample, **self._notation
        )
        return [
            Model(max(fit.loss, self.exact), nodes, expression, tuple(fit.theta.tolist()))
            for nodes, expression, fit in zip(sizes, expressions, fits, strict=True)
            if fit.loss < math.inf
        ]

    def begin(self, stage: Stage, models: Sequence[Model]) -> None:
        """Start a stage, with these models or with none."""
        self.stage, self._tried = stage, Counter()
        self.models = layers(
            self.fitted([model.formula for model in models], stage.steps, math.inf), _POPULATION
        )

    def _children(self) -> list[str]:
        breeder, chance = self._breeder, self._breeder.random.random
        if not self.models:
            return [breeder.grown() for _ in range(_CHILDREN)]
        least = self.least
        # A likelihood may be negative, so the logarithm is of the excess over the best.
        by_merit = sorted(
            self.models,
            key=lambda model: (
                math.log(model.loss - least + abs(least) + 1e-300) + self.stage.parsimony * model.nodes
            ),
        )

        def parent() -> str:
            ranked = by_merit if chance() < 0.6 else self.models
            return ranked[int(len(ranked) * chance() ** 3)].formula

        return [breeder.child(parent(), parent(), self.stage.afresh) for _ in range(_CHILDREN)]

    def step(self) -> None:
        """Breed a generation. Each child gets a factor, and some an offset, to match the target's."""
        breeder, steps = self._breeder, self.stage.steps
        new = self.fitted(
            [f"1.0*({child})" + " + 0.0" * (breeder.random.random() < 0.3) for child in self._children()],
            steps,
        )
        hopeful = [
            model._replace(nodes=_nodes_once_rounded(*model[1:3]))
            for model in new
            if "^t" in model.expression
        ]
        good = sorted(set(hopeful).intersection(layers(self.models + hopeful, 80)))
        best = sorted(self.models + new)[:3]
        new += self.fitted([breeder.rounded(model.formula) for model in good + best], steps)
        new += self.fitted([model.formula for model in best], 30, _TRIES + 3)
        self.models = layers(self.models + new, _POPULATION)
