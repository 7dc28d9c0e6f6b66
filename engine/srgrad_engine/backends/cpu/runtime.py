"""What a process keeps between calls of the CPU back end."""

from copy import copy
from dataclasses import dataclass

from srgrad_engine.backends.cpu.fusion import Fusion
from srgrad_engine.backends.cpu.programs import ProgramCache
from srgrad_engine.backends.cpu.static_columns import StaticColumns
from srgrad_engine.backends.threads import ThreadPool

_MIB = 1 << 20


@dataclass(frozen=True)
class Budgets:
    """How many bytes each cache may hold."""

    programs: int = 64 * _MIB
    statics: int = 256 * _MIB
    fused: int = 256 * _MIB


class Runtime:
    """One process's programs, static columns, fused loops and threads, which all its tables share."""

    def __init__(self, budgets: Budgets | None = None, threads: ThreadPool | None = None) -> None:
        budgets = budgets or Budgets()
        self.programs = ProgramCache(budgets.programs)
        self.statics = StaticColumns(budgets.statics)
        self.fusion, self.threads = Fusion(budgets.fused), threads or ThreadPool(1)

    def with_own_statics(self) -> "Runtime":
        """For a table that lasts one call, whose static columns should go when it does."""
        runtime = copy(self)
        runtime.statics = StaticColumns(self.statics.pools.budget)
        return runtime

    def close(self) -> None:
        self.fusion.close()
        self.threads.close()
