"""The layout of a register program: one integer matrix, five columns wide, that any back end can run.

A slot names a vector of values. Scalars come first, then dataset columns, then registers. The first rows
are a header, read as a flat list; the rest are the sections, in this order:

    SCALAR_INPUTS  code, slot, payload    a constant's bits or a parameter's index
    COLUMNS        code, slot, column     read in place
    STATICS        -, slot                results of STATIC_CODE, which a cache may supply instead
    SCALAR_CODE    code, slot, a, b, c    depends on theta alone: run once a call
    STATIC_CODE    code, slot, a, b, c    depends on the row alone, and is worth keeping
    ROW_CODE       code, slot, a, b, c    the rest
    TERMS          a, b                   what a row contributes: the product of two slots
    OUTPUTS        position, term, slot   a term times a scalar factor; position −1, the value, comes first
"""

WIDTH = 5
SCALAR_INPUTS, COLUMNS, STATICS, SCALAR_CODE, STATIC_CODE, ROW_CODE, TERMS, OUTPUTS = range(8)

# The header starts with the first row of each section and the end of the last.
SCALAR_SLOTS, FIRST_REGISTER, SLOTS, ROW_COST = range(9, 13)
HEADER_ROWS = 3

VALUE_POSITION = -1
