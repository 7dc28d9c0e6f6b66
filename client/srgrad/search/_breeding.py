"""Random formulas, and children of fitted ones. The service removes their spare parameters."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from srgrad.search._text import number, parts, renamed, replaced

# How often an operator is drawn, if not once.
_WEIGHTS = {"add": 2, "mul": 2, "div": 2, "pow": 3}
_EXPONENTS = "2", "2", "2", "(-1)", "(-2)", "(1/2)", "(-1/2)", "(-0.7)", "(-0.7)"
_MOST_POWERS = 9


class Feature(NamedTuple):
    """A column: its name as formulas spell it, its usual size, and whether all its values are positive."""

    name: str
    size: float
    positive: bool


class Breeder:
    """Makes formulas of the features. `operators` maps each name to its number of operands."""

    def __init__(self, features: Sequence[Feature], operators: Mapping[str, int], seed: int | None) -> None:
        self.random, self.features, self.operators = random.Random(seed), features, operators
        self._weights = [_WEIGHTS.get(name, 1) for name in operators]
        self._bases = [feature for feature in features if feature.positive and "pow" in operators]
        self._signs = [sign for sign, name in (("*", "mul"), ("*", "mul"), ("/", "div")) if name in operators]
        self._blocks: list[str] = []

    def _one_in(self, many: float) -> bool:
        return many * self.random.random() < 1

    def _power_law(self, spread: float) -> str:
        """A product of powers that is about 1. Its fit says which of the features matter."""
        count = min(len(self._bases), _MOST_POWERS)
        bases = self.random.sample(self._bases, self.random.randint(1, count) if self._one_in(3) else count)
        powers = [(base, self.random.gauss(0, spread)) for base in bases]
        log_size = sum(math.log(base.size) * power for base, power in powers)
        scale = number(math.exp(-max(-300, min(log_size, 300))))
        return "*".join([scale, *(f"{base.name}**{number(power)}" for base, power in powers)])

    def _product(self) -> str:
        """Up to three features, as they are or with a factor that makes them about 1."""
        count = self.random.choice((0, 1, 1, 1, 2, 2, 2, 3) if self._signs else (0, 1, 1))
        scale, factors = self.random.choice((1, 1, -1)) * self.random.uniform(0.3, 1.5), ""
        for feature in self.random.sample(self.features, min(count, len(self.features))):
            sign = self.random.choice(self._signs) if factors and feature.positive else "*"
            scale, factors = (
                scale * feature.size if sign == "/" else scale / feature.size,
                factors + sign + feature.name,
            )
        is_bare = not math.isfinite(scale) or self._one_in(2)
        return (self.random.choice(("1", "1.0")) if is_bare else number(scale)) + factors

    def _leaf(self) -> str:
        if self._blocks and self._one_in(3):
            factor = self.random.choice(("1", "1.0", number(self.random.gauss(0, 1))))
            return f"{factor}*({self.random.choice(self._blocks)})"
        if self._bases and self._one_in(5):
            return self._power_law(0.3)
        if len(self.features) > 1 and self._one_in(7):
            a, b = self.random.sample(self.features, 2)
            sign, factor = self.random.choice("+--"), self.random.choice(("1", number(a.size / b.size)))
            return f"({a.name} {sign} {factor}*{b.name})"
        return self._product()

    def _around(self, formula: str) -> str:
        """A random operator, with a formula as one of its operands."""
        [name] = self.random.choices(list(self.operators), self._weights)
        if self.operators[name] > 1 and name != "pow":
            operands = [formula, *(self._leaf() for _ in range(self.operators[name] - 1))]
            self.random.shuffle(operands)
            return f"{name}({', '.join(operands)})"
        factor = number(self.random.choice((1.0, self.random.gauss(0, 0.3))))
        inside = self.random.choice((formula, f"{factor}*({formula})", f"1.0 + {factor}*({formula})"))
        if name == "pow":
            return f"({inside})**{self.random.choice(_EXPONENTS)}"
        return f"({name}({inside}) + {self.random.choice(('0', '0', '0', '1.0', '-1.0'))})"

    def grown(self, depths: Sequence[int] = (0, 1, 2)) -> str:
        """A new formula, with one of these numbers of operators around its leaf."""
        formula = self._leaf()
        for _ in range(self.random.choice(depths)):
            formula = self._around(formula)
        return formula

    def _nudged(self, formula: str) -> str:
        """A formula with more in it, which starts at about the same values."""
        term = f"{number(self.random.gauss(0, 0.03))}*{self.grown((0, 1))}"
        if self._one_in(2) or not self._signs:
            return f"{formula} + {term}"
        power = self.random.choice(("(-1.0)", "(-0.5)", "0.5")) if self._bases and self._one_in(3) else "1"
        return f"({formula}){self.random.choice(self._signs)}(1.0 + {term})**{power}"

    def rounded(self, formula: str) -> str:
        """A formula with its exponents rounded to whole numbers or halves, as far as they are near one."""
        near = self.random.uniform(0.2, 0.6)
        for part in sorted(parts(formula).exponents, key=lambda part: -part.start):
            power = float(formula[part])
            for below in (1, 2):
                if abs(power) < 100 and abs(power - round(power * below) / below) < near / below**2:
                    formula = replaced(formula, part, f"{round(power * below)}/{below}")
                    break
        return formula

    def _mutated(self, formula: str, donor: str) -> str:
        """Change one subexpression, more often near the root."""
        places, chance = parts(formula).subexpressions, self.random.random()
        cut = places[int(len(places) * self.random.random() ** 1.5)]
        if chance < 0.12:
            old, other = self.random.sample([*self.features] * 2, 2)
            like = renamed(formula[cut], {old.name: other.name, other.name: old.name})
            new = like if self._one_in(2) else f"{formula[cut]} + 1.0*({like})"
        elif chance < 0.38:
            new = self._nudged(formula[cut])
        elif chance < 0.54:
            new = self._around(formula[cut])
        elif chance < 0.67:
            gift = donor[self.random.choice(parts(donor).subexpressions)]
            new = gift if self._one_in(2) else f"{formula[cut]} + 0.01*({gift})"
        elif chance < 0.85:
            inside = [
                formula[at] for at in places if cut.start <= at.start and at.stop <= cut.stop and at != cut
            ]
            new = self.random.choice(inside[:4] or ("0", "1", "1.0"))
        else:
            new = self.grown((0, 1))
        return replaced(formula, cut, new)

    def child(self, parent: str, donor: str, afresh: float) -> str:
        """A changed parent or, with the chance `afresh`, a new formula times its leading features."""
        self._blocks = parts(parent).blocks + parts(donor).blocks
        if self._signs and self.random.random() < afresh:
            child = f"{parts(parent).lead}{self.random.choice(self._signs)}({self.grown((1, 1, 2, 2, 3))})"
        elif self._signs and self._one_in(7):
            child = f"({parent}){self.random.choice(self._signs)}({self.grown((1, 2))})"
        else:
            child = self._mutated(parent, donor)
        return f"({child})*{self._power_law(0)}" if self._bases and self.random.random() < afresh else child
