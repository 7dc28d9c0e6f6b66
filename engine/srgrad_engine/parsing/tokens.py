"""Cutting many texts into tokens in one native call.

Names and signs are interned, so that Python gives each distinct spelling its meaning once for the batch.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from srgrad_engine.arrays import Floats, Ints, Records, offsets_of
from srgrad_engine.native.jit import BYTES, INT, INTS, inner_on_views, kernel, records, structure

# `start` and `stop` are offsets in the joined texts. `entry` is the place of a number among the `numbers`,
# and that of anything else among the `spellings`. The grammar counts the `operands` of a macro's call.
TOKEN = structure(
    start=np.int32, stop=np.int32, entry=np.int32, operands=np.int32, number=np.bool_, decimal=np.bool_
)
# A name takes the bracket of a call or a whole index with it.
IDENTIFIER = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")

# The class of each character, filled in as characters are met. Those of other scripts' digits go on a name,
# but start neither a name nor a number.
_OTHER, _SPACE, _FOREIGN_DIGIT, _DIGIT, _LETTER = range(5)
_CLASSES = np.zeros(0x110000, np.uint8)
_PATTERNS = {_SPACE: r"\s", _DIGIT: "[0-9]", _FOREIGN_DIGIT: r"\d", _LETTER: r"\w"}
_CLASSIFIER = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS.values()))
_DOT, _STAR, _EQUALS, _OPEN, _INDEX, _END_INDEX, _BACKTICK, _PLUS, _MINUS, _BLANK = map(ord, ".*=([]`+- ")
_COMPARISONS = tuple(map(ord, "<>=!"))
_EXPONENTS = tuple(map(ord, "eEf"))
_E = ord("e")
_F = ord("f")
_CHARACTERS = types.uint32[::1].copy(readonly=True)


def _classify(characters: set[str]) -> None:
    for character in characters:
        if match := _CLASSIFIER.match(character):
            _CLASSES[ord(character)] = list(_PATTERNS)[(match.lastindex or 0) - 1]


_classify(set(map(chr, range(128))))


@inner_on_views
def _skip(text: NDArray[np.uint32], classes: NDArray[np.uint8], at: int, least: int, most: int) -> int:
    while least <= classes[text[at]] <= most:
        at += 1
    return at


@inner_on_views
def _name_end(text: NDArray[np.uint32], classes: NDArray[np.uint8], at: int, end: int) -> int:
    at = _skip(text, classes, at, _FOREIGN_DIGIT, _LETTER)
    while text[at] == _DOT and classes[text[at + 1]] == _LETTER:
        at = _skip(text, classes, at + 1, _FOREIGN_DIGIT, _LETTER)
    after = _skip(text, classes, at, _SPACE, _SPACE)
    if text[after] != _INDEX:
        return after + 1 if text[after] == _OPEN else at
    after += 1
    while after < end and text[after] != _INDEX and text[after] != _END_INDEX:
        after += 1
    return after + 1 if text[after] == _END_INDEX else at


@inner_on_views
def _number_end(text: NDArray[np.uint32], classes: NDArray[np.uint8], at: int) -> int:
    """Find where the number that starts at `at` ends. Julia writes a float32 as 1.5f0."""
    at = _skip(text, classes, at, _DIGIT, _DIGIT)
    if text[at] == _DOT:
        at = _skip(text, classes, at + 1, _DIGIT, _DIGIT)
    if text[at] not in _EXPONENTS:
        return at
    digits = at + 1 + (text[at + 1] == _PLUS or text[at + 1] == _MINUS)
    return _skip(text, classes, digits, _DIGIT, _DIGIT) if classes[text[digits]] == _DIGIT else at


@inner_on_views
def _sign_end(text: NDArray[np.uint32], at: int, end: int) -> int:
    """Find where a sign ends, or a name in closed backticks, within which a doubled one stands for itself."""
    if text[at] == _BACKTICK:
        after = at + 1
        while after < end and (text[after] != _BACKTICK or text[after + 1] == _BACKTICK):
            after += 2 if text[after] == _BACKTICK else 1
        return after + 1 if after < end else at + 1
    double = text[at + 1] == (_STAR if text[at] == _STAR else _EQUALS)
    return at + 1 + int(double and (text[at] == _STAR or text[at] in _COMPARISONS))


@inner_on_views
def _first_alike(text: NDArray[np.uint32], tokens: Records, token: int, table: Ints, salt: int) -> int:
    """The first token spelt as this one is. `table` is a hash table of token numbers, each plus 1."""
    start = tokens[token].start
    length = tokens[token].stop - tokens[token].start
    digest = salt
    for at in range(start, start + length):
        digest = (digest ^ (digest >> 29) ^ text[at]) * 0x2545F4914F6CDD1D
    slot = digest >> 32 & len(table) - 1
    while table[slot]:
        other = tokens[table[slot] - 1]
        same = other.stop - other.start == length
        for at in range(length if same else 0):
            same &= text[other.start + at] == text[start + at]
        if same:
            return int(table[slot] - 1)
        slot = slot + 1 & len(table) - 1
    table[slot] = token + 1
    return token


@kernel(_CHARACTERS, INTS, BYTES, INT, INTS, records(TOKEN), INTS, BYTES, short_loops=True)
def _scan(
    text: NDArray[np.uint32],
    starts: Ints,
    classes: NDArray[np.uint8],
    salt: int,
    table: Ints,
    tokens: Records,
    offsets: Ints,
    digits: NDArray[np.uint8],
) -> tuple[Ints, int]:
    """Fill `tokens` and their `offsets`, and write the numbers to `digits` with blanks between.

    Each text is followed by a NUL, which ends any token. Gives where each distinct spelling starts and stops,
    and the length of the digits.
    """
    spellings = np.empty((len(text), 2), np.int64)
    count = 0
    distinct = 0
    numbers = 0
    written = 0
    for item in range(len(starts) - 1):
        at = _skip(text, classes, starts[item], _SPACE, _SPACE)
        end = starts[item + 1] - 1
        while at < end:
            token, kind = tokens[count], classes[text[at]]
            token.start, token.decimal = at, False
            token.number = kind == _DIGIT or (text[at] == _DOT and classes[text[at + 1]] == _DIGIT)
            if token.number:
                token.stop, token.entry = _number_end(text, classes, at), numbers
                for place in range(at, token.stop):
                    token.decimal |= classes[text[place]] != _DIGIT
                    digits[written + place - at] = _E if text[place] == _F else text[place]
                numbers, written = numbers + 1, written + token.stop - at + 1
                digits[written - 1] = _BLANK
            else:
                token.stop = (
                    _name_end(text, classes, at, end) if kind == _LETTER else _sign_end(text, at, end)
                )
                token.entry = distinct
                token.entry = tokens[_first_alike(text, tokens, count, table, salt)].entry
                if token.entry == distinct:
                    spellings[distinct, 0], spellings[distinct, 1] = at, token.stop
                    distinct += 1
            at, count = _skip(text, classes, token.stop, _SPACE, _SPACE), count + 1
        offsets[item + 1] = count
    return spellings[:distinct], written


class Tokens(NamedTuple):
    """The tokens of some texts. Text i starts at `starts[i]` of `joined`, and at `offsets[i]` of `tokens`."""

    joined: str
    starts: Ints
    tokens: Records
    offsets: Ints
    spellings: list[str]
    numbers: Floats

    def spelling(self, item: int, token: int) -> str:
        """The text of one token of one item, or "" for a token past the text's end."""
        at = self.offsets[item] + token
        return self.joined[slice(*self.tokens[at].item()[:2])] if at < self.offsets[item + 1] else ""

    def position(self, item: int, token: int) -> int:
        """A token's offset in its text, in characters. A token past the text's end stands at that end."""
        at = self.offsets[item] + token
        start = self.tokens[at]["start"] if at < self.offsets[item + 1] else self.starts[item + 1] - 1
        return int(start - self.starts[item])


def tokenize(texts: Sequence[str]) -> Tokens:
    joined = "\0".join([*texts, ""])
    if not joined.isascii():
        _classify(set(joined))
    text = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    starts = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    offsets = np.zeros(len(texts) + 1, np.int64)
    tokens, digits = np.empty(len(text), TOKEN), np.empty(2 * len(text), np.uint8)
    table = np.zeros(1 << len(text).bit_length(), np.int64)
    # The salt differs in each process, so that no text can be made to crowd the table.
    spans, length = _scan(text, starts, _CLASSES, hash("salt"), table, tokens, offsets, digits)
    numbers = np.array(list(map(float, digits[:length].tobytes().split())), np.float64)
    return Tokens(
        joined, starts, tokens, offsets, [joined[start:stop] for start, stop in spans.tolist()], numbers
    )
