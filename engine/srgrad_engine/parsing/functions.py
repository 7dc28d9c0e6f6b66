"""A request's `functions`: its own operators, each read once into a template with holes for its operands.

A function is read once for each way through its branches, and the ways are joined with `where`.
"""

import ast
from collections import ChainMap
from collections.abc import Sequence
from functools import partial

from srgrad_engine.arrays import Tape
from srgrad_engine.data.schema import Schema
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidExpression, Refusal, TooLarge, quoted
from srgrad_engine.operators.table import ARITIES
from srgrad_engine.operators.terms import HOLE, PARAM, Term, leaf, op
from srgrad_engine.parsing.context import ParseContext
from srgrad_engine.parsing.finishing import tree_of
from srgrad_engine.parsing.macros import NAN
from srgrad_engine.parsing.programs import library
from srgrad_engine.parsing.programs.entry import placing_faults, result_of
from srgrad_engine.parsing.programs.statements import Reader
from srgrad_engine.parsing.programs.syntax import Syntax
from srgrad_engine.parsing.programs.trace import Path, Raised, Trace
from srgrad_engine.parsing.programs.values import External, Function, Kind, Number, Scope
from srgrad_engine.parsing.rewriting import as_typed
from srgrad_engine.parsing.sharing import merged, written
from srgrad_engine.parsing.statistics import Statistics
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary

# The nodes of the templates that one text keeps. Past that it starts afresh.
MOST_KEPT_NODES = 30_000


class UserFunctions:
    """The functions that a text defines at its top level. They know no column and no parameter."""

    def __init__(self, text: str, limits: ExpressionLimits, deadline: Deadline) -> None:
        self._vocabulary = Vocabulary(Schema((), ""), limits)
        self._templates: dict[tuple[str, int], Tape | Refusal] = {}
        self._kept_nodes = 0
        try:
            self._syntax = Syntax(as_typed(text, self._vocabulary), limits)
            reader = self._reader(deadline)
            with placing_faults(reader):
                scope = _definitions(reader)
        except InvalidExpression as error:
            raise InvalidExpression(f"in `functions`, {error}") from None
        # What is only imported is for the text's own use.
        imports = (node for node in self._syntax.body if isinstance(node, ast.Import | ast.ImportFrom))
        imported = {alias.asname or alias.name for node in imports for alias in node.names}
        self._defined = {
            self._syntax.spelling(name): (name, value)
            for name, value in scope.items()
            if isinstance(value, Function) or (isinstance(value, External) and name not in imported)
        }

    def __contains__(self, name: str) -> bool:
        return name in self._defined

    def arity(self, name: str) -> int:
        """How many operands a function needs, for a notation that does not say how many it is given."""
        function = self._defined[name][1]
        if isinstance(function, External):
            return ARITIES[self._vocabulary.function(function.name)]
        return sum(argument.arg not in function.defaults for argument in function.positional)

    def template(self, name: str, operands: int, deadline: Deadline) -> Tape:
        """A function's tape, with holes for so many operands. It, or its refusal, is cached."""
        found = self._templates.get((name, operands))
        if found is None:
            try:
                found = self._read(self._defined[name][0], operands, deadline)
            except (InvalidExpression, TooLarge) as refusal:
                found = type(refusal)(f"in the function {quoted(name)}, {refusal}")
            nodes = 30 if isinstance(found, Refusal) else len(found)
            if self._kept_nodes + nodes > MOST_KEPT_NODES:
                self._templates, self._kept_nodes = {}, 0
            self._templates[name, operands] = found
            self._kept_nodes += nodes
        if isinstance(found, Refusal):
            raise type(found)(str(found))
        return found

    def _reader(self, deadline: Deadline) -> Reader:
        checked = partial(tree_of, vocabulary=self._vocabulary, lift=False, reserved=0)
        trace = Trace(self._vocabulary, Statistics(ParseContext(deadline=deadline), checked))
        # A length can shape a new array. Its value is a parameter's leaf, which no template may hold.
        trace.typed, trace.rows = True, Number(leaf(PARAM, 0), kind=Kind.INT)
        return Reader(self._syntax, trace)

    def _read(self, name: str, operands: int, deadline: Deadline) -> Tape:
        reader, most = self._reader(deadline), self._vocabulary.limits.nodes
        with placing_faults(reader):
            tape = written(merged(written(_branches(reader, name, operands, ()), most).tape), most).tape
            if PARAM in tape[:, 0]:
                raise InvalidExpression(
                    "a function reads no parameter, nor the number of rows; give it an operand"
                )
        return tape


def _definitions(reader: Reader) -> Scope:
    """Run the top level of a `functions` text, and return the names that it defines."""
    scope: Scope = ChainMap()
    reader.trace.path = None
    reader.depth, reader.calling, reader.trace.handled = 0, [], []
    if reader.block(reader.syntax.body, scope):
        raise InvalidExpression("give `def`s here, and not the body of one")
    return scope


def _branches(reader: Reader, name: str, operands: int, forced: Sequence[bool]) -> Term:
    """Trace a function with its first conditions `forced`, and join its later branches with `where`."""
    trace, function = reader.trace, _definitions(reader)[name]
    path = trace.path = Path(forced)
    holes = [Number(leaf(HOLE, place), by_row=True) for place in range(operands)]
    try:
        if isinstance(function, External):
            term = result_of(trace, library.call(trace, function.name, holes, {}))
        else:
            term = result_of(trace, reader.call_function(function, holes, {}))
    except Raised:
        term = NAN
    except InvalidExpression:
        reader.fault = reader.fault or (function.node if isinstance(function, Function) else None)
        raise
    for at in reversed(range(len(forced), len(path.conditions))):
        taken = _branches(reader, name, operands, [*forced, *[False] * (at - len(forced)), True])
        term = op.where(path.conditions[at], taken, term)
    return term
