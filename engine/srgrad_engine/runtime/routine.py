"""The programs that answer one question about one tree."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from srgrad_engine.arrays import Ints, Tape, address_of
from srgrad_engine.compiler import layout, pipeline
from srgrad_engine.compiler.graph import ADD, MUL
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.losses.loss import Head
from srgrad_engine.operators.table import ARITIES


class Goal(NamedTuple):
    """`summed` outputs are added over the rows. A `fast` goal has a fast program beside the careful one."""

    extra: int
    summed: bool
    fast: bool


VALUE = Goal(pipeline.VALUE_ONLY, summed=True, fast=True)
GRADIENT = Goal(pipeline.BY_THETA, summed=True, fast=True)
HESSIAN_PRODUCT = Goal(pipeline.ALONG_DIRECTION, summed=True, fast=False)
NORMAL_EQUATIONS = Goal(pipeline.BY_THETA, summed=False, fast=True)
ROW_VALUES = Goal(pipeline.VALUE_ONLY, summed=False, fast=False)
ROW_GRADIENTS = Goal(pipeline.BY_THETA, summed=False, fast=False)
ROW_SLOPES = Goal(pipeline.BY_INPUTS, summed=False, fast=False)
ROW_NODES = Goal(pipeline.EVERY_NODE, summed=False, fast=False)


class Question(NamedTuple):
    """`theta_length` matters to HESSIAN_PRODUCT alone, whose direction follows theta."""

    tree: CompiledTree
    head: Head
    goal: Goal
    theta_length: int = 0


def section(program: Ints, which: int) -> list[list[int]]:
    header = program.reshape(-1)
    rows: list[list[int]] = program[header[which] : header[which + 1]].tolist()
    return rows


class Routine:
    """`cost` estimates the cycles for eight rows. `rows_run` and `ticket` are `Fusion`'s."""

    def __init__(self, model: Tape, head: Head, goal: Goal, theta_length: int = 0) -> None:
        arguments = model, head.tape, head.slope_by, goal.extra, theta_length, goal.summed
        self.fast = self.careful = pipeline.compile_program(*arguments, not goal.fast)
        self.fast_address = self.careful_address = address_of(self.fast)
        if goal.fast and goal.extra != pipeline.VALUE_ONLY:
            self.careful = pipeline.compile_program(*arguments, True)
            self.careful_address = address_of(self.careful)
        self.fusable = goal.fast and goal.summed
        self.cost: int = self.fast.item(layout.ROW_COST)
        self.statics: int = self.fast.item(layout.STATICS + 1) - self.fast.item(layout.STATICS)
        self.rows_run = self.ticket = 0
        self.size = 1500 + 2 * self.fast.nbytes + self.careful.nbytes

    def columns(self) -> Iterator[int]:
        for program in (self.fast, self.careful):
            yield from (column for _, _, column, *_ in section(program, layout.COLUMNS))

    @cached_property
    def static_keys(self) -> list[bytes]:
        """A hash of the subexpression of each static column, the same in whichever tree it occurs."""
        keys: dict[int, bytes] = {}
        for which in (layout.SCALAR_INPUTS, layout.COLUMNS, layout.SCALAR_CODE, layout.STATIC_CODE):
            for code, slot, *operands in section(self.fast, which):
                parts = [keys[operand] for operand in operands[: ARITIES[code]]] or [b"%d" % operands[0]]
                if code in (ADD, MUL):
                    parts.sort()
                keys[slot] = blake2b(b"%d " % code + b"".join(parts), digest_size=16).digest()
        return [keys[slot] for _, slot, *_ in section(self.fast, layout.STATICS)]
