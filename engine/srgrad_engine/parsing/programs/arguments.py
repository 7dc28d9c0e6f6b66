"""What the arguments of a program's main function stand for."""

import ast

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.parsing.programs.shapes import new_array
from srgrad_engine.parsing.programs.statements import Reader
from srgrad_engine.parsing.programs.values import Function, Value

THETAS = "params", "theta", "p"


def _uses(body: list[ast.stmt]) -> tuple[set[str], set[str]]:
    """The names that the program indexes or unpacks as a sequence, and those that it uses as a matrix."""
    sequences, matrices = set[str](), set[str]()
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Tuple(elts=[_, column])):
                new_axis = isinstance(column, ast.Attribute) or getattr(column, "value", 0) is None
                matrices |= set() if new_axis else {name}
            case ast.Subscript(value=ast.Name(id=name), slice=index) if not isinstance(index, ast.Compare):
                sequences.add(name)
            case ast.Assign(targets=[ast.Tuple()], value=ast.Name(id=name)):
                sequences.add(name)
            case ast.Attribute(value=ast.Name(id=name), attr="T" | "dot") | ast.BinOp(
                ast.Name(id=name), ast.MatMult()
            ):
                matrices.add(name)
            case ast.Call(func=ast.Attribute(attr="dot" | "matmul"), args=[ast.Name(id=name), _]):
                matrices.add(name)
            case ast.Subscript(
                value=ast.Attribute(value=ast.Name(id=name), attr="shape"), slice=ast.Constant(1)
            ):
                matrices.add(name)
            case ast.keyword(arg="axis", value=ast.Constant(1)):
                matrices.add("")
    return sequences, matrices


def arguments_for(reader: Reader, function: Function) -> dict[str, Value]:
    """Bind the main function's arguments: theta, declared parameters, defaults, and else features."""
    trace, vocabulary, signature = reader.trace, reader.trace.vocabulary, function.node.args
    listed = [*function.positional, *signature.kwonlyargs]
    sequences, matrices = _uses(reader.syntax.body)
    # A feature may be called theta or p, and is then used as a number.
    thetas = (
        name
        for name in THETAS
        if any(argument.arg == name for argument in listed)
        and (name in sequences or not (vocabulary.knows(name) or name == "p"))
    )
    theta = signature.vararg.arg if signature.vararg else next(thetas, None)
    values: dict[str, Value] = {theta: trace.theta} if theta else {}
    rest: dict[str, ast.arg] = {}
    for argument in (argument for argument in listed if argument.arg != theta):
        name = reader.syntax.spelling(argument.arg)
        if vocabulary.declares(name):
            values[argument.arg] = trace.named(name)
        elif argument.arg in function.defaults and not vocabulary.knows(name):
            values[argument.arg] = function.defaults[argument.arg]
        else:
            rest[name] = argument
    return values | _features(reader, rest, matrices)


def _features(reader: Reader, arguments: dict[str, ast.arg], matrices: set[str]) -> dict[str, Value]:
    """Bind arguments to features, by name or else position. A lone one that is used as a matrix gets all."""
    trace, vocabulary = reader.trace, reader.trace.vocabulary
    features, values = vocabulary.schema.features, dict[str, Value]()
    for position, (name, argument) in enumerate(arguments.items()):
        reader.fault = argument
        if len(arguments) == 1 and (argument.arg in matrices or (matrices and name not in features)):
            values[argument.arg] = new_array(map(trace.feature, range(len(features))), [1, len(features)], 0)
        elif vocabulary.is_loss or (vocabulary.knows(name) and name != vocabulary.schema.target):
            values[argument.arg] = trace.named(name)
        elif position < len(features) and features[position] not in arguments:
            values[argument.arg] = trace.feature(position)
        else:
            listed = ", ".join(map(quoted, features[:10])) or "none"
            raise InvalidExpression(
                f"the argument {quoted(name)} is no feature, by name or by position; the features are"
                f" {listed}; if it is a parameter, name it in `parameters`"
            )
    reader.fault = None
    return values
