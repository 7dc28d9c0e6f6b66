"""A program's result: its last expression, or its main function called on the dataset and theta."""

import ast
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from srgrad_engine.compiler.outputs import joined
from srgrad_engine.errors import InvalidExpression, TooLarge, quoted
from srgrad_engine.operators.terms import Term, op
from srgrad_engine.parsing.macros import NAN
from srgrad_engine.parsing.programs.arguments import THETAS, arguments_for
from srgrad_engine.parsing.programs.outputs import assigned_outputs, wanted_outputs
from srgrad_engine.parsing.programs.statements import Reader
from srgrad_engine.parsing.programs.syntax import Syntax
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import Array, Function, Number, Scope, Value, described
from srgrad_engine.parsing.rewriting import Source, require_result_name
from srgrad_engine.parsing.statistics import Statistics
from srgrad_engine.parsing.vocabulary import Vocabulary


def read_program(source: Source, vocabulary: Vocabulary, statistics: Statistics) -> Term:
    syntax, trace = Syntax(source, vocabulary.limits), Trace(vocabulary, statistics)
    if not syntax.body:
        raise InvalidExpression("the text is empty", 0)
    # Canonical text is a program too, and has none of these.
    trace.typed = any(isinstance(node, ast.Return | ast.Import | ast.ImportFrom) for node in syntax.body)
    reader = Reader(syntax, trace)
    with placing_faults(reader):
        outputs = wanted_outputs(vocabulary, _result(reader, syntax.body))
        result = joined(vocabulary.schema, [result_of(trace, output) for output in outputs])
        trace.require_one_name()
    return result


@contextmanager
def placing_faults(reader: Reader) -> Iterator[None]:
    """Gives a refusal the line at which the reader met it."""
    try:
        yield
    except (InvalidExpression, TooLarge) as refusal:
        raise reader.syntax.at(reader.fault or reader.syntax.body[-1], refusal) from None
    except RecursionError:
        raise TooLarge("the program's values are nested too deeply") from None


def result_of(trace: Trace, value: Value) -> Term:
    """The term of a value that has one number for each row. It is NaN where a guard would have fired."""
    if isinstance(value, Array) and value.cells.size == 1:
        value = value.cells.item()
    if not isinstance(value, Number) or value.mask:
        kind = "only some of the rows" if isinstance(value, Number) else described(value)
        raise InvalidExpression(f"a model gives one number for each row, and this gives {kind}")
    term = value.term
    for test, (outcome, subjects) in trace.guards:
        if any(subject.operands and subject is not value.term for subject in subjects):
            term = op.where(test, term, NAN) if outcome else op.where(test, NAN, term)
    return term


def _result(reader: Reader, body: list[ast.stmt]) -> Value:
    """Run a program, and return its last value or that of its main function."""
    scope: Scope = ChainMap()
    *first, last = body
    ends_in_a_value = isinstance(last, ast.Expr) and not _is_remark(last.value)
    if ending := reader.block(first if ends_in_a_value else body, scope):
        return ending.value
    target = _assigned_name(last)
    if isinstance(last, ast.Expr) and ends_in_a_value:
        value = reader.value(last.value, scope)
    elif (outputs := assigned_outputs(reader, scope)) is not None:
        value = outputs
    elif main := _main_function(reader, body, target is not None):
        value = scope.get(main.name)
    elif target:
        require_result_name(reader.syntax.spelling(target), reader.trace.vocabulary)
        value = scope[target]
    else:
        raise InvalidExpression("a program must end in an expression, a `return` or a `def`")
    # A file may end in a function that only gives the model.
    while isinstance(value, Function):
        reader.trace.spend(1)
        value = reader.result(value, arguments_for(reader, value))
    return value


def _is_remark(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "print"
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _assigned_name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
            return name
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr()):
            return name
    return None


def _names_in(statement: ast.stmt) -> set[str]:
    names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return names - {getattr(statement, "name", "")}


def _main_function(
    reader: Reader, body: list[ast.stmt], ends_in_an_assignment: bool
) -> ast.FunctionDef | None:
    """Find the `def` that is the model: the one that no other uses or, of several, that takes theta."""
    functions = [statement for statement in body if isinstance(statement, ast.FunctionDef)]
    if len(functions) == 1 and not ends_in_an_assignment:
        return functions[0]
    users = body if ends_in_an_assignment else functions
    used = set[str]().union(*map(_names_in, users if functions else ()))
    unused = {function.name: function for function in functions if function.name not in used}
    with_theta = [
        function for function in unused.values() if any(a.arg in THETAS for a in function.args.args)
    ]
    found = with_theta or ([] if ends_in_an_assignment else list(unused.values()) or functions[-1:])
    if len(found) > 1:
        reader.fault = found[1]
        names = " and ".join(quoted(reader.syntax.spelling(function.name)) for function in found[:2])
        raise InvalidExpression(f"both {names} could be the model; send one, or end in a call of it")
    return found[0] if found else None
