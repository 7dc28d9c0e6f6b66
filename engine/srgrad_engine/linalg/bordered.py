"""JᵀJ as a sum of small matrices, and its triangular factor, in time and memory linear in their number.

Each cell of rows reads a few entries of theta, and has a matrix of those: [J r]ᵀ[J r] or, if it is `exact`,
the R of the QR factorisation of [J r]. A dense problem is one cell that reads every entry.

With parameters for each label, those of the largest category form a block for each label, and the others
are the border. The blocks are eliminated first, which leaves the border's Schur complement. So the factor
has some rows for each block, called its front, and then the border's triangle as the last front.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records, offsets_of
from srgrad_engine.linalg.householder import absorb
from srgrad_engine.linalg.products import add_multiple
from srgrad_engine.linalg.triangular import cholesky, substitute_back, substitute_forward
from srgrad_engine.native.jit import inlined, inner_on_views, structure
from srgrad_engine.native.views import copy_into, fill, ints_in, matrix_in, unsigned, upwards, vector_in
from srgrad_engine.vector.lanes import LANES

# The most multiplications that the QR factorisation of a border may take.
_AFFORDABLE = 1e8
_GOLDEN_RATIO = (1 + 5**0.5) / 2

BORDERED = structure(
    # The numbers of entries of theta, of cells, and of the entries that each cell reads.
    size=np.int64,
    cells=np.int64,
    width=np.int64,
    # The numbers of blocks, of the entries in each, of those in the border, and of the floats in all fronts.
    blocks=np.int64,
    block_size=np.int64,
    border=np.int64,
    front_floats=np.int64,
    # Where in the memory the tables of a `Sparsity` begin. Those of a dense problem are 0, 1, 2, ...
    entries=np.int64,
    places=np.int64,
    labels=np.int64,
    starts=np.int64,
    columns=np.int64,
    order=np.int64,
    # Whether a factor from exact matrices is affordable.
    can_be_exact=np.bool_,
    # Where its own arrays begin, and how many of the border's entries the last factor has.
    room=np.int64,
    factored=np.int64,
)


class Sparsity(NamedTuple):
    """Which entries of theta each cell reads, and so where its matrix belongs in the factor.

    A front's `columns` are its block's entries, and then those of the border that its cells read. They lie
    end to end, from their `starts`. By cell, `labels` has its block, and `places` its entries' columns there.
    `order` lists the border.
    """

    entries: Ints
    places: Ints
    labels: Ints
    starts: Ints
    columns: Ints
    order: Ints
    block_size: int

    @classmethod
    def of(cls, entries: Ints, labels: Ints, blocks: Ints, order: Ints) -> "Sparsity":
        """Lay out the fronts for cells that read `entries`. `blocks` has a row of entries for each label."""
        size, (count, block_size) = blocks.size + len(order), blocks.shape
        ranks = np.empty(size, np.int64)
        ranks[blocks], ranks[order] = np.arange(block_size), block_size + np.arange(len(order))
        # A column of a front, as a number that sorts by the front first.
        keys = labels[:, None] * size + ranks[entries]
        of_blocks = np.arange(count)[:, None] * size + np.arange(block_size)
        every = np.sort(np.append(of_blocks, keys[keys % size >= block_size]), kind="stable")
        every = every[np.diff(every, prepend=-1) > 0]
        starts = every.searchsorted(np.arange(count + 1) * size)
        rank = every % size
        columns = np.append(np.zeros(block_size, np.int64), order)[rank]
        columns[rank < block_size] = blocks.ravel()
        places = every.searchsorted(keys) - starts[labels, None]
        return cls(entries, places, labels, starts, columns, order, block_size)

    def record(self, at: int) -> Records:
        """Make its BORDERED record, given that its tables lie end to end in the memory from `at` on."""
        blocks, border = len(self.starts) - 1, len(self.order)
        shape = blocks * self.block_size + border, *self.entries.shape, blocks, self.block_size, border
        affordable = self.entries.size * border**2 <= _AFFORDABLE
        firsts = at + offsets_of(np.array([table.size for table in self.tables]))[:-1]
        return np.array([(*shape, self.block_size * len(self.columns), *firsts, affordable, 0, 0)], BORDERED)

    @property
    def tables(self) -> list[Ints]:
        return [table.ravel() for table in self[:-1]]


class _Room(NamedTuple):
    """A system's work arrays. `border` is in elimination order, and `chosen` is its part in the factor.

    `ranks` has the place of each among the chosen. `below` holds a cell's rows for its front, transposed,
    and `leftover` what that leaves of them for the border.
    """

    border: Ints
    chosen: Ints
    ranks: Ints
    below: Floats
    leftover: Floats


@inlined
def room_length(system: Record) -> int:
    """The number of floats that a system takes, from its `room` on."""
    columns = system.block_size + 2 * system.border
    factor = system.front_floats + system.border**2
    return int(factor + 2 * system.border + system.size + columns * system.width + LANES)


@inlined
def _room_of(system: Record, memory: Floats) -> _Room:
    border, size, width = system.border, system.size, system.width
    at = system.room + system.front_floats + border**2
    below = at + 2 * border + size
    return _Room(
        ints_in(memory, at, border),
        ints_in(memory, at + border, system.factored),
        ints_in(memory, at + 2 * border, size),
        matrix_in(memory, below + border * width, system.block_size + border, width),
        matrix_in(memory, below, border, width),
    )


@inlined
def order_border(system: Record, memory: Floats, keys: Floats, first: float) -> None:
    """Order the border so that entries whose key is `first` are eliminated first. Call it before any factor.

    If there are blocks, the entries that are to be factorised must stay in their `order`.
    """
    border, count = _room_of(system, memory).border, 0
    for wanted in (True, False):
        for entry in ints_in(memory, system.order, system.border):
            if (keys[entry] == first) == wanted:
                border[count] = entry
                count += 1


@inlined
def _block_front(system: Record, memory: Floats, number: int) -> tuple[Floats, Ints]:
    starts, height = ints_in(memory, system.starts + number, 2), system.block_size
    rows = matrix_in(memory, system.room + height * starts[0], height, starts[1] - starts[0])
    return rows, ints_in(memory, system.columns + starts[0], starts[1] - starts[0])


@inlined
def _border_front(system: Record, memory: Floats) -> tuple[Floats, Ints]:
    rows = matrix_in(memory, system.room + system.front_floats, system.factored, system.factored)
    return rows, _room_of(system, memory).chosen


@inlined
def front_of(system: Record, memory: Floats, number: int) -> tuple[Floats, Ints]:
    """The rows of one front, and the entry of theta for each of their columns."""
    return _block_front(system, memory, number) if number < system.blocks else _border_front(system, memory)


@inlined
def _cell_of(system: Record, memory: Floats, matrices: Floats, cell: int) -> tuple[Floats, Ints]:
    """A cell's matrix, and the entries that it reads."""
    width = system.width
    matrix = matrix_in(matrices, cell * (width + 1) ** 2, width + 1, width + 1)
    return matrix, ints_in(memory, system.entries + cell * width, width)


