"""Register programs in memory, and the cache that compiles those that it lacks a batch at a time."""

import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import compress, pairwise, repeat
from operator import not_
from typing import TypeAlias, cast

import numpy as np

from srgrad_engine.arrays import Ints, Record
from srgrad_engine.backends.base import STORE, SUM, Query
from srgrad_engine.backends.cpu.task import USAGE, USAGE_OFFSET
from srgrad_engine.compiler import layout, pipeline
from srgrad_engine.compiler.graph import ADD, MUL
from srgrad_engine.compiler.tree import NODE_BYTES, POSTFIX, flat_tapes
from srgrad_engine.deadline import Deadline
from srgrad_engine.lru import Lru
from srgrad_engine.native.addresses import address_of
from srgrad_engine.operators.table import ARITIES
from srgrad_engine.population import Population

# The kind of program, a tree's postfix, and the length of theta where that matters.
Key: TypeAlias = tuple[bytes, bytes, int]

_CAREFUL = layout.SPARE
_ENTRY_BYTES = 1000
# The deadline is checked after compiling so many nodes.
_NODES_AT_ONCE = 100_000
_completing = threading.Lock()
_WITH_A_FAST_FORM = (pipeline.VALUE_ONLY, pipeline.BY_THETA, pipeline.CURVATURES)
_SECOND_ORDER = (pipeline.ALONG_DIRECTION, pipeline.CURVATURES)


def section(program: Ints, which: int) -> list[list[int]]:
    header = program.reshape(-1)
    rows: list[list[int]] = program[header[which] : header[which + 1]].tolist()
    return rows


class Program:
    """The code that answers one kind of query on one tree.

    At its `address` lies its fast form, whose header holds a USAGE. Few trees ever need their careful form,
    so that is compiled when a kernel first asks for it. `rows_run` and `loop_key` are kept for `Fusion`.
    """

    __slots__ = ("_careful", "_static_keys", "_words", "address", "key", "loop_key", "rows_run")

    def __init__(self, key: Key, code: memoryview, is_careful: bool) -> None:
        self.key = key
        # Such an array is made, and tells its address, ten times as fast as one of NumPy's.
        self._words = words = array("q", code.tobytes())
        self.address = words.buffer_info()[0]
        if is_careful:
            words[_CAREFUL] = self.address
        self.rows_run = 0.0
        self.loop_key = 0
        self._static_keys: list[bytes] | None = None

    @property
    def fast(self) -> Ints:
        return np.frombuffer(self._words, np.int64).reshape(-1, layout.WIDTH)

    @property
    def usage(self) -> Record:
        return np.frombuffer(self._words, USAGE, 1, USAGE_OFFSET)[0]

    @property
    def careful_address(self) -> int:
        """0 until there is a careful form."""
        return self._words[_CAREFUL]

    def complete(self, careful: memoryview) -> None:
        with _completing:
            # Code that another thread has put here meanwhile may be running, so it stays.
            if not self.careful_address:
                self._careful = array("q", careful.tobytes())
                self._words[_CAREFUL] = self._careful.buffer_info()[0]

    def static_keys(self) -> list[bytes]:
        """A hash of the subexpression of each static column, the same in whichever tree it occurs."""
        if self._static_keys is None:
            keys: dict[int, bytes] = {}
            fast = self.fast
            statics = section(fast, layout.STATICS)
            parts = layout.SCALAR_INPUTS, layout.COLUMNS, layout.SCALAR_CODE, layout.STATIC_CODE
            for code, slot, *operands in (row for part in parts if statics for row in section(fast, part)):
                hashes = [keys[operand] for operand in operands[: ARITIES[code]]] or [b"%d" % operands[0]]
                if code in (ADD, MUL):
                    hashes.sort()
                keys[slot] = blake2b(b"%d " % code + b"".join(hashes), digest_size=16).digest()
            self._static_keys = [keys[slot] for _, slot, *_ in statics]
        return self._static_keys


def has_fast_form(query: Query) -> bool:
    return query.mode != STORE and query.derivatives in _WITH_A_FAST_FORM


