"""From tokens to postfix, by the shunting-yard method: in native code, with no recursion."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Record, Records, Tape
from srgrad_engine.native.jit import (
    FLAG,
    FLOATS,
    INTS,
    MATRIX,
    inner_on_views,
    kernel,
    records,
    structure,
)
from srgrad_engine.operators.table import ARITIES, CODES, CONDITIONS
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import CONST
from srgrad_engine.parsing.dialects import ATOM, COMPARISON, LOOSE_OR, POWER, Chain
from srgrad_engine.parsing.postfix import CALL, NEG
from srgrad_engine.parsing.sharing import DECIMAL
from srgrad_engine.parsing.tokens import TOKEN

# What a spelling means. Where an operand is due, its `role` says; `code` and `payload` are those of its leaf
# or of the operator that it calls. A call of a `macro` is left to Python where no operator takes its
# operands, which may be any number from two up if it is `variadic`. A sign binds as `prefix` says or,
# directly after a power, as `in_exponent` does. After an operand, the fields of a `dialects.Infix` say what
# it is, if it has a `precedence`.
MEANING = structure(
    role=np.int64,
    code=np.int64,
    payload=np.float64,
    is_true=np.bool_,
    macro=np.bool_,
    variadic=np.bool_,
    prefix=np.int64,
    in_exponent=np.int64,
    completes=np.int64,
    precedence=np.int64,
    infix=np.int64,
    chain=np.int64,
    may_be_xor=np.bool_,
)
NO_OPERAND, LEAF, OPENING, MINUS, PLUS, TILDE, CLOSING, COMMA = range(8)
# The `code` of an opening bracket that calls no operator.
GROUP, PIECEWISE, _PAIR = -3, -4, -5
# The code of a ^ that follows a condition. It is xor if a condition follows it too, as SymPy prints that.
_POWER_OR_XOR = -6

# What is wrong with a text, and at which of its tokens. OPERAND_COUNT also gives an operator and a count.
MISTAKE = structure(kind=np.int64, token=np.int64, code=np.int64, count=np.int64)
(
    NO_MISTAKE,
    NOT_AN_OPERAND,
    NOT_AN_OPERATOR,
    INFINITE_NUMBER,
    CHAINED_COMPARISON,
    CHAINED_POWER,
    STRAY_COMMA,
    STRAY_CLOSING,
    OPERAND_COUNT,
    BAD_PAIR,
    BAD_PIECEWISE,
    EARLY_END,
    NEVER_CLOSED,
) = range(13)

# An operator that waits for its operands or, with precedence 0, an open bracket. `bracket` is the level of
# the innermost open bracket, and the stack's bottom stands for one around the whole text.
_WAITING = structure(
    precedence=np.int64, code=np.int64, token=np.int64, bracket=np.int64, operands=np.int64, pairs=np.int64
)
# The length of the output, and the level of the stack's top.
READER = structure(nodes=np.int64, top=np.int64)
_NOT, _PIECE, _POW, _XOR = CODES["not"], CODES["piece"], CODES["pow"], CODES["xor"]
_MUL = CODES["mul"]
_NEVER_CHAINS, _CHAINS_UNSIGNED = Chain.NEVER.value, Chain.UNSIGNED.value
_IS_CONDITION = np.isin(np.arange(len(ARITIES)), [CODES[name] for name in CONDITIONS])


@inner_on_views
def _ends_in_condition(reader: Record, out: Tape) -> bool:
    return bool(_IS_CONDITION[max(int(out[reader.nodes - 1, 0]), 0)])


@inner_on_views
def _emit(reader: Record, out: Tape, code: int, payload: float) -> None:
    if code == _POWER_OR_XOR:
        code = _XOR if _ends_in_condition(reader, out) else _POW
    # A sign belongs to its literal, so that -2.5 lifts to the same tree as 2.5.
    if code == NEG and out[reader.nodes - 1, 0] in (CONST, DECIMAL):
        out[reader.nodes - 1, 1] = -out[reader.nodes - 1, 1]
    else:
        out[reader.nodes, 0], out[reader.nodes, 1] = code, payload
        reader.nodes += 1


@inner_on_views
def _push(reader: Record, stack: Records, precedence: int, code: int, token: int) -> None:
    reader.top += 1
    waiting = stack[reader.top]
    waiting.precedence = precedence
    waiting.code = code
    waiting.token = token
    waiting.operands = 1
    waiting.pairs = 0
    waiting.bracket = stack[reader.top - 1].bracket if precedence else reader.top


@inner_on_views
def _role(tokens: Records, meanings: Records, index: int) -> int:
    inside = 0 <= index < len(tokens) and not tokens[index].number
    return int(meanings[tokens[index].entry].role) if inside else NO_OPERAND


@inner_on_views
def _is_a_coefficient(tokens: Records, meanings: Records, index: int) -> bool:
    """Whether a number multiplies what follows it as tightly as a power would bind, as Julia's 2x does."""
    if index + 1 >= len(tokens) or tokens[index + 1].number:
        return False
    after = meanings[tokens[index + 1].entry]
    return bool(after.precedence == POWER and after.infix == _MUL)


