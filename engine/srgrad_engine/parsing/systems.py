"""Reading a system: statements, each of which gives a rate, a next value, an initial value or a name."""

import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from srgrad_engine.compiler.outputs import joined
from srgrad_engine.compiler.systems import MOST_STATES, OWN_NAMES, System
from srgrad_engine.errors import InvalidExpression, TooLarge, quoted
from srgrad_engine.operators.terms import PARAM, VAR, Term, leaf, op
from srgrad_engine.parsing.rewriting import BACKTICKED, NAME, Source, in_plain_syntax
from srgrad_engine.parsing.vocabulary import PARAMETER, Leaf, Vocabulary, without_backticks

_RATE = rf"d(?P<rate>{NAME})\s*+/\s*+d(?P<time>{NAME})"
_NEXT = rf"next\s*+\(\s*+(?P<next>{NAME})\s*+\)"
_INITIAL = rf"(?P<initial>{NAME})\s*+\(\s*+(?P<start>first|[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?)\s*+\)"
_LEFT_SIDE = re.compile(rf"\s*+(?:{_RATE}|{_NEXT}|{_INITIAL}|(?P<value>{NAME}))\s*+=(?!=)")
IS_A_SYSTEM = re.compile(rf"(?:^|;)[ \t]*+(?:{_RATE}|{_NEXT})\s*+=(?!=)", re.MULTILINE)
_MARKS = re.compile(rf"{BACKTICKED}|#[^\n]*+|[()\n;]")
_MOST_STATEMENTS = 1000

# Reads a formula, with these terms for some positions of features.
Formula = Callable[[Source, Vocabulary, Mapping[float, Term]], Term]


class _Statement(NamedTuple):
    """A `kind` of statement about a `name`: "rate", "next", "initial" or "value"."""

    kind: str
    name: str
    left: re.Match[str]
    right: Source
    line: int
    position: int

    def fault(self, message: str) -> InvalidExpression:
        return InvalidExpression(f"line {self.line}: {message}", self.position)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text into statements, at semicolons and at line ends outside brackets."""
    begin = depth = 0
    for mark in _MARKS.finditer(text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if mark[0] == ";" or (mark[0] == "\n" and (depth <= 0 or _LEFT_SIDE.match(text, mark.end()))):
            yield begin, mark.start()
            begin, depth = mark.end(), 0
    yield begin, len(text)


def _statements(source: Source) -> Iterator[_Statement]:
    source = source.replaced(_MARKS, lambda mark: "" if mark[0][0] == "#" else mark[0])
    text, line, counted, count = source.text, 1, 0, 0
    for begin, end in _spans(text):
        if not (written := text[begin:end].lstrip()):
            continue
        if (count := count + 1) > _MOST_STATEMENTS:
            raise TooLarge(f"a system may have {_MOST_STATEMENTS:,} statements; this has more")
        begin = end - len(written)
        line, counted = line + text.count("\n", counted, begin), begin
        if not (left := _LEFT_SIDE.match(text, begin, end)):
            raise InvalidExpression(
                f"line {line}: a system has only dy/dt = ..., next(y) = ..., y(0) = ... and name = ...",
                source.origin(begin),
            )
        kind = next(kind for kind in ("rate", "next", "initial", "value") if left[kind])
        right = source.part(left.end(), end)
        yield _Statement(kind, without_backticks(left[kind]), left, right, line, source.origin(begin))


class _Names(Vocabulary):
    """A dataset's vocabulary with a system's `own` names, which come first."""

    def __init__(self, outer: Vocabulary, own: Mapping[str, Leaf]) -> None:
        vars(self).update(vars(outer), _known={}, meanings={})
        self._own = own

    def knows(self, name: str) -> bool:
        return name in self._own or super().knows(name)

    def _resolve(self, name: str, hints: bool) -> Leaf:
        return self._own.get(without_backticks(name)) or super()._resolve(name, hints)


@dataclass
class _Reader:
    """Turns the statements of one system into terms."""

    statements: list[_Statement]
    vocabulary: Vocabulary
    formula: Formula

    def by_name(self, *kinds: str) -> dict[str, _Statement]:
        found: dict[str, _Statement] = {}
        for statement in self.statements:
            if statement.kind in kinds and found.setdefault(statement.name, statement) is not statement:
                first = found[statement.name]
                raise statement.fault(
                    f"{quoted(statement.name)} is given twice; it is also on line {first.line}"
                )
        return found

    def time(self, equations: list[_Statement]) -> tuple[int, str]:
        """The feature that is the time, and what the system calls it."""
        features, first = self.vocabulary.schema.features, equations[0]
        for other in equations:
            if (other.kind, other.left["time"]) != (first.kind, first.left["time"]):
                raise other.fault(f"all equations must be of one kind and one time, as on line {first.line}")
        name = without_backticks(first.left["time"] or "t")
        if features and (first.kind == "next" or (name == "t" and len(features) == 1)):
            return 0, name
        if name not in features:
            listed = ", ".join(map(quoted, features[:10])) or "none"
            raise first.fault(f"the time {quoted(name)} is no feature; the features are {listed}")
        return features.index(name), name

    def start(self, initials: list[_Statement], discrete: bool) -> float:
        """The time of the initial values, or NaN for each series' first."""
        starts = []
        for statement in initials:
            try:
                starts.append(float(statement.left["start"].replace("first", "nan")))
            except ValueError:
                starts.append(math.inf)
            if math.isinf(starts[-1]) or (discrete and abs(starts[-1]) > 0):
                raise statement.fault("a recurrence starts at 0" if discrete else "the time is no number")
            if repr(starts[-1] + 0.0) != repr(starts[0] + 0.0):
                raise statement.fault(f"all initial values are for one time, as on line {initials[0].line}")
        return starts[0] if starts else math.nan

    def term(self, statement: _Statement, names: _Names, terms: Mapping[float, Term]) -> Term:
        try:
            return self.formula(in_plain_syntax(statement.right, names), names, terms)
        except InvalidExpression as error:
            message = re.sub(r"^at position \d+: ", "", str(error))
            if "is the target" in message or message.startswith("unknown name"):
                message += "; a state needs an equation of its own"
            raise statement._replace(position=error.position or statement.position).fault(message) from None


