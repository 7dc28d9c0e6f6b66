"""The postfix list that every notation is read into."""

import math

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES
from srgrad_engine.operators.terms import CONST
from srgrad_engine.parsing.dialects import VARIADIC
from srgrad_engine.parsing.sharing import DECIMAL
from srgrad_engine.parsing.vocabulary import Vocabulary

NEG = CODES["neg"]
# The code of a call that is still to be written out in operators. Its payload is the number of its token.
CALL = -2
# The code of a call of one of the request's `functions`. Its payload is the number of its template.
APPLY = -7
NO_THIRD_OPERAND = "NumPy's function would write its result into the last of these operands; nest the calls"
INFINITE = "a number must be finite and within the range of float64"


class Postfix:
    """An expression that is being read from JSON.

    `flat` holds a code and a payload for each node, and `names` the spellings of its leaves.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.flat: list[float] = []
        self.names: set[str] = set()

    def number(self, value: float, decimal: bool) -> None:
        if not math.isfinite(value):
            raise InvalidExpression(INFINITE)
        self.flat += (DECIMAL if decimal else CONST, value)

    def operator(self, code: int) -> None:
        # A sign belongs to its literal, as it does in text.
        if code == NEG and self.flat[-2] in (CONST, DECIMAL):
            self.flat[-1] = -self.flat[-1]
        else:
            self.flat += (code, 0)


def check_operands(code: int, count: int) -> None:
    arity = ARITIES[code]
    if count != arity and not (code in VARIADIC and count > arity):
        raise InvalidExpression(f"{BY_CODE[code].name} takes {arity} operand{'s' * (arity > 1)}, not {count}")
