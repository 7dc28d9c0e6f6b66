"""A system's parts as one register program, and native code that evaluates them.

The program's inputs are its variables: theta, then the states, then the features. Each part is compiled
twice, for its value alone and with its derivatives by all the variables.

A point is a flat matrix with a row for each state: its value, and then any derivatives by theta.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Tape
from srgrad_engine.compiler import layout
from srgrad_engine.compiler.graph import float_of
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY, compile_programs
from srgrad_engine.compiler.systems import System, make_states_leaves
from srgrad_engine.compiler.tree import Tree, flat_tapes
from srgrad_engine.lru import Lru
from srgrad_engine.native.addresses import address_in, call
from srgrad_engine.native.jit import INT, INTS, inlined, inner_on_views, kernel
from srgrad_engine.native.vectors import put_vector
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, VAR
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.vector.lanes import LANES

INT_MATRIX = INT[:, ::1]
_ITSELF = np.array([[HOLE, 0]], np.float64)
_compiled: Lru["Program"] = Lru(64 << 20)


class Program(NamedTuple):
    """A compiled system. Its parts are the rates, the initial values and the outputs, twice over.

    Each row of `parts` has where a part's `code` and its `results` begin. A result is a part's number, the
    variable that it is a derivative by, or −1 for the value, and its slot. `constants` has each slot's bits.
    `inputs` are the features that the rates read, beside the time.
    """

    system: System
    parameters: int
    inputs: Ints
    code: Ints
    results: Ints
    parts: Ints
    constants: Ints


def program_of(tree: Tree, features: int) -> Program:
    """Compile a system for a dataset with so many features."""
    if program := _compiled.get((tree.postfix, features)):
        return program
    system = System.of(terms_of(tree.tape)[-1], features)
    parts = [written(term).tape for term in (*system.rates, *system.initials, *system.outputs)]
    tapes, offsets = flat_tapes([part.tobytes() for part in parts])
    states, parameters = len(system.rates), Tree.of(tree.tape).parameters
    of_rates = tapes[: offsets[states]]
    inputs = np.array(sorted(set(of_rates[of_rates[:, 0] == VAR, 1].tolist()) - {system.time}), np.int64)
    _number_variables(tapes, parameters, states)
    variables = parameters + states + features
    sizes = np.full(len(parts), variables)
    values, derivatives = (
        compile_programs(tapes, offsets, sizes, _ITSELF, extra, False, True)
        for extra in (VALUE_ONLY, BY_THETA)
    )
    end = values[1][-1]
    programs = np.concatenate([values[0][:end], derivatives[0][: derivatives[1][-1]]])
    linked = _link(programs, np.append(values[1][:-1], end + derivatives[1][:-1]), variables)
    program = Program(system, parameters, inputs, *linked)
    _compiled.put((tree.postfix, features), program, 2000 + 30 * len(tree.postfix) + 2 * programs.nbytes)
    return program


def _number_variables(tapes: Tape, parameters: int, states: int) -> None:
    """Make the states and the features parameters, after theta's own."""
    columns = tapes[:, 0] == VAR
    tapes[columns, 0] = PARAM
    tapes[columns, 1] += parameters + states
    make_states_leaves(tapes, PARAM, parameters)


