"""The changes that pruning tries. Each puts a number in the place of some nodes."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.algebra.simple_numbers import LENGTHS, SIMPLE_NUMBERS
from srgrad_engine.algebra.simplify import simplify
from srgrad_engine.arrays import Flags, Floats, Ints, Tape, offsets_of
from srgrad_engine.compiler.graph import ADD, SUB
from srgrad_engine.operators.table import ARITIES
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem

# A parameter is rounded by at most so many standard errors, and this share of itself or of 1.
_REACH, _UNCONVERGED = 6, 1e-6
# A value that agrees to this share with a decimal of a few digits is that decimal.
_EXACT, _MOST_DIGITS = 1e-9, 6
# A round tries the roundings that move a parameter by the fewest standard errors, up to so many.
_MOST_ROUNDINGS = 16
_LARGEST_HALF, _LARGEST_INTEGER = 4, 1e9


class Change(NamedTuple):
    """A `number` for the nodes at these `positions` of a tape. A parameter has its `entry` in theta."""

    positions: Sequence[int]
    number: float
    entry: int | None = None


class Move(NamedTuple):
    """Some changes to one item. Where two meet, the first counts."""

    item: int
    changes: Sequence[Change]


def _dropped_terms(tape: Tape, needed: Set[int]) -> Iterator[Change]:
    """A change to 0 for each term of each sum, unless it has a node at a `needed` position."""
    codes, stack = tape[:, 0].astype(np.int64).tolist(), list[tuple[int, bool]]()
    for position, code in enumerate(codes):
        first = len(stack) - ARITIES[code]
        if code in (ADD, SUB):
            yield from (
                Change([at], 0.0) for at, stays in stack[first:] if not stays and codes[at] not in (ADD, SUB)
            )
        stack[first:] = [(position, position in needed or any(stays for _, stays in stack[first:]))]


def _simple_numbers_near(value: float, error: float) -> set[float]:
    """The numbers that a value with this standard error, which may be unknown, could stand for.

    Some long fraction lies near any value, so one is offered only if the value is precise enough to single it
    out.
    """
    size, slack = abs(value), _UNCONVERGED * max(abs(value), 1)
    found = {0.0, round(2 * size) / 2, round(size)} if size < _LARGEST_HALF else {0.0}
    if size < _LARGEST_INTEGER and (error < 0.1 or abs(size - round(size)) < slack):
        found.add(round(size))
    for digits in range(1, _MOST_DIGITS + 1):
        if abs((decimal := float(f"{size:.{digits}g}")) - size) < _EXACT * size and not error > _EXACT * size:
            found.add(decimal)
            break
    near = _UNCONVERGED * size + (_REACH * error if error < size else 0)
    first, stop = SIMPLE_NUMBERS.searchsorted([size - near, size + near])
    if first < stop:
        simplest = first + LENGTHS[first:stop].argmin()
        if (
            near * np.exp(2 * LENGTHS[simplest]) < _REACH * size
            or abs(SIMPLE_NUMBERS[simplest] / size - 1) < _EXACT
        ):
            found.add(SIMPLE_NUMBERS[simplest])
    return {
        float(np.copysign(number, value)) + 0.0
        for number in found
        if not abs(number - size) > _REACH * error + slack
    }


def _parameters(problem: Problem, item: int) -> Iterator[tuple[int, list[int]]]:
    """The flat entry of each parameter that the item's rows share, and its positions in the tape."""
    tree, first = problem.population.trees[item], int(problem.thetas.offsets[item])
    positions: dict[int, list[int]] = {}
    for position, (code, payload) in enumerate(tree.tape.tolist()):
        if code == PARAM and payload % 1 == 0:
            positions.setdefault(int(payload), []).append(position)
    for index, at in positions.items():
        yield first + (tree.spread.flat_indices([index], tree.parameters)[0] if tree.spread else index), at


def single_moves(problem: Problem, items: Ints, errors: Floats) -> Iterator[Move]:
    """Drop a term, or round a parameter as far as its entry in the standard `errors` allows."""
    (low, high), values = problem.limits[:2], problem.thetas.values
    of_the_loss = problem.population.read_by(problem.loss.head)
    for item in items.tolist():
        parameters = list(_parameters(problem, item))
        needed = {
            at for entry, positions in parameters if not low[entry] <= 0 <= high[entry] for at in positions
        }
        yield from (
            Move(item, [change]) for change in _dropped_terms(problem.population.trees[item].tape, needed)
        )
        roundings = [
            (
                abs(number - values[entry])
                / (errors[entry] if errors[entry] > 0 else abs(values[entry]) + 1),
                entry,
                number,
                positions,
            )
            for entry, positions in parameters
            for number in _simple_numbers_near(values[entry], errors[entry])
            if low[entry] <= number <= high[entry] and not of_the_loss[entry]
        ]
        for _, entry, number, positions in sorted(roundings)[:_MOST_ROUNDINGS]:
            yield Move(item, [Change(positions, number, entry - int(problem.thetas.offsets[item]))])


def _pinned(problem: Problem) -> Flags:
    """The entries that must keep their meaning: those with limits, and those that the loss reads."""
    low, high, _, precisions = problem.limits
    return (
        np.isfinite(low)
        | np.isfinite(high)
        | (precisions > 0)
        | problem.population.read_by(problem.loss.head)
    )


def after(problem: Problem, moves: Sequence[Move]) -> Problem:
    """An item for each move: the simplified tree, with a theta that has the layout of the old one."""
    some = problem.take(np.array([move.item for move in moves]))
    population, thetas = some.population, some.thetas
    firsts = offsets_of(population.nodes)
    numbers = np.full(firsts[-1], np.nan)
    for at, move in enumerate(moves):
        for positions, number, entry in reversed(move.changes):
            numbers[firsts[at] + positions] = number
            if entry is not None:
                thetas[at][entry] = number
    found = simplify(population.trees, thetas, _pinned(some), None, numbers, textbook=True)
    trees = [
        new._replace(parameters=old.parameters)
        for new, old in zip(found.trees, population.trees, strict=True)
    ]
    return replace(some, population=Population(trees, found.thetas, population.rows, population.row_set))
