"""One process's caches and threads."""

from dataclasses import dataclass
from typing import NamedTuple

from srgrad_engine.arrays import Floats
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.losses.loss import Head
from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.fusion import Fusion
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.routine import HESSIAN_PRODUCT, Goal, Routine

_MIB = 1 << 20


@dataclass(frozen=True)
class Budgets:
    """In bytes."""

    programs: int = 64 * _MIB
    statics: int = 256 * _MIB
    fused: int = 256 * _MIB


class StaticColumn(NamedTuple):
    values: Floats
    address: int


class Engine:
    def __init__(self, budgets: Budgets | None = None, crew: Crew | None = None) -> None:
        budgets = budgets or Budgets()
        self.routines: Lru[Routine] = Lru(budgets.programs, lambda routine: routine.size)
        self.statics: Lru[StaticColumn] = Lru(budgets.statics, lambda column: column.values.nbytes + 600)
        self.fusion = Fusion(budgets.fused)
        self.crew = crew or Crew(1)

    def routine(self, tree: CompiledTree, head: Head, goal: Goal, theta_length: int = 0) -> Routine:
        key = tree.key, head.key, goal, theta_length if goal is HESSIAN_PRODUCT else 0
        routine = self.routines.get(key)
        if routine is None:
            routine = Routine(tree.tape, head, goal, theta_length)
            self.routines.put(key, routine)
        return routine

    def close(self) -> None:
        self.fusion.close()
        self.crew.close()
