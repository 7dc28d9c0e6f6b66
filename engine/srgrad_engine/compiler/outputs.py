"""Models that give several targets. Such a model is one tree, which reads the number of a row's target."""

from collections.abc import Mapping, Sequence

import numpy as np

from srgrad_engine.arrays import Flags, Ints, Tape, offsets_of
from srgrad_engine.data.schema import Schema
from srgrad_engine.operators.table import REFERENCE
from srgrad_engine.operators.terms import VAR, Term, leaf, op


def is_target(schema: Schema, number: int) -> Term:
    """The condition that a row of a view belongs to the target of this number."""
    return op.eq(leaf(VAR, len(schema.features)), number)


def joined(schema: Schema, outputs: Sequence[Term]) -> Term:
    """The term that is each of the `outputs` on the rows of its target."""
    term = outputs[-1]
    for number in reversed(range(len(outputs) - 1)):
        term = op.where(is_target(schema, number), outputs[number], term)
    return term


def parted(term: Term, features: int) -> list[Term]:
    """The outputs that a term joins, on a dataset with so many features."""
    outputs = []
    while term.head == "where" and any(
        operand.head == VAR and operand.payload == features for operand in term.operands[0].operands
    ):
        _, output, term = term.operands
        outputs.append(output)
    return [*outputs, term]


def reading(tape: Tape, column: int) -> Flags:
    """For each node, whether it is this column."""
    found: Flags = (tape[:, 0] == VAR) & (tape[:, 1] == column)
    return found


def substituted(tape: Tape, columns: Mapping[int, Tape]) -> tuple[Tape, Ints]:
    """Put a tape in the place of each of these columns. Also gives the offsets of the old nodes."""
    leaves, lengths = np.flatnonzero(tape[:, 0] == VAR), np.ones(len(tape), np.int64)
    read = tape[leaves, 1].astype(np.int64)
    nodes = {column: leaves[read == column] for column in columns.keys() & set(read.tolist())}
    for column, some in nodes.items():
        lengths[some] = len(columns[column])
    places, written = offsets_of(lengths), np.repeat(tape, lengths, axis=0)
    for column, some in nodes.items():
        written[places[some, None] + np.arange(len(columns[column]))] = columns[column]
    references = np.flatnonzero(tape[:, 0] == REFERENCE)
    referred = references - tape[references, 1].astype(np.int64)
    written[places[references], 1] = places[references + 1] - places[referred + 1]
    return written, places
