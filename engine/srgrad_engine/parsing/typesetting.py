"""Laying tapes out as text, in native code. The text reads back as the same tape."""

import keyword
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from srgrad_engine.arrays import Bytes, Ints, Record, Records, Tape, offsets_of
from srgrad_engine.compiler.graph import ADD, NEG, POW, SUB
from srgrad_engine.native.jit import BYTES, FLAG, INTS, MATRIX, inlined, inner_on_views, kernel, structure
from srgrad_engine.native.views import copy_into
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, CONDITIONS, REFERENCE
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.parsing.dialects import ATOM, COMPARISON, INFIX, POWER, PRODUCT, SIGN

# Only these: dialects differ on %, and readers on how & and | bind.
_SIGNS = {
    CODES[name]: (precedence, sign if precedence >= PRODUCT else f" {sign} ")
    for sign, (precedence, name) in INFIX.items()
    if sign not in ("%", "&", "|", "**")
}
_NAMES = [BY_CODE[code].name if code in BY_CODE else "" for code in range(len(ARITIES))]
_PRECEDENCE = np.array([_SIGNS.get(code, (0,))[0] for code in range(len(_NAMES))])
_IS_A_CONDITION = np.isin(_NAMES, list(CONDITIONS))
# Text is made of numbered words: each operator's call, its call in a program and its sign, and then these.
_CALLS, _CALLS_IN_A_PROGRAM, _BETWEEN = (kind * len(_NAMES) for kind in range(3))
_OPEN, _CLOSE, _COMMA, _MINUS, _EQUALS, _END, _DIGITS = range(3 * len(_NAMES), 3 * len(_NAMES) + 7)
_WORDS = [
    *(f"{name}(" for name in _NAMES),
    *("logical_" * keyword.iskeyword(name) + f"{name}(" for name in _NAMES),
    *(_SIGNS.get(code, (0, ""))[1] for code in range(len(_NAMES))),
    *("(", ")", ", ", "-", " = ", "; ", *"0123456789"),
]
_LETTERS = np.frombuffer("".join(_WORDS).encode(), np.uint8)
_STARTS = offsets_of(np.array(list(map(len, _WORDS))))
# The caller's own words follow. Its first is what the names of shared values begin with.
_PREFIX, NO_WORD = len(_WORDS), -1
# Python's parser limits how deeply a program nests, so a part that is deeper than this gets a name.
_DEEPEST_IN_A_PROGRAM = 40
# The most words that a node adds to a text, with the digits of its name where it is defined and used.
_WORDS_A_NODE = 32

# The text of a subtree, without the minus that goes before it if it is `negative`. That is a `word`, or a
# `name` by its number, or else its operands around a `sign`, or as the arguments of a call. Each operand is
# `bracketed` or not, and `signed` if its own minus is written.
_PIECE = structure(
    precedence=np.int64,
    depth=np.int64,
    word=np.int64,
    name=np.int64,
    sign=np.int64,
    call=np.int64,
    count=np.int64,
    operands=(np.int64, 3),
    bracketed=(np.uint8, 3),
    signed=(np.uint8, 3),
    negative=np.bool_,
    condition=np.bool_,
    shared=np.bool_,
)


@inlined
def _precedence(piece: Record) -> int:
    return ATOM if piece.name >= 0 else int(piece.precedence)


@inlined
def _negative(piece: Record) -> bool:
    return bool(piece.negative and piece.name < 0)


@inner_on_views
def _join(pieces: Records, own: Record, code: int, merging: bool, in_a_program: bool) -> None:
    """Decide how an operator is written. `merging` two signs keeps the value's bits, not the tape."""
    left, right = pieces[own.operands[0]], pieces[own.operands[own.count - 1]]
    reads_as_xor = code == POW and left.condition and right.condition
    if _PRECEDENCE[code] and not reads_as_xor:
        own.precedence, own.sign = _PRECEDENCE[code], _BETWEEN + code
        # Powers of powers and of signs are bracketed, because tools disagree on how they group.
        least, least_right = own.precedence + (own.precedence in (POWER, COMPARISON)), own.precedence + 1
        if _negative(right) and merging and code in (ADD, SUB):
            own.sign, own.signed[1] = _BETWEEN + ADD + SUB - code, False
        elif _negative(right) and code == SUB:
            least_right = ATOM
        own.bracketed[0], own.bracketed[1] = _precedence(left) < least, _precedence(right) < least_right
        own.negative = own.precedence == PRODUCT and _negative(left) and not own.bracketed[0]
        own.signed[0] = not own.negative
    elif code == NEG and merging and _precedence(left) == SIGN:
        own.signed[0] = False
    elif code == NEG:
        own.precedence, own.negative, own.bracketed[0] = SIGN, True, _precedence(left) < ATOM
    else:
        own.call, own.sign = code + (_CALLS_IN_A_PROGRAM if in_a_program else _CALLS), _COMMA


