"""Rewriting rarer syntax to a plain form, while a fault is still shown at its place in the user's text."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.parsing.r_functions import names_in_calls
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_engine.parsing.vocabulary import LIKE_PARAMETERS, Vocabulary, lacks_target, without_backticks

BACKTICKED = r"`(?:[^`]|``)*+`?"
# fmt: off
_SIGNS = {
    **dict.fromkeys("−–—‐‑", "-"), **dict.fromkeys("×·⋅∗∙", "*"), **dict.fromkeys("÷⁄∕", "/"),
    "≤": "<=", "≥": ">=", "≠": "!=", **dict.fromkeys("\u200b\u2060\ufeff", ""),
}
# fmt: on
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-")
_EXPONENT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_FENCE = re.compile(r"^[ \t]*+```\w*+[ \t]*+$", re.MULTILINE)
NAME = f"(?:`(?:[^`]|``)*+`|(?>{IDENTIFIER.pattern}))"
_TOKEN = re.compile(rf"(?P<operand>{BACKTICKED}|[\w.]++)|\S")
_LEFT_SIDE = re.compile(
    rf"\s*+(?P<name>{NAME})\s*+(?:\((?P<arguments>[\w\s,;.]*+)\)\s*+)?(?P<sign>=(?!=)|~(?!=)|<-)"
)


class _Edit(NamedTuple):
    """A replacement: where it lies in the new text, and where what it replaces lay in the old."""

    start: int
    end: int
    old_start: int
    old_end: int


@dataclass(frozen=True)
class Source:
    """A text, and the `edits` that made it from the one `before`."""

    text: str
    before: "Source | None" = None
    edits: tuple[_Edit, ...] = ()

    @property
    def original(self) -> str:
        return self.before.original if self.before else self.text

    def origin(self, position: int) -> int:
        """Map a position in this text back to the user's original."""
        if not self.before:
            return position
        if earlier := bisect_right(self.edits, position, key=lambda edit: edit.start):
            edit = self.edits[earlier - 1]
            position = edit.old_start if position < edit.end else edit.old_end + position - edit.end
        return self.before.origin(position)

    def part(self, begin: int, end: int) -> "Source":
        return Source(self.text[begin:end], self, (_Edit(0, 0, 0, begin),))

    def edited(self, changes: Mapping[int, tuple[int, str]]) -> "Source":
        """Put new texts in the place of some spans, each of which is given by its start and its end."""
        edits, pieces, length, done = [], list[str](), 0, 0
        for start, (end, new) in sorted(changes.items()):
            pieces += self.text[done:start], new
            edits.append(_Edit(length + start - done, length := length + start - done + len(new), start, end))
            done = end
        return Source("".join(pieces) + self.text[done:], self, tuple(edits)) if edits else self

    def replaced(self, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> "Source":
        found = ((match, replacement(match)) for match in pattern.finditer(self.text))
        return self.edited({match.start(): (match.end(), new) for match, new in found if new != match[0]})

    def rewritten(self, pattern: str, replacement: str | Callable[[str], str]) -> "Source":
        """Replace a pattern, except within backticks. A template refers to the pattern's groups by name."""

        def outside_backticks(match: re.Match[str]) -> str:
            if match["kept"]:
                return match[0]
            return match.expand(replacement) if isinstance(replacement, str) else replacement(match[0])

        return self.replaced(re.compile(f"(?P<kept>{BACKTICKED})|{pattern}"), outside_backticks)


def as_typed(text: str, vocabulary: Vocabulary) -> Source:
    """Undo what a word processor or a chat window adds to a text: typographic signs, and code fences."""
    source = Source(text).replaced(re.compile(r"\r\n?"), lambda _: "\n").replaced(_FENCE, lambda _: "")
    if text.isascii():
        return source

    def lowered(word: str) -> str:
        known = vocabulary.knows(word)
        return word if known else _EXPONENT.sub(lambda raised: f"^({raised[0].translate(_RAISED)})", word)

    # Julia's own ÷ drops the remainder.
    signs = "".join(sign for sign in _SIGNS if sign != "÷" or vocabulary.dialect.by_hand)
    source = source.rewritten(f"[{signs}]", _SIGNS.__getitem__).rewritten(r"[\w⁺⁻]++", lowered)
    return source.rewritten(r"√\s*+(?:(?=\()|[\w.]++(?![(\[]))", _root)


def _root(written: str) -> str:
    operand = written[1:].strip()
    return f"sqrt({operand})" if operand else "sqrt"


def in_plain_syntax(source: Source, vocabulary: Vocabulary) -> Source:
    for pattern, replacement in (*vocabulary.dialect.rewrites, (r";\s*+\Z", "")):
        source = source.rewritten(pattern, replacement)
    if vocabulary.dialect.named_arguments and "=" in source.text:
        source = source.edited(names_in_calls(source.text))
    return source.edited(_bars_as_abs(source.text)) if "|" in source.text else source


def _bars_as_abs(text: str) -> dict[int, tuple[int, str]]:
    """The edits that write |x| as abs(x). A bar opens where an operand is due, else closes or is `or`."""
    edits, opened, due = {}, [False], True
    for mark in _TOKEN.finditer(text):
        if mark[0] == "|" and (due or opened[-1]):
            edits[mark.start()] = mark.end(), " abs(" if due else ")"
            opened.append(True) if due else opened.pop()
            continue
        if mark[0] == "(":
            opened.append(False)
        elif mark[0] == ")" and opened[1:]:
            opened.pop()
        due = not (mark["operand"] or mark[0] in ")]")
    return edits


def is_assignment(source: Source) -> bool:
    """Whether the text begins with `name =`, as a program may."""
    left = _LEFT_SIDE.match(source.text)
    return bool(left and left["sign"] == "=" and left["arguments"] is None)


def right_side(source: Source, vocabulary: Vocabulary) -> Source:
    """Strip a left-hand side such as `y =`, `f(x) =` or `y ~` from a text."""
    left = _LEFT_SIDE.match(source.text)
    if not left or (left["sign"] == "<-" and left["name"] in vocabulary.schema.features):
        return source
    name, dialect = left["name"], vocabulary.dialect
    try:
        if left["arguments"] is not None and not vocabulary.knows(name):
            of_the_target = vocabulary.schema.target in re.split(r"[\s,;]+", left["arguments"])
            is_a_function = (
                dialect.function(name) or dialect.macro(name)
            ) and name.lower() not in LIKE_PARAMETERS
            if of_the_target or is_a_function:
                raise InvalidExpression(
                    "the left-hand side is a function of the target; solve for the target, or register"
                    " a column with that function's values"
                )
        require_result_name(name, vocabulary)
    except InvalidExpression as error:
        raise error.at(source.origin(left.start("name"))) from None
    return source.part(left.end(), len(source.text))


def require_result_name(spelling: str, vocabulary: Vocabulary) -> None:
    """Refuse a name for the model's result that already stands for something other than the target."""
    name, schema = without_backticks(spelling), vocabulary.schema
    target = schema.target
    if name != target and name in schema.sigmas:
        raise lacks_target(
            next(other for other in schema.sigmas if other != name) if schema.outputs > 1 else target
        )
    if name != target and vocabulary.knows(name):
        way_out = "; to predict that column, register it as the `target`" * (
            name in vocabulary.schema.columns
        )
        raise InvalidExpression(
            f"the left-hand side is {quoted(name)}, but the target is {quoted(target)}{way_out}"
        )
