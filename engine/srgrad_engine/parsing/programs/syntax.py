"""From a program's text to Python's syntax tree, and from a node back to its place in the text."""

import ast
import re
import threading
import warnings
from functools import cached_property

from srgrad_engine.errors import InvalidExpression, Refusal, TooLarge, quoted
from srgrad_engine.parsing.rewriting import BACKTICKED, Source
from srgrad_engine.parsing.vocabulary import ExpressionLimits

# Python's parser holds the GIL, and takes some hundred bytes for each character.
_CHARACTERS_A_NODE = 15
_STRINGS = [rf"{mark * 3}(?:[^\\]|\\[\s\S])*?(?:{mark * 3}|\\?\Z)" for mark in "\"'"]
_STRINGS += [rf"{mark}(?:[^{mark}\\\n]|\\[\s\S])*+{mark}?" for mark in "\"'"]
_PIECES = re.compile(rf"(?P<inert>#.*|{'|'.join(_STRINGS)})|(?P<name>{BACKTICKED}|\w++)|\^|[^\0-\x7f]")
_UNSAFE_IN_A_STRING = re.compile(r"\\.|[^\x01-\x7f]")
_FIRST_INDENTED = re.compile(r"\A(?=(?:[ \t]*+(?:#.*+)?\n)*+[ \t])")
_STAND_IN = "_srgrad_"
# Before Python 3.11.8, two threads in `ast.parse` can corrupt its count of the depth.
_parsing = threading.Lock()
# Python's remarks on a user's text, such as `1if`, do not belong in the server's log.
_FILE_NAME = "<srgrad program>"
warnings.filterwarnings("ignore", module=_FILE_NAME)


class NotPython(InvalidExpression):
    """Python's own parser refuses the text."""


class TooLongForPython(TooLarge):
    """The text is longer, or nested more deeply, than a program may be."""


class Syntax:
    """A parsed program. Python sees only ASCII: other names, and those in backticks, have stand-ins."""

    def __init__(self, source: Source, limits: ExpressionLimits) -> None:
        longest = _CHARACTERS_A_NODE * limits.nodes
        if len(source.text) > longest:
            raise TooLongForPython(
                f"a program may have {longest:,} characters; this has {len(source.text):,}"
            )
        self._stand_ins: dict[str, str] = {}
        plain = source.replaced(_PIECES, self._in_ascii)
        self._spellings = {stand_in: name for name, stand_in in self._stand_ins.items()}
        # A function's body may be sent as it was indented.
        self._source = plain.replaced(_FIRST_INDENTED, lambda _: "if 1:\n")
        self._line_starts = [0, *(end.end() for end in re.finditer("\n", self._source.text))]
        body = self._parsed()
        wrapper = body[0] if self._source is not plain else None
        self.body: list[ast.stmt] = [*wrapper.body, *body[1:]] if isinstance(wrapper, ast.If) else body

    @cached_property
    def has_a_try(self) -> bool:
        return any(isinstance(node, ast.Try) for statement in self.body for node in ast.walk(statement))

    def _in_ascii(self, piece: re.Match[str]) -> str:
        text = piece[0]
        if piece["inert"]:
            return _UNSAFE_IN_A_STRING.sub(lambda unsafe: "_" * len(unsafe[0]), text)
        if not piece["name"]:
            return "**" if text == "^" else " " if text.isspace() else "?"
        if text.isascii() and not text.startswith(("`", _STAND_IN)):
            return text
        return self._stand_ins.setdefault(text, f"{_STAND_IN}{len(self._stand_ins)}_")

    def _parsed(self) -> list[ast.stmt]:
        try:
            with _parsing:
                return ast.parse(self._source.text.replace("\0", "?"), _FILE_NAME).body
        except SyntaxError as error:
            position = self._position(error.lineno or 1, (error.offset or 1) - 1)
            raise NotPython(f"{self._line_at(position)}: {error.msg}", position) from None
        except (RecursionError, MemoryError):
            raise TooLongForPython("the program is nested too deeply; name some of its parts") from None

    def spelling(self, identifier: str) -> str:
        """The name as it was written."""
        return self._spellings.get(identifier, identifier)

    def _position(self, line: int, column: int) -> int:
        start = self._line_starts[min(line, len(self._line_starts)) - 1]
        return self._source.origin(min(start + max(column, 0), len(self._source.text)))

    def between(self, left: ast.expr, right: ast.expr) -> str:
        """The user's text between two nodes."""
        start = self._position(left.end_lineno or 1, left.end_col_offset or 0)
        return self._source.original[start : self._position(right.lineno, right.col_offset)]

    def _line_at(self, position: int) -> str:
        original = self._source.original
        above = re.split(r"\r\n?|\n", original[:position])
        rest = re.split(r"[\r\n]", original[position : position + 200])[0]
        return f"line {len(above)}, {quoted((above[-1] + rest).strip())}"

    def at(self, node: ast.expr | ast.stmt | ast.arg, refusal: Refusal) -> Refusal:
        """Make a copy of a refusal that names the node's line."""
        position = self._position(node.lineno, node.col_offset)
        detail = f"{self._line_at(position)}: {refusal}"
        return TooLarge(detail) if isinstance(refusal, TooLarge) else InvalidExpression(detail, position)