@inlined
def sum_columns(
    system: Record, memory: Floats, matrices: Floats, exact: bool, squares: Floats, slopes: Floats
) -> None:
    """Find the diagonal of [J r]ᵀ[J r], and its last column."""
    fill(squares, 0.0)
    fill(slopes, 0.0)
    for cell in range(system.cells):
        matrix, entries = _cell_of(system, memory, matrices, cell)
        last = len(entries)
        for column in range(last + 1):
            square, slope = (0.0, 0.0) if exact else (matrix[column, column], matrix[column, last])
            for row in range(column + 1 if exact else 0):
                square += matrix[row, column] ** 2
                slope += matrix[row, column] * matrix[row, last]
            entry = unsigned(entries[column] if column < last else system.size)
            squares[entry] += square
            slopes[entry] += slope


@inner_on_views
def add_product(
    system: Record, memory: Floats, matrices: Floats, exact: bool, vector: Floats, total: Floats
) -> None:
    """Add JᵀJv to `total`. Where v is 0, J's column need not be finite."""
    for cell in range(system.cells):
        matrix, entries = _cell_of(system, memory, matrices, cell)
        for j in range(len(entries)):
            # The result is a sum of the matrix's rows, weighted by Rv or else by v.
            amount = 0.0 if exact else vector[unsigned(entries[j])]
            for k in upwards(j, len(entries) if exact else j):
                entry = vector[unsigned(entries[k])]
                amount += matrix[j, k] * entry if entry else 0.0
            for k in upwards(j if exact else 0, len(entries) if amount else 0):
                total[unsigned(entries[k])] += matrix[j, k] * amount


@inlined
def _add_products(system: Record, memory: Floats, matrices: Floats, units: Floats) -> None:
    """Add each cell's products to the fronts, above the diagonal and on it."""
    triangle, chosen = _border_front(system, memory)
    if not system.blocks:
        matrix = _cell_of(system, memory, matrices, 0)[0]
        for j in range(len(chosen)):
            row, unit = matrix[unsigned(chosen[j])], units[unsigned(chosen[j])]
            for k in upwards(j, len(chosen)):
                triangle[j, k] += row[unsigned(chosen[k])] * unit * units[unsigned(chosen[k])]
        return
    ranks, labels = _room_of(system, memory).ranks, ints_in(memory, system.labels, system.cells)
    for cell in range(len(labels)):
        matrix, entries = _cell_of(system, memory, matrices, cell)
        places = ints_in(memory, system.places + cell * len(entries), len(entries))
        rows = _block_front(system, memory, labels[cell])[0]
        for j in range(len(entries)):
            a = unsigned(entries[j])
            for k in range(len(entries) if units[a] else 0):
                b = unsigned(entries[k])
                if places[j] <= places[k] and units[b]:
                    product = matrix[j, k] * units[a] * units[b]
                    if places[j] < len(rows):
                        rows[unsigned(places[j]), unsigned(places[k])] += product
                    else:
                        triangle[unsigned(ranks[a]), unsigned(ranks[b])] += product


