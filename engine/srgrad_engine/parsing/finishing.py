"""From what a reader wrote to trees: literals are settled, and the operands put in canonical order."""

from itertools import repeat

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records, Tape
from srgrad_engine.compiler.canonical import canonical
from srgrad_engine.compiler.tree import MOST_COST_WITH_DERIVATIVES, NODE_BYTES, Tree, cost_of
from srgrad_engine.errors import InvalidExpression, Refusal, TooLarge
from srgrad_engine.native.jit import FLAG, FLOATS, INT, INTS, MATRIX, inner, kernel, records, structure
from srgrad_engine.operators.table import DIFF
from srgrad_engine.operators.templates import NODE_COST
from srgrad_engine.operators.terms import CONST, PARAM, VAR, Term
from srgrad_engine.parsing.inlining import NO_TEMPLATES, ROWS_A_NODE, Calls, inline_calls
from srgrad_engine.parsing.postfix import APPLY, CALL
from srgrad_engine.parsing.sharing import DECIMAL, Decimal, written
from srgrad_engine.parsing.vocabulary import Vocabulary

# Of one tree: where its nodes and its defaults begin and end, the fields of a `Tree`, and how many `diff`s
# it has.
_FACTS = structure(
    begin=np.int64,
    end=np.int64,
    first_default=np.int64,
    end_default=np.int64,
    parameters=np.int64,
    cost=np.int64,
    derivatives=np.int64,
)
# The compiler sweeps its whole graph for each.
_MOST_DERIVATIVES = 100


@inner
def _settle_literals(tape: Tape, tree: Record, lift: bool, reserved: int, defaults: Floats) -> None:
    """Make each decimal a constant or, with `lift`, the tree's next parameter."""
    for node in range(len(tape)):
        if tape[node, 0] == DECIMAL and lift:
            defaults[tree.end_default] = tape[node, 1]
            tree.parameters = max(tree.parameters, reserved)
            tape[node, 0], tape[node, 1] = PARAM, tree.parameters
            tree.end_default, tree.parameters = tree.end_default + 1, tree.parameters + 1
        elif tape[node, 0] == DECIMAL:
            tape[node, 0] = CONST


@kernel(
    MATRIX,
    INTS,
    MATRIX,
    INTS,
    INTS,
    MATRIX,
    INT,
    FLAG,
    INT,
    MATRIX,
    FLOATS,
    records(_FACTS),
    short_loops=True,
)
def _finish(
    read: Tape,
    offsets: Ints,
    templates: Tape,
    template_offsets: Ints,
    arities: Ints,
    scratch: Tape,
    declared: int,
    lift: bool,
    reserved: int,
    tapes: Tape,
    defaults: Floats,
    facts: Records,
) -> tuple[int, int]:
    """Settle, inline and order each tape, and count all nodes and defaults. One with a CALL is left empty."""
    nodes = lifted = 0
    for item in range(len(facts)):
        tree, tape = facts[item], read[offsets[item] : offsets[item + 1]]
        tree.begin = tree.end = nodes
        tree.first_default = tree.end_default = lifted
        tree.parameters = declared
        whole, applies = len(tape) > 0, False
        for node in range(len(tape)):
            if tape[node, 0] == PARAM:
                tree.parameters = max(tree.parameters, int(tape[node, 1]) + 1)
            whole, applies = whole and tape[node, 0] != CALL, applies or tape[node, 0] == APPLY
        if not whole:
            continue
        _settle_literals(tape, tree, lift, reserved, defaults)
        if applies:
            tape = scratch[: inline_calls(tape, templates, template_offsets, arities, scratch)]
        tree.end = nodes + canonical(tape, tapes[nodes:])
        for node in range(tree.begin, tree.end):
            tree.cost += NODE_COST[int(tapes[node, 0])]
            tree.derivatives += tapes[node, 0] == DIFF
        nodes, lifted = tree.end, tree.end_default
    return nodes, lifted


def finished(
    read: Tape, offsets: Ints, vocabulary: Vocabulary, lift: bool, reserved: int, calls: Calls | None = None
) -> list[Tree | Refusal | None]:
    """Make each tape a tree or a refusal; None if it is empty or holds a CALL. `calls` has its templates."""
    templates, sizes = calls.templates_for(read, offsets) if calls else (NO_TEMPLATES, np.diff(offsets))
    scratch = np.empty((ROWS_A_NODE * sizes.max(initial=0) + 1 if len(templates.arities) else 0, 2))
    tapes, lifted = np.empty((sizes.sum(), 2)), np.empty(offsets[-1])
    facts = np.zeros(len(offsets) - 1, _FACTS)
    length, count = _finish(
        read, offsets, *templates, scratch, vocabulary.declared, lift, reserved, tapes, lifted, facts
    )
    postfix = tapes[:length].tobytes()
    defaults = tuple(lifted[:count].tolist())
    limits = vocabulary.limits
    # The tuple's own constructor takes half as long as a tree's.
    fields = (
        (postfix[NODE_BYTES * begin : NODE_BYTES * end], parameters, cost, defaults[first:last], None)
        for begin, end, first, last, parameters, cost, _ in facts.tolist()
    )
    made = list(map(tuple.__new__, repeat(Tree), fields))
    trees: list[Tree | Refusal | None] = list(made)
    nodes = facts["end"] - facts["begin"]
    doubtful = (nodes > limits.nodes) | (facts["parameters"] > limits.parameters) | (facts["derivatives"] > 0)
    for at in np.flatnonzero(doubtful | (nodes == 0)).tolist():
        try:
            tree = _checked(made[at], vocabulary) if doubtful[at] else made[at]
            trees[at] = tree if tree.nodes else None
        except Refusal as refusal:
            trees[at] = refusal.with_traceback(None)
    return trees


def _checked(tree: Tree, vocabulary: Vocabulary) -> Tree:
    """Check a tree against the limits, and return it with the cost of its derivatives included."""
    vocabulary.check_size(tree.nodes)
    vocabulary.parameter(tree.parameters - 1)
    by = tree.tape[np.flatnonzero(tree.tape[:, 0] == DIFF) - 1]
    if (by[:, 0] != VAR).any() or (by[:, 1] >= len(vocabulary.schema.features)).any():
        raise InvalidExpression("the second operand of diff must be a feature itself")
    if len(by) > _MOST_DERIVATIVES:
        raise TooLarge(f"an expression may take {_MOST_DERIVATIVES} derivatives; this takes {len(by):,}")
    cost = cost_of(tree.tape)
    if cost > MOST_COST_WITH_DERIVATIVES:
        raise TooLarge("with its derivatives written out this expression is too large; nest fewer of them")
    return tree._replace(cost=cost)


def tree_of(root: Term, vocabulary: Vocabulary, lift: bool, reserved: int) -> Tree:
    """Make a tree of a term. With `lift`, a literal that is used in several places becomes one parameter."""
    tape, terms = written(root, vocabulary.limits.nodes, lift)
    places = {at: term for at, term in enumerate(terms) if lift and isinstance(term, Decimal)}
    literals = sorted(dict.fromkeys(places.values()), key=lambda literal: literal.order)
    present = int(tape[tape[:, 0] == PARAM, 1].max(initial=-1)) + 1
    first = max(present, vocabulary.declared, reserved)
    indices = {literal: index for index, literal in enumerate(literals, first)}
    for at, literal in places.items():
        tape[at] = PARAM, indices[literal]
    [tree] = finished(tape, np.array([0, len(tape)]), vocabulary, False, 0)
    if not isinstance(tree, Tree):
        raise tree or AssertionError
    return tree._replace(defaults=tuple(literal.payload for literal in literals))
