"""The text of the kernel: `interpreter.cl`, after what it shares with the host and the operator table."""

from importlib.resources import files

import numpy as np

from srgrad_engine.backends.base import GRAM, QR, SUM
from srgrad_engine.native.jit import structure
from srgrad_engine.operators.table import ARITIES, ON_THE_GPU

KERNEL = "reduce_groups"
# The work-items of a work-group. Each takes one row of a block.
LANES = 64

# A packed program: its first word, the length of each section, and how many values its register file has.
# `cost` is in the CPU's cycles for eight rows.
PROGRAM = structure(
    first=np.int64,
    inputs=np.int64,
    columns=np.int64,
    scalar_code=np.int64,
    row_code=np.int64,
    outputs=np.int64,
    registers=np.int64,
    cost=np.int64,
)
# A work-group: a program at a theta on `count` rows, whose answer goes to `result` and is `width` wide.
# The rows are those from `first` on or, if they are `listed`, those whose numbers are.
GROUP = structure(
    program=np.int64,
    theta=np.int64,
    first=np.int64,
    count=np.int64,
    listed=np.int64,
    result=np.int64,
    width=np.int64,
)
# A word of a packed program has four fields of so many bits, and a code above them.
FIELD_BITS = 14
CODE_SHIFT = 4 * FIELD_BITS


def _record(name: str, dtype: np.dtype[np.void]) -> str:
    return f"typedef struct {{ word {', '.join(dtype.names or ())}; }} {name};"


def _case(code: int) -> str:
    operator, names = ON_THE_GPU[code], "abc"[: ARITIES[code]]
    loads = ", ".join(f"{name} = REGISTER({field})" for field, name in enumerate(names, 1))
    value = operator.in_c or f"{operator.name}({', '.join(names)})"
    return f"case {code}: {{ real {loads}; value = {value}; break; }}"


def kernel_text(float32: bool) -> str:
    """The same text serves CUDA and OpenCL."""
    definitions = {
        "REAL": "float" if float32 else "double",
        "LANES": LANES,
        "FIELD_BITS": FIELD_BITS,
        "CODE_SHIFT": CODE_SHIFT,
        "SUM": SUM,
        "GRAM": GRAM,
        "QR": QR,
        "RECORDS": f"{_record('Program', PROGRAM)} {_record('Group', GROUP)}",
        "OPERATOR_CASES": " \\\n    ".join(map(_case, ON_THE_GPU)),
    }
    lines = [f"#define {name} {value}" for name, value in definitions.items()]
    return "\n".join([*lines, files(__package__).joinpath("interpreter.cl").read_text("utf-8")])
