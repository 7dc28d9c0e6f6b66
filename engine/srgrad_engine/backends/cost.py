"""The one estimate of the time and memory of work. It chooses a queue, threads and a job's chunks."""

from collections.abc import Sequence
from operator import mul
from typing import Any

from srgrad_engine.backends.base import WAVE_WORDS
from srgrad_engine.compiler.tree import COST, NODE_BYTES, POSTFIX, Tree
from srgrad_engine.losses.loss import Head

# Costs are in cycles for eight rows, on a core of about 3 GHz.
_SECONDS_A_CYCLE_AND_ROW = 1 / 8 / 3e9
# Compiling a node or, where its program is known, opening a frame for it.
_SECONDS_A_NODE = 2e-7
_SECONDS_AN_ITEM = 2e-6
_SECONDS_A_LISTED_ROW = 5e-8
_SECONDS_A_CELL = _SECONDS_TO_SIMPLIFY_A_NODE = 1e-6
_SECONDS_TO_INTEGRATE, _SECONDS_A_TRAJECTORY = 4e-3, 1e-4
_SECONDS_A_NUMBER = 1e-7
_SECONDS_TO_READ_AN_ITEM, _SECONDS_TO_READ_A_BYTE = 5e-6, 3e-8
_SECONDS_A_PROGRAM, _SECONDS_A_PROGRAMS_CHARACTER, _SECONDS_A_SUMMARISED_ROW = 4e-3, 3e-6, 1e-8

# What each kind of work takes, as passes that compute the value alone.
VALUE_PASSES, GRADIENT_PASSES, HESSIAN_PRODUCT_PASSES = 1, 2, 6
EXPLAINING_PASSES = 10 * GRADIENT_PASSES
# Few fits take more steps than this, whatever they are allowed.
_USUAL_STEPS = 200


def reading_seconds(items: int, size: int) -> float:
    """The time to check and parse so many items in a body of `size` bytes."""
    return items * _SECONDS_TO_READ_AN_ITEM + size * _SECONDS_TO_READ_A_BYTE


def python_reading_seconds(texts: Sequence[str], rows: int) -> float:
    """The time to read texts that the native parser leaves, each with loops or a statistic's pass."""
    each = _SECONDS_A_PROGRAM + rows * _SECONDS_A_SUMMARISED_ROW
    return len(texts) * each + sum(map(len, texts)) * _SECONDS_A_PROGRAMS_CHARACTER


def fit_passes(max_iterations: int, starts: int) -> int:
    return starts * (min(max_iterations, _USUAL_STEPS) + 2) * GRADIENT_PASSES


def running_seconds(trees: Sequence[Tree], rows: int | Sequence[int], head: Head, passes: float) -> float:
    """One core's time for so many passes of each tree over its rows, whose count they may share."""
    if isinstance(rows, int):
        model_cycles, visited = rows * sum(map(COST, trees)), rows * len(trees)
    else:
        model_cycles, visited = sum(map(mul, map(COST, trees), rows)), sum(rows)
    cycles = model_cycles * head.growth + visited * head.cost
    nodes = sum(map(len, map(POSTFIX, trees))) // NODE_BYTES
    return (
        len(trees) * _SECONDS_AN_ITEM + nodes * _SECONDS_A_NODE + passes * cycles * _SECONDS_A_CYCLE_AND_ROW
    )


def cell_seconds(cells: int, rows: int, passes: float) -> float:
    """The time to sort rows by their labels, and to take each run of them apart in so many passes."""
    return rows * _SECONDS_A_LISTED_ROW + cells * passes * _SECONDS_A_CELL


def integrating_seconds(systems: int, rows: int, passes: float) -> float:
    """The time to integrate systems. Their steps are not known beforehand, so it is never short."""
    return _SECONDS_TO_INTEGRATE + passes * (systems * _SECONDS_A_TRAJECTORY + rows * _SECONDS_A_LISTED_ROW)


def integrating_bytes(rows: int, parameters: int) -> int:
    """The memory for a system's timeline, and for its outputs and derivatives on so many rows."""
    return int(8 * rows * (20 + 4 * parameters))


def matrix_seconds(entries: int, parameters: int, rows: int) -> float:
    """A pass's share of the time to add up and factorise matrices with so many entries in all."""
    return entries * (rows + 20 * parameters) * _SECONDS_A_CYCLE_AND_ROW / 4


def simplifying_seconds(nodes: int) -> float:
    return nodes * _SECONDS_TO_SIMPLIFY_A_NODE


def simplifying_bytes(longest: int) -> int:
    """The memory for the normal form of a tree of so many nodes, at its largest."""
    return 10_000 * longest


def peak_bytes(listed_rows: int, sorted_rows: int, numbers: int, wave_words: int) -> int:
    """The most memory that work takes: for rows that it lists or sorts by label, its results and a wave."""
    return 32 * listed_rows + 48 * sorted_rows + 80 * numbers + 16 * min(wave_words, WAVE_WORDS)


def handling_seconds(listed_rows: int, numbers: int) -> float:
    """The time to list chosen rows, and to write the numbers of a reply."""
    return listed_rows * _SECONDS_A_LISTED_ROW + numbers * _SECONDS_A_NUMBER


def fit_words(size: Any) -> Any:
    """At most how many floats a dense fit of so many parameters holds, or each of an array of such."""
    return (size + 1) * (8 * size + 850)
