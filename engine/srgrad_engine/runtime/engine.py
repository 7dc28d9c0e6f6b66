"""One process's caches and threads."""

from dataclasses import dataclass

from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.fusion import Fusion
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.routine import Routine
from srgrad_engine.runtime.statics import StaticColumn

_MIB = 1 << 20


@dataclass(frozen=True)
class Budgets:
    """In bytes."""

    programs: int = 64 * _MIB
    statics: int = 256 * _MIB
    fused: int = 256 * _MIB


class Engine:
    def __init__(self, budgets: Budgets | None = None, crew: Crew | None = None) -> None:
        budgets = budgets or Budgets()
        self.routines: Lru[Routine] = Lru(budgets.programs, lambda routine: routine.size)
        self.statics: Lru[StaticColumn] = Lru(budgets.statics, lambda column: column.size)
        self.fusion = Fusion(budgets.fused)
        self.crew = crew or Crew(1)

    def close(self) -> None:
        self.fusion.close()
        self.crew.close()