@kernel(INT_MATRIX, INTS, INT, short_loops=True)
def _link(programs: Ints, firsts: Ints, variables: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Join programs that are all scalar. They share the first slots, which hold the variables."""
    code, results = np.zeros((len(programs), layout.WIDTH), np.int64), np.zeros((len(programs), 3), np.int64)
    parts, constants = np.zeros((len(firsts) + 1, 2), np.int64), np.zeros(variables + len(programs), np.int64)
    slots, flat = np.zeros(len(programs), np.int64), programs.reshape(-1)
    used, written, found = variables, 0, 0
    for part in range(len(firsts)):
        first = firsts[part]
        header = flat[first * layout.WIDTH :]
        for row in range(first + header[layout.SCALAR_INPUTS], first + header[layout.SCALAR_INPUTS + 1]):
            if programs[row, 0] == CONST:
                slots[programs[row, 1]], constants[used], used = used, programs[row, 2], used + 1
            else:
                slots[programs[row, 1]] = programs[row, 2]
        for row in range(first + header[layout.SCALAR_CODE], first + header[layout.SCALAR_CODE + 1]):
            slots[programs[row, 1]], code[written, 0], used = used, programs[row, 0], used + 1
            for field in range(1, layout.WIDTH):
                code[written, field] = slots[programs[row, field]]
            written += 1
        for row in range(first + header[layout.OUTPUTS], first + header[layout.OUTPUTS + 1]):
            results[found, 0], results[found, 1] = part, programs[row, 0]
            results[found, 2] = slots[programs[first + header[layout.TERMS] + programs[row, 1], 0]]
            found += 1
        parts[part + 1, 0], parts[part + 1, 1] = written, found
    return code[:written], results[:found], parts, constants[:used]


class Machine(NamedTuple):
    """A program with its memory, which has a vector for each slot. `width` is that of a point's rows."""

    code: Ints
    results: Ints
    parts: Ints
    memory: Floats
    addresses: Ints
    interpreter: int
    parameters: int
    states: int
    width: int
    # The variable that is the time.
    time: int


@inner_on_views
def load_constants(machine: Machine, constants: Ints) -> None:
    for slot in range(len(constants)):
        machine.addresses[slot] = address_in(machine.memory) + 8 * LANES * slot
        put_vector(machine.addresses[slot], float_of(constants[slot]))


@inlined
def set_variable(machine: Machine, variable: int, value: float) -> None:
    put_vector(machine.addresses[variable], value)


@inlined
def run_parts(machine: Machine, first: int, count: int, time: float, point: Floats, derived: bool) -> int:
    """Run some parts at a point. Gives the number of the first, whose results then hold what was found."""
    first += derived * (len(machine.parts) // 2)
    set_variable(machine, machine.time, time)
    for state in range(machine.states):
        set_variable(machine, machine.parameters + state, point[state * machine.width])
    begin, end = machine.parts[first, 0], machine.parts[first + count, 0]
    code = address_in(machine.code) + 8 * layout.WIDTH * begin
    call(machine.interpreter, (code, end - begin, address_in(machine.addresses), len(machine.addresses), 1))
    return first


@inlined
def evaluate(machine: Machine, first: int, count: int, time: float, point: Floats, out: Floats) -> None:
    """Compute some parts as the rows of `out`, with their derivatives by theta through the states too."""
    width, parameters = machine.width, machine.parameters
    first = run_parts(machine, first, count, time, point, width > 1)
    for at in range(count * width):
        out[at] = 0.0
    for result in range(machine.parts[first, 1], machine.parts[first + count, 1]):
        row, variable = (machine.results[result, 0] - first) * width, machine.results[result, 1]
        value = machine.memory[LANES * machine.results[result, 2]]
        if variable < parameters:
            out[row + 1 + variable] += value
        elif variable < parameters + machine.states:
            through = (variable - parameters) * width
            for column in range(1, width):
                # An infinite slope by a state does no harm where the state does not move.
                if point[through + column] != 0:
                    out[row + column] += value * point[through + column]


@inner_on_views
def linearise(machine: Machine, time: float, point: Floats, out: Floats) -> None:
    """Compute a row for each rate: its value, and its derivatives by theta and then by the states."""
    first, width = (
        run_parts(machine, 0, machine.states, time, point, True),
        1 + machine.parameters + machine.states,
    )
    for at in range(machine.states * width):
        out[at] = 0.0
    for result in range(machine.parts[first, 1], machine.parts[first + machine.states, 1]):
        column = 1 + machine.results[result, 1]
        if column < width:
            row = machine.results[result, 0] - first
            out[row * width + column] = machine.memory[LANES * machine.results[result, 2]]
