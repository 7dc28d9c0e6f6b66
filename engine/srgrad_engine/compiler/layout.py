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
    OUTPUTS        position, term, slot   a term times a scalar factor; the value comes first

A negative position counts from the end of the answer, where the value stands.
"""

WIDTH = 5
SCALAR_INPUTS, COLUMNS, STATICS, SCALAR_CODE, STATIC_CODE, ROW_CODE, TERMS, OUTPUTS = range(8)

# The header starts with the first row of each section and the end of the last.
# VALUE_CODE is how many of the first instructions of ROW_CODE give the value.
SCALAR_SLOTS, FIRST_REGISTER, SLOTS, ROW_COST, VALUE_CODE = range(9, 14)
# From here on the header is 0, for a back end's own use.
SPARE = 14
HEADER_ROWS = 4

VALUE_POSITION = -1