@inner_on_views
def _open(reader: Record, stack: Records, code: int, index: int) -> None:
    """Push an opening bracket. A plain one directly within Piecewise opens a pair."""
    around = stack[stack[reader.top].bracket]
    if code == GROUP and around.code == PIECEWISE:
        code, around.pairs = _PAIR, around.pairs + 1
    _push(reader, stack, 0, code, index)


@inner_on_views
def _close(reader: Record, bracket: Record, tokens: Records, meanings: Records, index: int, out: Tape) -> int:
    """Close a bracket, writing the call that it ends, and return the kind of mistake, if any."""
    if bracket.code == _PAIR:
        alone = _role(tokens, meanings, bracket.token - 1) in (OPENING, COMMA)
        alone &= _role(tokens, meanings, index + 1) in (COMMA, CLOSING)
        return NO_MISTAKE if alone and bracket.operands == 2 else BAD_PAIR
    if bracket.code == PIECEWISE:
        ends_true = (
            _role(tokens, meanings, index - 3) == COMMA and _role(tokens, meanings, index - 1) == CLOSING
        )
        ends_true = ends_true and _role(tokens, meanings, index - 2) == LEAF
        if bracket.pairs != bracket.operands or not (ends_true and meanings[tokens[index - 2].entry].is_true):
            return BAD_PIECEWISE
        reader.nodes -= 1
        for _ in range(bracket.operands - 1):
            _emit(reader, out, _PIECE, 0.0)
    elif bracket.code != GROUP:
        code, opening = bracket.code, tokens[bracket.token]
        if code != CALL and (
            bracket.operands == ARITY[code]
            or (meanings[opening.entry].variadic and bracket.operands > ARITY[code])
        ):
            _emit(reader, out, code, 0.0)
        elif meanings[opening.entry].macro:
            opening.operands = bracket.operands
            _emit(reader, out, CALL, float(bracket.token))
        else:
            return OPERAND_COUNT
    return NO_MISTAKE


