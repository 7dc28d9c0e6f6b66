"""A task: the record of integers that tells the kernels what to run on which data."""

# FAST, CAREFUL, FUSED   the addresses of the two programs, and of the fast one's fused loop (or 0)
# RESULT_LENGTH          one more than the derivatives
# COLUMN_TABLE           the address of the list of column addresses
# INTERPRETER, DEADLINE  their addresses
# SUPPLIED               how many static columns are supplied, all or none; their addresses follow
FAST, CAREFUL, FUSED, RESULT_LENGTH, COLUMN_TABLE, INTERPRETER, DEADLINE, SUPPLIED, FIELDS = range(9)

# What to do with a program's outputs over the rows. Each has the value last.
#   SUM     add them up
#   SAMPLE  the same over listed rows
#   GRAM    add up the product of every two
#   QR      update the triangular factor of the matrix that has them as columns
#   STORE   write them down, a row of the result for each output
SUM, SAMPLE, GRAM, QR, STORE = range(5)

# A callback that raises, which only lack of memory causes, returns 0.
FAILED, DONE, EXPIRED = range(3)

# Rows are summed a chunk at a time and chunks in order, so how threads share them changes no bit.
CHUNK = 8192