def _nodes(term: Term, known: Container[Term] = ()) -> set[Term]:
    """All that a term is made of, without going into those that are `known`."""
    seen, waiting = set[Term](), [term]
    while waiting:
        if (node := waiting.pop()) not in seen and node not in known:
            seen.add(node)
            waiting += node.operands
    return seen


def read_system(source: Source, vocabulary: Vocabulary, formula: Formula, reserved: int) -> Term:
    """A state without an initial value gets a parameter after all others, and after those `reserved`."""
    if vocabulary.is_loss:
        raise InvalidExpression("a loss cannot be a system", 0)
    reader, schema = _Reader(list(_statements(source)), vocabulary, formula), vocabulary.schema
    defined, initials = reader.by_name("rate", "next", "value"), reader.by_name("initial")
    equations = [statement for statement in defined.values() if statement.kind != "value"]
    if not equations:
        raise InvalidExpression("the system has no equation", 0)
    if len(equations) > MOST_STATES:
        raise TooLarge(f"a system may have {MOST_STATES} states; this has {len(equations):,}")
    (time, called), discrete = reader.time(equations), equations[0].kind == "next"
    for name, statement in defined.items():
        if name in schema.features or vocabulary.declares(name) or PARAMETER.fullmatch(name):
            raise statement.fault(f"{quoted(name)} is a feature or a parameter; choose another name")
    for name, statement in initials.items():
        if name not in defined or defined[name].kind == "value":
            raise statement.fault(f"{quoted(name)} has an initial value, and no equation")

    places = {name: float(place) for place, name in enumerate(defined, OWN_NAMES)}
    own: dict[str, Leaf] = {} if vocabulary.knows(called) else {called: (VAR, time)}
    names = _Names(vocabulary, own | {name: (VAR, place) for name, place in places.items()})
    terms = {places[statement.name]: op.state(number) for number, statement in enumerate(equations)}
    assigned = set[Term]()
    for name, statement in defined.items():
        if statement.kind == "value":
            term = reader.term(statement, names, terms)
            if any(node.head == VAR and node.payload >= OWN_NAMES for node in _nodes(term, assigned)):
                raise statement.fault("this reads a name that is assigned only later")
            terms[places[name]] = term
            assigned.add(term)
    rates = [reader.term(statement, names, terms) for statement in equations]
    given = {name: reader.term(statement, names, terms) for name, statement in initials.items()}
    nodes = _nodes(op.all(*terms.values(), *rates, *given.values()))
    vocabulary.check_size(len(nodes))
    for name, term in given.items():
        if any(node.head == "state" for node in _nodes(term)):
            raise initials[name].fault("an initial value may read parameters and features, but no state")

    wanted = list(schema.sigmas) if schema.outputs > 1 else [schema.target]
    for target in wanted:
        if target not in places:
            raise equations[0].fault(
                f"nothing gives the target {quoted(target)}; call a state so, or assign to that name"
            )
    if any(node.head == "diff" for node in nodes):
        raise InvalidExpression("a system cannot use diff", 0)
    used = max(
        [vocabulary.declared, reserved, *(int(node.payload) + 1 for node in nodes if node.head == PARAM)]
    )
    for statement in equations:
        if statement.name not in given:
            given[statement.name], used = leaf(*vocabulary.parameter(used)), used + 1
    system = System(
        discrete,
        time,
        reader.start(list(initials.values()), discrete),
        rates,
        [given[statement.name] for statement in equations],
        [terms[places[target]] for target in wanted],
    )
    # Each part is compiled with its own copy of what they share.
    vocabulary.check_size(sum(len(_nodes(part)) for part in (*rates, *system.initials, *system.outputs)))
    return system.term(partial(joined, schema))
