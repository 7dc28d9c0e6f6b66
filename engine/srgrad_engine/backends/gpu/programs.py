"""A population's programs, compiled on threads and packed for the kernel."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from srgrad_engine.arrays import Flags, Ints, offsets_of
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.backends.gpu.device import Buffer
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.packing import pack
from srgrad_engine.backends.gpu.source import LANES, PROGRAM
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.compiler.pipeline import compile_programs
from srgrad_engine.deadline import Deadline
from srgrad_engine.operators.templates import written_in
from srgrad_engine.population import Population

# A thread compiles about so many nodes at a time, and then looks at the deadline.
_NODES_AT_ONCE = 4000
# A longer program would keep a work-group past any deadline.
_MOST_INSTRUCTIONS = 4096
# What CUDA gives a work-group without being asked. A word's field can name any register in it.
_LOCAL_BYTES = 48 << 10
_WIDEST_MATRIX = 128
_FOR_THE_CPU = written_in(lambda operator: operator.in_c is None)


class Programs:
    """The programs of one query for the items of a population. Item i has `records[i // copies]`.

    They are not cached: the kernel is for trees that are new, or that have so many rows that compiling costs
    little beside them. `columns` are the dataset's columns that any of them reads.
    """

    def __init__(
        self,
        gpu: Gpu,
        population: Population,
        query: Query,
        columns: int,
        threads: ThreadPool,
        deadline: Deadline,
    ) -> None:
        self._gpu = gpu
        distinct, self.copies = population.without_copies()
        tapes, offsets = distinct.tapes()
        cuts = np.unique([*np.searchsorted(offsets, range(0, offsets[-1], _NODES_AT_ONCE)), len(distinct)])
        self.records = np.empty(len(distinct), PROGRAM)
        read, sizes, head = np.zeros(columns, np.bool_), distinct.thetas.lengths, query.head
        self._lacking = distinct.has(_FOR_THE_CPU) | _FOR_THE_CPU[head.tape[:, 0].astype(np.int64)].any()
        parts: list[Ints] = [offsets] * (len(cuts) - 1)

        def compile_part(part: int) -> None:
            deadline.check()
            first, last = cuts[part : part + 2]
            code, ends = compile_programs(
                tapes[offsets[first] : offsets[last]],
                offsets[first : last + 1] - offsets[first],
                sizes[first:last],
                head.tape,
                query.derivatives,
                query.mode == SUM,
                True,
            )
            parts[part] = pack(code, ends, self.records[first:last], read)

        threads.share(len(parts), threads.size, compile_part)
        self.records["first"] += np.repeat(_firsts(parts), np.diff(cuts))
        self._words = np.concatenate(parts)
        self.columns = np.flatnonzero(read)

    @cached_property
    def on_the_device(self) -> tuple[Buffer, Buffer]:
        """The records and the words. The caller holds the device."""
        return self._gpu.upload(self.records), self._gpu.upload(self._words)

    def local_bytes(self, numbers: Ints | slice, mode: int, float32: bool) -> Ints:
        """What a work-group of each of these programs needs: its sums, and then its registers."""
        outputs: Ints = self.records["outputs"][numbers]
        registers: Ints = self.records["registers"][numbers]
        sums = outputs * (LANES + 2 + (0 if mode == SUM else outputs))
        return 8 * sums + (4 if float32 else 8) * registers

    def runnable(self, mode: int, widths: Ints) -> Flags:
        """For each item, whether the kernel can take it. That is the same in both precisions."""
        room = min(_LOCAL_BYTES, self._gpu.description.local_bytes)
        length = self.records["scalar_code"] + self.records["row_code"]
        small = (self.local_bytes(slice(None), mode, False) <= room) & (length <= _MOST_INSTRUCTIONS)
        fits = np.repeat(small & ~self._lacking, self.copies)
        return fits if mode == SUM else fits & (widths <= _WIDEST_MATRIX)


def _firsts(parts: Sequence[Ints]) -> Ints:
    return offsets_of(np.array([len(part) for part in parts]))[:-1]