@inner_on_views
def _read(
    tokens: Records,
    meanings: Records,
    numbers: Floats,
    negative_literals: bool,
    reader: Record,
    stack: Records,
    out: Tape,
) -> tuple[int, int]:
    """Write one text's tokens as postfix, and return the kind of its mistake and the token at fault."""
    reader.top, wants_operand = -1, True
    _push(reader, stack, 0, GROUP, 0)
    for index in range(len(tokens)):
        token, role = tokens[index], _role(tokens, meanings, index)
        meaning = meanings[0 if token.number else token.entry]
        if wants_operand:
            wants_operand = role != LEAF and not token.number
            if token.number:
                if not np.isfinite(numbers[token.entry]):
                    return INFINITE_NUMBER, index
                _emit(reader, out, DECIMAL if token.decimal else CONST, numbers[token.entry])
            elif role == LEAF:
                _emit(reader, out, meaning.code, meaning.payload)
            elif role == OPENING:
                _open(reader, stack, meaning.code, index)
            elif role in (MINUS, TILDE):
                binds = role == MINUS and tokens[min(index + 1, len(tokens) - 1)].number
                binds &= negative_literals or _is_a_coefficient(tokens, meanings, index + 1)
                precedence = meaning.in_exponent if stack[reader.top].precedence >= POWER else meaning.prefix
                _push(reader, stack, ATOM if binds else precedence, NEG if role == MINUS else _NOT, index)
            elif role != PLUS:
                return NOT_AN_OPERAND, index
            continue

        is_infix = not token.number and meaning.precedence > 0
        if not is_infix and role not in (CLOSING, COMMA):
            return NOT_AN_OPERATOR, index
        while stack[reader.top].precedence >= (meaning.completes if is_infix else LOOSE_OR):
            if is_infix and stack[reader.top].precedence == meaning.precedence:
                signed = _role(tokens, meanings, index + 1) in (MINUS, PLUS, TILDE)
                if meaning.chain == _NEVER_CHAINS or (meaning.chain == _CHAINS_UNSIGNED and signed):
                    return CHAINED_COMPARISON if meaning.precedence == COMPARISON else CHAINED_POWER, index
            _emit(reader, out, stack[reader.top].code, 0.0)
            reader.top -= 1
        bracket, wants_operand = stack[reader.top], role != CLOSING
        if is_infix:
            may_be_xor = meaning.may_be_xor and _ends_in_condition(reader, out)
            _push(reader, stack, meaning.precedence, _POWER_OR_XOR if may_be_xor else meaning.infix, index)
        elif reader.top == 0 or (role == COMMA and bracket.code == GROUP):
            return STRAY_COMMA if role == COMMA else STRAY_CLOSING, index
        elif role == COMMA:
            if bracket.code >= 0 and meanings[tokens[bracket.token].entry].variadic and bracket.operands > 1:
                _emit(reader, out, bracket.code, 0.0)
            bracket.operands += 1
        else:
            kind = _close(reader, bracket, tokens, meanings, index, out)
            if kind:
                return kind, bracket.token
            reader.top -= 1

    if wants_operand:
        return EARLY_END, len(tokens)
    for level in range(reader.top, 0, -1):
        if not stack[level].precedence:
            return NEVER_CLOSED, stack[level].token
        _emit(reader, out, stack[level].code, 0.0)
    return NO_MISTAKE, 0


@kernel(
    records(TOKEN),
    INTS,
    records(MEANING),
    FLOATS,
    FLAG,
    records(READER),
    MATRIX,
    INTS,
    records(MISTAKE),
    short_loops=True,
)
def read_tokens(
    tokens: Records,
    offsets: Ints,
    meanings: Records,
    numbers: Floats,
    negative_literals: bool,
    readers: Records,
    out: Tape,
    ends: Ints,
    mistakes: Records,
) -> None:
    """Write the texts' postfix end to end, with none for a text that has a mistake.

    `readers` holds one READER of zeros, for scratch.
    """
    reader, stack = readers[0], np.empty(offsets[-1] + 1, _WAITING)
    for item in range(len(mistakes)):
        mistake, text_tokens = mistakes[item], tokens[offsets[item] : offsets[item + 1]]
        mistake.kind, mistake.token = _read(
            text_tokens, meanings, numbers, negative_literals, reader, stack, out
        )
        if mistake.kind:
            mistake.code, mistake.count = stack[reader.top].code, stack[reader.top].operands
            reader.nodes = ends[item]
        ends[item + 1] = reader.nodes