@inner_on_views
def _arrange(tape: Tape, words: Ints, pieces: Records, roots: Ints, merging: bool, program: bool) -> int:
    """Make a piece of each node, and count the `roots`. A node that has a word is written as that."""
    for at in range(len(tape)):
        pieces[at].shared = False
        if tape[at, 0] == REFERENCE:
            pieces[at - int(tape[at, 1])].shared = program = True
    top = names = 0
    for at in range(len(tape)):
        own, code = pieces[at], int(tape[at, 0])
        top -= ARITY[code]
        own.word, own.negative = words[at] >> 1, words[at] != NO_WORD and words[at] & 1 == 1
        own.precedence, own.depth, own.name = SIGN if own.negative else ATOM, 0, -1
        own.sign = own.call = NO_WORD
        own.count, own.condition = ARITY[code] if words[at] == NO_WORD else 0, _IS_A_CONDITION[code]
        for place in range(own.count):
            own.operands[place], own.bracketed[place], own.signed[place] = roots[top + place], False, True
            below = pieces[roots[top + place]]
            own.depth = max(own.depth, 1 + below.depth * (below.name < 0))
        if own.count:
            _join(pieces, own, code, merging, program)
            if own.shared or (program and own.depth > _DEEPEST_IN_A_PROGRAM):
                own.name, names = names, names + 1
        roots[top] = at - int(tape[at, 1]) if code == REFERENCE else at
        top += 1
    return top


@inlined
def _put(out: Ints, length: int, word: int, wanted: bool) -> int:
    out[length] = word
    return length + wanted


@inner_on_views
def _put_name(out: Ints, length: int, number: int) -> int:
    length, unit = _put(out, length, _PREFIX, True), 1
    while 10 * unit <= number:
        unit *= 10
    while unit:
        length, unit = _put(out, length, _DIGITS + number // unit % 10, True), unit // 10
    return length


@inner_on_views
def _put_piece(pieces: Records, root: int, stack: Ints, out: Ints, length: int) -> int:
    """Append the words of a piece itself, with the names of any that have one beneath it."""
    length, top = _put(out, length, _MINUS, pieces[root].negative), 0
    # Each entry is a piece, times four, and the number of its operands that are written.
    stack[0] = 4 * root
    while top >= 0:
        own, done = pieces[stack[top] // 4], stack[top] % 4
        if done:
            length = _put(out, length, _CLOSE, own.bracketed[done - 1] == 1)
        else:
            length = _put(
                out,
                length,
                own.call if own.count else _PREFIX + own.word,
                own.call != NO_WORD or not own.count,
            )
        if done == own.count:
            length, top = _put(out, length, _CLOSE, own.call != NO_WORD), top - 1
            continue
        below = pieces[own.operands[done]]
        length = _put(out, length, own.sign, done > 0)
        length = _put(out, length, _OPEN, own.bracketed[done] == 1)
        length = _put(out, length, _MINUS, own.signed[done] == 1 and _negative(below))
        stack[top] += 1
        if below.name >= 0:
            length = _put_name(out, length, below.name)
        else:
            top += 1
            stack[top] = 4 * own.operands[done]
    return length


@kernel(MATRIX, INTS, INTS, INTS, BYTES, INTS, FLAG, short_loops=True)
def _typeset(
    tapes: Tape, offsets: Ints, words: Ints, lefts: Ints, letters: Bytes, starts: Ints, merging: bool
) -> tuple[Bytes, Ints]:
    """Give the texts' bytes end to end, and their offsets. `letters` and `starts` spell the given words."""
    longest = 0
    for tree in range(len(offsets) - 1):
        longest = max(longest, offsets[tree + 1] - offsets[tree])
    pieces, stack, roots = np.empty(longest, _PIECE), np.empty(longest, np.int64), np.empty(longest, np.int64)
    out = np.empty(_WORDS_A_NODE * longest + 1, np.int64)
    text, ends, size = np.empty(8 * len(tapes), np.uint8), np.zeros(len(offsets), np.int64), 0
    for tree in range(len(offsets) - 1):
        first, stop, length = offsets[tree], offsets[tree + 1], 0
        count = _arrange(tapes[first:stop], words[first:stop], pieces, roots, merging, len(lefts) > 0)
        for at in range(stop - first):
            if pieces[at].name >= 0:
                length = _put(out, _put_name(out, length, pieces[at].name), _EQUALS, True)
                length = _put(out, _put_piece(pieces, at, stack, out, length), _END, True)
        for at in range(count):
            if len(lefts):
                length = _put(out, _put(out, length, _PREFIX + lefts[at], True), _EQUALS, True)
            if pieces[roots[at]].name >= 0:
                length = _put_name(out, length, pieces[roots[at]].name)
            else:
                length = _put_piece(pieces, roots[at], stack, out, length)
            length = _put(out, length, _END, at < count - 1)
        for word in out[:length]:
            ours = word < _PREFIX
            begin = _STARTS[word] if ours else starts[word - _PREFIX]
            end = _STARTS[word + 1] if ours else starts[word - _PREFIX + 1]
            if size + end - begin > len(text):
                text, full = np.empty(2 * (size + end - begin), np.uint8), text
                copy_into(text[:size], full)
            for at in range(begin, end):
                text[size], size = _LETTERS[at] if ours else letters[at], size + 1
        ends[tree + 1] = size
    return text[:size], ends


def typeset(
    tapes: Tape, offsets: Ints, words: Sequence[str], of_nodes: Ints, merging: bool, lefts: Sequence[int] = ()
) -> list[str]:
    """Write tapes as text. The first of the `words` begins the name of each value that is used twice.

    `of_nodes` has NO_WORD, or twice the number of a node's word and 1 more if a minus goes before that. A
    tape with several roots is a program, which assigns each to a word among the `lefts`.
    """
    encoded = [word.encode(errors="surrogatepass") for word in words]
    starts = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    letters = np.frombuffer(bytearray().join(encoded), np.uint8)
    text, ends = _typeset(tapes, offsets, of_nodes, np.array(lefts, np.int64), letters, starts, merging)
    whole = text.tobytes()
    return [whole[begin:end].decode(errors="surrogatepass") for begin, end in pairwise(ends.tolist())]
