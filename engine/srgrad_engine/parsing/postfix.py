"""The postfix list that every notation is read into, and the tape that it becomes."""

import math
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.errors import InvalidExpression, TooLarge, quoted
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES
from srgrad_engine.operators.terms import CONST, PARAM
from srgrad_engine.parsing.dialects import VARIADIC
from srgrad_engine.parsing.vocabulary import Vocabulary, backticked, nearest

NEG = CODES["neg"]


class Parsed(NamedTuple):
    """`parameters` counts the lifted literals too; they are the last, and `defaults` holds their values."""

    tape: Tape
    parameters: int
    defaults: tuple[float, ...]


class Postfix:
    """`flat` holds a code and a payload for each node. The text parser appends to it directly."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.flat: list[float] = []
        self._decimals: list[int] = []

    def number(self, value: float, decimal: bool) -> None:
        if not math.isfinite(value):
            raise InvalidExpression("a number must be finite and within the range of float64")
        if decimal:
            self._decimals.append(len(self.flat))
        self.flat += (CONST, value)

    def operator(self, code: int) -> None:
        # A sign belongs to its literal, so that -2.5 lifts to the same tree as 2.5.
        if code == NEG and self.flat[-2] == CONST:
            self.flat[-1] = -self.flat[-1]
        else:
            self.flat += (code, 0)

    def function(self, spelling: str) -> int:
        dialect = self.vocabulary.dialect
        code = dialect.function(spelling)
        if code is not None:
            return code
        if spelling.lower() == "protecteddiv":
            raise InvalidExpression(f'{spelling} is DEAP\'s; set "dialect": "deap"')
        raise InvalidExpression(f"unknown function {quoted(spelling)}{self._way_out(spelling)}")

    def _way_out(self, spelling: str) -> str:
        features, product = self.vocabulary.schema.features, "; to multiply, write * before the bracket"
        for name in features:
            if name.partition("(")[0].rstrip() == spelling:
                return f"; for the column, write {backticked(name)}" if "(" in name else product
        if "." in spelling:
            return ""
        return nearest(spelling, self.vocabulary.dialect.functions) or product

    def check_size(self, nodes: int) -> None:
        if nodes > self.vocabulary.limits.nodes:
            raise TooLarge(f"an expression may have {self.vocabulary.limits.nodes:,} nodes; this has more")

    def finish(self, lift: bool, reserved: int) -> Parsed:
        """With `lift`, decimals become parameters after those present, declared or `reserved` by the loss."""
        flat = self.flat
        self.check_size(len(flat) // 2)
        indices = [index for code, index in zip(flat[::2], flat[1::2], strict=True) if code == PARAM]
        count = max(int(max(indices, default=-1)) + 1, self.vocabulary.declared)
        defaults: tuple[float, ...] = ()
        if lift and self._decimals:
            count = max(count, reserved)
            defaults = tuple([flat[at + 1] for at in self._decimals])
            self.vocabulary.parameter(count + len(defaults) - 1)
            for at in self._decimals:
                flat[at], flat[at + 1] = PARAM, count
                count += 1
        return Parsed(np.array(flat, np.float64).reshape(-1, 2), count, defaults)


def check_operands(code: int, count: int) -> None:
    arity = ARITIES[code]
    if count != arity and not (code in VARIADIC and count > arity):
        raise InvalidExpression(f"{BY_CODE[code].name} takes {arity} operand{'s' * (arity > 1)}, not {count}")
