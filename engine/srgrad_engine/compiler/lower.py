"""From a graph to a register program, with registers reused as soon as their values are dead."""

import numpy as np

from srgrad_engine.arrays import Ints, Records
from srgrad_engine.compiler import layout
from srgrad_engine.compiler.graph import (
    DEPENDS,
    MUL,
    NONE,
    ON_ROW,
    ONE,
    OP,
    OPERAND,
    SQUARE,
    node_count,
)
from srgrad_engine.native.jit import inlined, inner, structure
from srgrad_engine.operators.templates import COST
from srgrad_engine.operators.terms import LEAVES

# Reading a column from memory takes about this many cycles for eight rows, so a cheaper
# subexpression is computed again instead of being kept.
_WORTH_KEEPING = 12
_FOREVER = 1 << 62

# What is noted of each node. It has a bit in `sections` for each that it appears in. Its `term` counts from
# 1. `cost` is that of a subexpression without theta, up to _WORTH_KEEPING. `free` is a stack of registers.
_NOTE = structure(
    sections=np.int64, slot=np.int64, term=np.int64, cost=np.int64, last_use=np.int64, free=np.int64
)
_BY_ROW, _STATIC = 1 << layout.ROW_CODE, 1 << layout.STATICS


@inner
def lower(graph: Ints, outputs: Ints, summed: bool, keep_statics: bool) -> Ints:
    """Lower `outputs`, rows of (position, value, factor), to a register program.

    Only a `summed` program has products as terms.
    """
    notes = np.zeros(node_count(graph), _NOTE)
    # The nodes of each section, the last first, and the number of rows that each section has.
    members, rows = np.empty((layout.TERMS, len(notes)), np.int64), np.zeros(layout.OUTPUTS + 1, np.int64)
    if keep_statics:
        _note_costs(graph, notes)
    _note_outputs(graph, outputs, summed, notes, rows)
    _assign_sections(graph, notes, members, rows)

    program = np.zeros((layout.HEADER_ROWS + rows.sum(), layout.WIDTH), np.int64)
    header = program.reshape(-1)
    header[0] = layout.HEADER_ROWS
    for section in range(len(rows)):
        header[section + 1] = header[section] + rows[section]
    header[layout.SCALAR_SLOTS] = rows[layout.SCALAR_INPUTS] + rows[layout.SCALAR_CODE]
    header[layout.FIRST_REGISTER] = header[layout.SCALAR_SLOTS] + rows[layout.COLUMNS]
    header[layout.ROW_COST] = 2 * rows[layout.TERMS]

    lasting = 0
    for section in (layout.SCALAR_INPUTS, layout.SCALAR_CODE, layout.COLUMNS, layout.STATICS):
        for at in range(rows[section]):
            node = members[section, rows[section] - 1 - at]
            notes[node].slot, lasting = lasting, lasting + 1
            _write(graph, notes, node, header[section] + at, program)
    header[layout.SLOTS] = lasting
    for section in (layout.STATIC_CODE, layout.ROW_CODE):
        nodes = members[section, : rows[section]][::-1]
        _note_last_uses(graph, nodes, outputs[: len(outputs) * (section == layout.ROW_CODE)], summed, notes)
        _write_code(graph, nodes, notes, header[section], lasting, header, program)
    for at in range(rows[layout.ROW_CODE]):
        header[layout.VALUE_CODE] += members[layout.ROW_CODE, at] <= outputs[0, 1]
    for output in range(len(outputs)):
        node, row = outputs[output, 1], header[layout.OUTPUTS] + output
        term = notes[node].term - 1
        a, b = _factors(graph, node, summed)
        program[header[layout.TERMS] + term, 0] = notes[a].slot
        program[header[layout.TERMS] + term, 1] = notes[b].slot
        program[row, 0], program[row, 1] = outputs[output, 0], term
        program[row, 2] = notes[outputs[output, 2]].slot
    return program


@inlined
def _operands(graph: Ints, node: int) -> tuple[int, int, int]:
    """A node's three operands, with NONE for those it lacks. Taking all spares an unpredictable branch."""
    kept = -int(graph[node, OP] >= LEAVES)
    return graph[node, OPERAND] & kept, graph[node, OPERAND + 1] & kept, graph[node, OPERAND + 2] & kept


