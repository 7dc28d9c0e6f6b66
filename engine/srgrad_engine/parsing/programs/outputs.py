"""What a program gives for a dataset with several targets: a tuple, or a value under each one's name."""

from collections.abc import Iterable

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.parsing.programs.statements import Reader
from srgrad_engine.parsing.programs.values import Scope, Value
from srgrad_engine.parsing.vocabulary import Vocabulary, lacks_target, without_backticks


def _has_several(vocabulary: Vocabulary) -> bool:
    return len(vocabulary.schema.sigmas) > 1 and not vocabulary.is_loss


def _wanted(vocabulary: Vocabulary) -> Iterable[str]:
    schema = vocabulary.schema
    return schema.sigmas if schema.outputs > 1 else [schema.target]


def assigned_outputs(reader: Reader, scope: Scope) -> Value:
    """The values that were assigned to the targets that are asked for, or None if there are none."""
    vocabulary = reader.trace.vocabulary
    if not _has_several(vocabulary):
        return None
    by_name = {without_backticks(reader.syntax.spelling(name)): value for name, value in scope.items()}
    lacking = [name for name in _wanted(vocabulary) if name not in by_name]
    values = tuple(by_name[name] for name in _wanted(vocabulary) if name in by_name)
    if values and lacking:
        raise lacks_target(lacking[0])
    return values if values[1:] else values[0] if values else None


def wanted_outputs(vocabulary: Vocabulary, result: Value) -> list[Value]:
    """Of a program's result, the value for each target that is asked for."""
    if not (_has_several(vocabulary) and isinstance(result, tuple | list)):
        return [result]
    targets = vocabulary.schema.sigmas
    if len(result) != len(targets):
        raise InvalidExpression(f"the model gives {len(result)} values, and there are {len(targets)} targets")
    return list(map(dict(zip(targets, result, strict=True)).__getitem__, _wanted(vocabulary)))
