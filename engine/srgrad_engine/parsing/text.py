"""Infix text, a batch at a time. Nothing is executed.

Native code finds the tokens and follows the grammar. Here each spelling gets its meaning, and each mistake
its message.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.arrays import Ints, Records, Tape
from srgrad_engine.errors import InvalidExpression, Refusal, TooLarge, quoted
from srgrad_engine.operators.terms import CONST
from srgrad_engine.parsing import grammar
from srgrad_engine.parsing.dialects import NO_INFIX, module_of, without_module
from srgrad_engine.parsing.inlining import Calls
from srgrad_engine.parsing.postfix import APPLY, CALL, INFINITE, NO_THIRD_OPERAND, check_operands
from srgrad_engine.parsing.tokens import IDENTIFIER, Tokens, tokenize
from srgrad_engine.parsing.vocabulary import LIKE_PARAMETERS, Vocabulary, remember

# Redundant brackets may triple the tokens of a tree, but no printer writes more than this.
_TOKENS_A_NODE = 8
_PREFIXES = {"-": grammar.MINUS, "+": grammar.PLUS, "~": grammar.TILDE, "!": grammar.TILDE}
_SEPARATORS = {")": grammar.CLOSING, ",": grammar.COMMA}
# Stands in where the texts hold only numbers, since the grammar reads a meaning for every token.
_NO_MEANING = (grammar.NO_OPERAND, 0, 0.0, False, False, False, 0, 0, *NO_INFIX)
_REDUCTIONS = "numpy.max", "numpy.min"
_HINTS = {
    "=": "; the left-hand side may be only the target's name",
    "`": "; a backtick is not closed",
    "[": "; group with ( and )",
    "if": "; write where(condition, a, b)",
    "and": "; write (a) & (b)",
    "or": "; write (a) | (b)",
}
_MESSAGES = {
    grammar.INFINITE_NUMBER: INFINITE,
    grammar.CHAINED_COMPARISON: "comparisons do not chain; write (a < b) & (b < c)",
    grammar.CHAINED_POWER: "the tool's own order of these powers is not certain; add brackets",
    grammar.OPERAND_COUNT: NO_THIRD_OPERAND,
    grammar.STRAY_COMMA: "',' outside a function call; write decimals with a point",
    grammar.STRAY_CLOSING: "')' without its '('",
    grammar.BAD_PAIR: "Piecewise takes (value, condition) pairs",
    grammar.BAD_PIECEWISE: "Piecewise takes (value, condition) pairs, the last with True",
    grammar.EARLY_END: "the text ends where an operand is expected",
    grammar.NEVER_CLOSED: "this bracket is never closed",
}


class ReadTexts(NamedTuple):
    """The postfix of some texts, end to end. A text with a mistake has none."""

    tape: Tape
    offsets: Ints
    tokens: Tokens
    meanings: Records
    mistakes: Records

    def names(self, item: int | None = None) -> list[str]:
        """The spellings of the leaves, in one text or in all."""
        entries = np.arange(len(self.tokens.spellings))
        if item is not None:
            text_tokens = self.tokens.tokens[self.tokens.offsets[item] : self.tokens.offsets[item + 1]]
            entries = np.unique(text_tokens["entry"][~text_tokens["number"]])
        return [self.tokens.spellings[at] for at in entries[self.meanings["role"][entries] == grammar.LEAF]]

    def doubly_named(self, vocabulary: Vocabulary) -> Iterator[int]:
        """Yield the texts that use one feature or parameter under two names."""
        if vocabulary.declared and vocabulary.two_names(self.names()):
            yield from (item for item in range(len(self.mistakes)) if vocabulary.two_names(self.names(item)))

    def apply(self, vocabulary: Vocabulary, calls: Calls) -> None:
        """Turn each CALL of one of the `functions` into an APPLY. One that is refused is left to say why."""
        places = np.flatnonzero(self.tape[:, 0] == CALL)
        firsts = self.tokens.offsets[self.offsets.searchsorted(places, "right") - 1]
        opening = self.tokens.tokens[firsts + self.tape[places, 1].astype(np.int64)]
        kinds, which = np.unique(
            opening["entry"].astype(np.int64) << 32 | opening["operands"], return_inverse=True
        )
        numbers = np.full(len(kinds), -1)
        for at, kind in enumerate(kinds.tolist()):
            if vocabulary.defines(name := called_name(self.tokens.spellings[kind >> 32])):
                with suppress(InvalidExpression, TooLarge):
                    numbers[at] = calls.number(name, kind & 0xFFFFFFFF)
        known = numbers[which] >= 0
        self.tape[places[known], 0], self.tape[places[known], 1] = APPLY, numbers[which[known]]

    def refusal(self, item: int, vocabulary: Vocabulary, origin: Callable[[int], int]) -> Refusal:
        """Make the refusal for a text's mistake. `origin` maps a position to the one that the user knows."""
        kind, token, code, count = self.mistakes[item].item()
        spelling = self.tokens.spelling(item, token)
        try:
            vocabulary.check_size(np.diff(self.tokens.offsets)[item] // _TOKENS_A_NODE)
            if kind == grammar.NOT_AN_OPERAND:
                _as_operand(spelling, vocabulary)
            elif kind == grammar.OPERAND_COUNT:
                check_operands(code, count)
            elif kind == grammar.NOT_AN_OPERATOR:
                product = "; to multiply, write *" if spelling[0].isalnum() or spelling == "(" else ""
                hint = _HINTS.get(spelling.rstrip("( "), product)
                raise InvalidExpression(f"expected an operator before {quoted(spelling)}{hint}")
            raise InvalidExpression(_MESSAGES[kind])
        except InvalidExpression as error:
            return error.at(origin(self.tokens.position(item, token)))
        except Refusal as error:
            return error.with_traceback(None)


def read_texts(texts: Sequence[str], vocabulary: Vocabulary) -> ReadTexts:
    """Tokenize texts and write them as postfix. A text that is too long is read as an empty one."""
    longest = vocabulary.limits.characters
    found = tokenize([text if len(text) <= longest else "" for text in texts])
    meanings = np.array(
        [_meaning(spelling, vocabulary) for spelling in found.spellings] or [_NO_MEANING], grammar.MEANING
    )
    out, ends = np.empty((found.offsets[-1], 2)), np.zeros(len(texts) + 1, np.int64)
    readers = np.zeros(1, grammar.READER)
    mistakes = np.empty(len(texts), grammar.MISTAKE)
    negative = vocabulary.dialect.negative_literals
    grammar.read_tokens(
        found.tokens, found.offsets, meanings, found.numbers, negative, readers, out, ends, mistakes
    )
    return ReadTexts(out[: ends[-1]], ends, found, meanings, mistakes)


def called_name(spelling: str) -> str:
    return spelling[:-1].rstrip()


def _as_operand(spelling: str, vocabulary: Vocabulary, hints: bool = True) -> tuple[int, int, float]:
    """Find the role, code and payload of a spelling where an operand is due, or refuse it."""
    dialect = vocabulary.dialect
    if spelling in dialect.prefixes:
        return _PREFIXES[spelling], 0, 0.0
    if spelling == "(":
        return grammar.OPENING, grammar.GROUP, 0.0
    if spelling[-1] == "(":
        name = called_name(spelling)
        if without_module(name) == "Piecewise":
            return grammar.OPENING, grammar.PIECEWISE, 0.0
        # np.max and np.min are reductions, whatever the number of their arguments.
        only_macro = dialect.macro(name) and (
            dialect.function(name) is None or f"{module_of(name)}.{without_module(name)}" in _REDUCTIONS
        )
        only_macro = only_macro and not (name.lower() in LIKE_PARAMETERS and vocabulary.declares(name))
        return (
            grammar.OPENING,
            CALL if only_macro or vocabulary.defines(name) else vocabulary.function(name, hints),
            0.0,
        )
    if IDENTIFIER.match(spelling) or (spelling[0] == "`" and len(spelling) > 1):
        return grammar.LEAF, *vocabulary.resolve(spelling, hints)
    raise InvalidExpression(f"expected an operand, found {quoted(spelling)}{_HINTS.get(spelling, '')}")


def _meaning(spelling: str, vocabulary: Vocabulary) -> tuple[Any, ...]:
    """Find and cache a spelling's `grammar.MEANING`. A fault in it is raised only if a text trips over it."""
    if meaning := vocabulary.meanings.get(spelling):
        return meaning
    dialect = vocabulary.dialect
    role, code, payload = _SEPARATORS.get(spelling, grammar.NO_OPERAND), 0, 0.0
    with suppress(Refusal):
        role, code, payload = _as_operand(spelling, vocabulary, hints=False)
    is_true = spelling == "True" and role == grammar.LEAF and code == CONST
    called = called_name(spelling) if role == grammar.OPENING else ""
    macro = code == CALL or bool(dialect.macro(called))
    as_a_sign = *dialect.prefixes.get(spelling, (0, 0)), *dialect.infix.get(spelling, NO_INFIX)
    meaning = role, code, payload, is_true, macro, dialect.is_variadic(called), *as_a_sign
    remember(vocabulary.meanings, spelling, meaning)
    return meaning