@inlined
def _factors(graph: Ints, node: int, summed: bool) -> tuple[int, int]:
    """The two nodes whose product is this one's term."""
    if summed and graph[node, OP] == MUL:
        return graph[node, OPERAND], graph[node, OPERAND + 1]
    if summed and graph[node, OP] == SQUARE:
        return graph[node, OPERAND], graph[node, OPERAND]
    return node, ONE


@inlined
def _note_costs(graph: Ints, notes: Records) -> None:
    for node in range(len(notes)):
        a, b, c = _operands(graph, node)
        cost = COST[graph[node, OP]] + notes[a].cost + notes[b].cost + notes[c].cost
        notes[node].cost = min(cost, _WORTH_KEEPING) * (graph[node, DEPENDS] == ON_ROW)


@inlined
def _note_outputs(graph: Ints, outputs: Ints, summed: bool, notes: Records, rows: Ints) -> None:
    """Give each distinct output value one term: redundant parameters often differ in their factor alone."""
    rows[layout.OUTPUTS] = len(outputs)
    for output in range(len(outputs)):
        node = outputs[output, 1]
        a, b = _factors(graph, node, summed)
        notes[a].sections = notes[b].sections = notes[outputs[output, 2]].sections = _BY_ROW
        if not notes[node].term:
            rows[layout.TERMS] += 1
            notes[node].term = rows[layout.TERMS]


@inlined
def _assign_sections(graph: Ints, notes: Records, members: Ints, rows: Ints) -> None:
    """Put each node in its sections of the program, from the outputs down. Unneeded nodes get none."""
    for node in range(len(notes) - 1, NONE, -1):
        wanted, by_row = notes[node].sections, graph[node, DEPENDS] & ON_ROW != 0
        is_leaf = graph[node, OP] < LEAVES
        is_static = (wanted & _BY_ROW != 0) & (notes[node].cost == _WORTH_KEEPING)
        of_a_leaf = layout.COLUMNS if by_row else layout.SCALAR_INPUTS
        home = of_a_leaf if is_leaf else layout.STATICS if by_row else layout.SCALAR_CODE
        # A node with a slot of its own is listed in its `home` section. Others are computed where wanted.
        lasts = (wanted != 0) & (is_leaf | (not by_row) | is_static)
        notes[node].sections = sections = 1 << home | is_static << layout.STATIC_CODE if lasts else wanted
        for section in (home, layout.STATIC_CODE, layout.ROW_CODE):
            members[section, rows[section]] = node
            rows[section] += sections >> section & 1
        for operand in _operands(graph, node):
            notes[operand].sections = notes[operand].sections | sections & ~_STATIC


@inlined
def _write(graph: Ints, notes: Records, node: int, row: int, program: Ints) -> None:
    a, b, c = _operands(graph, node)
    program[row, 0], program[row, 1] = graph[node, OP], notes[node].slot
    program[row, 2] = graph[node, OPERAND] if graph[node, OP] < LEAVES else notes[a].slot
    program[row, 3], program[row, 4] = notes[b].slot, notes[c].slot


@inlined
def _note_last_uses(graph: Ints, nodes: Ints, outputs: Ints, summed: bool, notes: Records) -> None:
    for at in range(len(nodes)):
        for operand in _operands(graph, nodes[at]):
            notes[operand].last_use = nodes[at]
    for output in range(len(outputs)):
        a, b = _factors(graph, outputs[output, 1], summed)
        notes[a].last_use = notes[b].last_use = _FOREVER


@inlined
def _write_code(
    graph: Ints, nodes: Ints, notes: Records, row: int, first: int, header: Ints, program: Ints
) -> None:
    """Give the nodes registers from `first` on, and write them from a `row` of the program on."""
    used, spare = first, 0
    for at in range(len(nodes)):
        node = nodes[at]
        for operand in _operands(graph, node):
            note = notes[operand]
            freed = (note.last_use == node) & (note.slot >= first)
            notes[spare].free, note.last_use = note.slot, NONE if freed else note.last_use
            spare += freed
        if not notes[node].sections & _STATIC:
            notes[node].slot = notes[spare - 1].free if spare else used
            used, spare = used + (spare == 0), max(spare - 1, 0)
        _write(graph, notes, node, row + at, program)
        header[layout.ROW_COST] += COST[graph[node, OP]] + 1
    header[layout.SLOTS] = max(header[layout.SLOTS], used)
