"""A program's row code as one native loop, with its values in processor registers.

It is emitted from op codes and slot numbers alone, by the same routines as the interpreter, and sums in
the same order. So it gives the same bits.
"""

from collections import defaultdict
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from srgrad_engine.arrays import Ints
from srgrad_engine.backends.cpu.programs import section
from srgrad_engine.compiler import layout
from srgrad_engine.compiler.graph import float_of
from srgrad_engine.native.jit import processor
from srgrad_engine.native.loops import SUM_LANES, SUMS, accumulate, load, pointer_to, splat
from srgrad_engine.operators.table import ARITIES, PRIMITIVES
from srgrad_engine.operators.terms import CONST
from srgrad_engine.vector.lanes import FLOAT_LANES, INT64, LANES, Lanes


class FusedLoop:
    """One program's machine code, freed with this object. `address` is a C function (frame, rows, sums)."""

    def __init__(self, program: Ints) -> None:
        triple, name, features = processor()
        machine = llvm.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)
        # A context keeps every constant that it has seen, so each loop has its own.
        self._context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(str(_emit(program)), self._context), machine
        )
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("fused")

    def __del__(self) -> None:
        self._engine.close()
        self._context.close()


def _emit(program: Ints) -> Any:
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(INT64, [INT64] * 3), "fused")
    frame, rows, sums = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    code, terms = section(program, layout.ROW_CODE), section(program, layout.TERMS)

    def address(slot: int) -> Any:
        return builder.load(pointer_to(builder, INT64, frame, INT64(slot)))

    values = {slot: splat(builder, address(slot)) for slot in range(program.item(layout.SCALAR_SLOTS))}
    for leaf, slot, payload, *_ in section(program, layout.SCALAR_INPUTS):
        if leaf == CONST:
            values[slot] = Lanes(builder, FLOAT_LANES([float_of(payload)] * LANES))
    inputs = section(program, layout.COLUMNS) + section(program, layout.STATICS)
    columns = {slot: address(slot) for _, slot, *_ in inputs}
    # A term is summed, in memory, as soon as it is known, which frees the registers of its operands.
    written = {slot: step for step, (_, slot, *_) in enumerate(code, 1)}
    known = defaultdict(list)
    for term, (a, b, *_) in enumerate(terms):
        known[max(written.get(a, 0), written.get(b, 0))].append(term)

    entry = builder.block
    loop = function.append_basic_block()
    done = function.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    row = builder.phi(INT64)

    def value(slot: int) -> Lanes:
        if slot not in values:
            values[slot] = load(builder, columns[slot], row)
        return values[slot]

    def add_terms(step: int) -> None:
        for term in known[step]:
            place = pointer_to(builder, SUMS, sums, INT64(term * SUM_LANES))
            product = value(terms[term][0]) * value(terms[term][1])
            builder.store(accumulate(builder.load(place, align=8), product), place, align=8)

    add_terms(0)
    for step, (op, slot, *operands) in enumerate(code, 1):
        values[slot] = PRIMITIVES[op].value(*map(value, operands[: ARITIES[op]]))
        add_terms(step)
    following = builder.add(row, INT64(LANES))
    row.add_incoming(INT64(0), entry)
    row.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, rows), loop, done)

    builder.position_at_end(done)
    builder.ret(INT64(0))
    return module