def kind_of(query: Query) -> bytes:
    """Queries of one kind are answered by the same programs."""
    return query.head.key + bytes((query.derivatives, query.mode == SUM, has_fast_form(query)))


def _keys(population: Population, query: Query) -> list[Key]:
    sizes: Iterable[int] = repeat(0)
    if query.derivatives in _SECOND_ORDER or query.head.trailing:
        halved = query.derivatives == pipeline.ALONG_DIRECTION
        sizes = (population.thetas.lengths // (1 + halved)).tolist()
    return list(zip(repeat(kind_of(query)), map(POSTFIX, population.trees), sizes))


def _in_parts(
    keys: Sequence[Key], query: Query, careful: bool, deadline: Deadline
) -> Iterator[tuple[Ints, Ints]]:
    """The programs of each part end to end, and the offsets of their bytes."""
    _, postfixes, sizes = zip(*keys, strict=True)
    step = max(_NODES_AT_ONCE * NODE_BYTES // max(map(len, postfixes)), 1)
    for first in range(0, len(keys), step):
        deadline.check()
        tapes, offsets = flat_tapes(postfixes[first : first + step])
        rows, ends = pipeline.compile_programs(
            tapes,
            offsets,
            np.array(sizes[first : first + step]),
            query.head.tape,
            query.derivatives,
            query.mode == SUM,
            careful,
        )
        yield rows, rows.strides[0] * ends


def _compiled(keys: Sequence[Key], query: Query, careful: bool, deadline: Deadline) -> list[memoryview]:
    programs: list[memoryview] = []
    for rows, ends in _in_parts(keys, query, careful, deadline):
        whole = rows.data.cast("B")
        programs += [whole[begin:end] for begin, end in pairwise(ends.tolist())]
    return programs


class PassingPrograms:
    """Programs that are run once, where the compiler left them. Each becomes a `Program` only if asked for.

    That suits a report's long programs, which would cost more to keep than to compile again.
    """

    def __init__(self, population: Population, query: Query, deadline: Deadline) -> None:
        self._keys = _keys(population, query)
        self._parts = list(_in_parts(self._keys, query, False, deadline))
        self._made: dict[int, Program] = {}
        self.addresses = np.concatenate([address_of(rows) + ends[:-1] for rows, ends in self._parts])

    def __getitem__(self, item: int) -> Program:
        if item not in self._made:
            part, at = divmod(item, len(self._parts[0][1]) - 1)
            rows, ends = self._parts[part]
            self._made[item] = Program(self._keys[item], rows.data.cast("B")[ends[at] : ends[at + 1]], False)
        return self._made[item]


class ProgramCache:
    """Programs by the structure of their trees."""

    def __init__(self, budget: int) -> None:
        self.programs: Lru[Program] = Lru(budget)

    def programs_for(self, population: Population, query: Query, deadline: Deadline) -> list[Program]:
        fast = has_fast_form(query)
        keys = _keys(population, query)
        found = self.programs.get_many(keys)
        if all(found):
            return cast(list[Program], found)
        missing = list(dict.fromkeys(compress(keys, map(not_, found))))
        is_careful = not fast or query.derivatives == pipeline.VALUE_ONLY
        codes = _compiled(missing, query, not fast, deadline)
        programs = list(map(Program, missing, codes, repeat(is_careful)))
        made = dict(zip(missing, programs, strict=True))
        # An entry's size has room for its careful program.
        room = [_ENTRY_BYTES + len(key[1]) + 3 * len(code) for key, code in zip(missing, codes, strict=True)]
        self.programs.put_many(made, room)
        if len(programs) == len(keys):
            return programs
        return [program or made[key] for key, program in zip(keys, found, strict=True)]


def add_careful_forms(programs: Sequence[Program], query: Query, deadline: Deadline) -> list[int]:
    """Compile the careful code of those that lack it; gives the address of each one's."""
    if lacking := [program for program in set(programs) if not program.careful_address]:
        codes = _compiled([program.key for program in lacking], query, True, deadline)
        for program, code in zip(lacking, codes, strict=True):
            program.complete(code)
    return [program.careful_address for program in programs]