@inlined
def _eliminate(system: Record, memory: Floats, least: float) -> None:
    """Turn the fronts' products into the factor, taking each block's share out of the border's."""
    triangle, ranks = _border_front(system, memory)[0], _room_of(system, memory).ranks
    for number in range(system.blocks):
        rows, columns = _block_front(system, memory, number)
        cholesky(rows, least)
        count = len(columns) - len(rows)
        read = ints_in(columns, len(rows), count)
        for row in range(len(rows)):
            coupling = vector_in(rows[row], len(rows), count)
            for j in range(count):
                if count == len(triangle) == system.border:
                    add_multiple(triangle[j], coupling, -coupling[j], j, count)
                    continue
                target = triangle[unsigned(ranks[unsigned(read[j])])]
                for k in upwards(j, count if coupling[j] else j):
                    if coupling[k]:
                        target[unsigned(ranks[unsigned(read[k])])] -= coupling[j] * coupling[k]
    cholesky(triangle, least)


@inlined
def _absorb_rows(system: Record, memory: Floats, matrices: Floats, units: Floats, least: float) -> None:
    """Take each cell's R into its front, and what that leaves of it into the border's triangle."""
    room, triangle = _room_of(system, memory), _border_front(system, memory)[0]
    width = system.width
    for cell in range(system.cells):
        matrix, entries = _cell_of(system, memory, matrices, cell)
        places = ints_in(memory, system.places + cell * width, width)
        rows, columns = matrix_in(memory, 0, 0, width), entries
        if system.blocks:
            rows, columns = _block_front(system, memory, ints_in(memory, system.labels + cell, 1)[0])
        fill(vector_in(room.below, 0, len(columns) * width), 0.0)
        for j in range(width):
            for row in range(j + 1 if units[entries[j]] else 0):
                room.below[places[j], row] = matrix[row, j] * units[entries[j]]
        absorb(rows, room.below, width, least)
        fill(vector_in(room.leftover, 0, len(triangle) * width), 0.0)
        for j in range(len(rows), len(columns)):
            if units[columns[j]]:
                copy_into(room.leftover[room.ranks[columns[j]]], room.below[j])
        absorb(triangle, room.leftover, width, least)


@inner_on_views
def factorise(
    system: Record, memory: Floats, matrices: Floats, exact: bool, units: Floats, added: Floats, least: float
) -> None:
    """Find the T for which TᵀT is UJᵀJU plus a diagonal that is `added`, where U has the diagonal `units`.

    An entry whose unit is 0 is left out. A row of T is 0 if its diagonal would be at most `least` or, unless
    the matrices are `exact`, if its square would.
    """
    room, count = _room_of(system, memory), 0
    for entry in room.border:
        room.chosen[count], room.ranks[entry] = entry, count
        count += units[entry] != 0
    system.factored = count
    fill(vector_in(memory, system.room, system.front_floats + count**2), 0.0)
    for number in range(system.blocks + 1):
        rows, columns = front_of(system, memory, number)
        for j in range(len(rows)):
            rows[j, j] = added[unsigned(columns[j])]
        for j in range(len(rows) if exact else 0):
            rows[j, j] = np.sqrt(rows[j, j])
    if exact:
        _absorb_rows(system, memory, matrices, units, least)
    else:
        _add_products(system, memory, matrices, units)
        _eliminate(system, memory, least)


@inner_on_views
def solve_forward(system: Record, memory: Floats, vector: Floats) -> float:
    """Replace v by T⁻ᵀv, and return its squared length. v is 0 at the entries that were left out."""
    squares = 0.0
    for number in range(system.blocks + 1):
        rows, columns = front_of(system, memory, number)
        squares += substitute_forward(rows, columns, vector)
    return squares


@inner_on_views
def solve_back(system: Record, memory: Floats, vector: Floats) -> None:
    """Replace v by T⁻¹v."""
    for number in range(system.blocks, -1, -1):
        rows, columns = front_of(system, memory, number)
        substitute_back(rows, columns, vector)


@inner_on_views
def find_dependence(system: Record, memory: Floats, units: Floats, least: float, shares: Floats) -> None:
    """Give each entry its share in the directions in which the factor is singular, or nearly so.

    There is one for each column with at most `least` on the diagonal, and that column's share is at least 1.
    The directions are added up with weights that keep them from cancelling.
    """
    fill(shares, 0.0)
    for number in range(system.blocks, -1, -1):
        rows, columns = front_of(system, memory, number)
        for j in range(len(rows) - 1, -1, -1):
            if units[columns[j]] and abs(rows[j, j]) <= least:
                # A column of the border may be made of a little of every block.
                spread = np.sqrt(system.cells) if number == system.blocks else 1.0
                shares[columns[j]] = spread * (1 + columns[j] * _GOLDEN_RATIO % 1)
            elif rows[j, j]:
                for k in range(j + 1, len(columns)):
                    shares[columns[j]] -= rows[j, k] * shares[columns[k]] / rows[j, j]
