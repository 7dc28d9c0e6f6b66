"""What each name in an expression stands for. Where a name could mean two things, it is refused."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from srgrad_engine.arrays import Tape
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.spread import payload_for
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidExpression, InvalidRequest, TooLarge, quoted
from srgrad_engine.operators.terms import CONST, PARAM, VAR
from srgrad_engine.parsing.dialects import DIALECTS, without_module
from srgrad_engine.parsing.macros import why_not
from srgrad_engine.parsing.r_functions import NAMED

Leaf: TypeAlias = tuple[int, float]

CONSTANTS = {"pi": math.pi, "π": math.pi, "E": math.e, "ℯ": math.e, "True": 1.0, "False": 0.0}
_MODULE_CONSTANTS = {"pi": math.pi, "e": math.e, "E": math.e, "tau": math.tau, "True_": 1.0, "False_": 0.0}
PARAMETER = re.compile(r"t([0-9]{1,30})")
_INDEXED = re.compile(r"(\w+)\s*\[\s*([0-9]{1,30})\s*\]")
_MATRIX_COLUMN = re.compile(r"[xX]\s*\[\s*(?::\s*)?,\s*([0-9]{1,30})\s*\]")
_BY_LABEL = re.compile(r"([^\[\]]+?)\s*\[([^\[\]]*)\]")
# Bingo's positions, unless columns have such names.
_BINGOS = re.compile(r"X_([0-9]{1,30})")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
_REMEMBERED = 1024
# Functions whose names are more often those of parameters and results.
LIKE_PARAMETERS = frozenset(
    ("j0", "j1", "y0", "y1", "i0", "i1", "k0", "k1", "jv", "jn", "yv", "yn", "iv", "kv", "kn", "psi", "ei")
)


@dataclass(frozen=True)
class ExpressionLimits:
    """The most that one expression may have."""

    nodes: int = 20_000
    parameters: int = 1_000

    @property
    def characters(self) -> int:
        return 100 * self.nodes


def remember(known: dict[str, Any], spelling: str, meaning: object) -> None:
    """Cache a spelling's meaning, unless the cache is full or the spelling long."""
    if len(known) < _REMEMBERED and len(spelling) < 100:
        known[spelling] = meaning


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def without_backticks(spelling: str) -> str:
    return spelling[1:-1].replace("``", "`") if spelling[0] == "`" else spelling


def lacks_target(name: str) -> InvalidExpression:
    return InvalidExpression(
        f"the model gives no value for the target {quoted(name)}; assign to each target's name, as in"
        " u = ...; v = ..., or choose one with `target`"
    )


def nearest(name: str, known: Iterable[str]) -> str:
    """A "did you mean" hint of the known name nearest to this one, to append to a message; or ""."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:100].lower(), by_lower, n=1)
    return f"; did you mean {quoted(by_lower[matches[0]])}?" if matches else ""


class Functions(Protocol):
    """A request's own functions, by name."""

    def __contains__(self, name: str) -> bool: ...

    def arity(self, name: str) -> int:
        """How many operands the function of this name needs."""

    def template(self, name: str, operands: int, deadline: Deadline) -> Tape:
        """The function's value as a tape, with holes for so many operands."""


class Vocabulary:
    """The names of one dataset, in one dialect.

    `keywords` are those of a custom loss. Only the `stored` form of a tree may refer to its own nodes.
    `functions` shadow the dialect's own of the same names.
    """

    def __init__(
        self,
        schema: Schema,
        limits: ExpressionLimits,
        dialect: str | None = None,
        variables: str | None = None,
        parameters: Sequence[str] = (),
        keywords: Mapping[str, Leaf] | None = None,
        stored: bool = False,
        functions: Functions | None = None,
    ) -> None:
        self.schema, self.limits, self.dialect = schema, limits, DIALECTS[dialect]
        self.declared, self.stored, self.functions = len(parameters), stored, functions
        self._variables = variables
        # A search tool's text may use positions where the columns have its names; a person's never does.
        self._names_rule = self.dialect.by_hand and variables != "positions"
        self._position = re.compile(self.dialect.variable + "([0-9]{1,30})")
        self._reads_bingo = self.dialect.python and not any(map(_BINGOS.fullmatch, schema.names))
        self._keywords = dict(keywords or {})
        self._parameters = {name: index for index, name in enumerate(parameters)}
        if parameters:
            self.parameter(len(parameters) - 1)
        if len(self._parameters) < len(parameters):
            raise InvalidRequest("`parameters` lists a name twice")
        self._known: dict[str, Leaf] = {}
        # What the text reader has found spellings to mean.
        self.meanings: dict[str, tuple[Any, ...]] = {}

    def resolve(self, name: str, hints: bool = True) -> Leaf:
        """The leaf that a name stands for. Without `hints` a refusal offers no near name, which is slow."""
        leaf = self._known.get(name) or self._resolve(name, hints)
        remember(self._known, name, leaf)
        return leaf

    @property
    def is_loss(self) -> bool:
        return bool(self._keywords)

    def declares(self, name: str) -> bool:
        return name in self._parameters

    def defines(self, name: str) -> bool:
        """Whether a name is one of the request's `functions`."""
        return self.functions is not None and name in self.functions

    def knows(self, name: str) -> bool:
        """Whether a name is a column's, a declared parameter's, or one of the loss's keywords."""
        return name in self.schema.columns or name in self._parameters or name in self._keywords

    def two_names(self, spellings: Iterable[str]) -> tuple[str, str] | None:
        """Find a numbered spelling and a name that stand for the same leaf, where `parameters` is given."""
        named: dict[tuple[int, int], str] = {}
        numbered: dict[tuple[int, int], str] = {}
        for spelling in spellings if self.declared else ():
            code, payload = self.resolve(spelling)
            by_name = self.knows(spelling) or self.declares(spelling.partition("[")[0].rstrip())
            (named if by_name or spelling[0] == "`" else numbered)[code, int(payload)] = spelling
        return next(((numbered[leaf], named[leaf]) for leaf in sorted(named.keys() & numbered)), None)

    def require_one_name(self, spellings: Iterable[str]) -> None:
        if both := self.two_names(spellings):
            raise InvalidExpression(
                f"{quoted(both[0])} stands for the same as {quoted(both[1])} here; use one name for it, and"
                " give any further parameter a name of its own in `parameters`"
            )

    def function(self, spelling: str, hints: bool = True) -> int:
        code = self.dialect.function(spelling)
        if spelling.lower() in LIKE_PARAMETERS and self.declares(spelling):
            raise InvalidExpression(
                f"{spelling} is both a parameter and a function; write * to multiply, or special.{spelling}"
            )
        if code is not None:
            return code
        if self.dialect.named_arguments and NAMED in spelling:
            self.function(spelling := spelling.partition(NAMED)[0], hints)
            raise InvalidExpression(f"give the arguments of {quoted(spelling)} without names")
        if reason := why_not(spelling):
            raise InvalidExpression(f"{quoted(spelling)} is refused: {reason}")
        if self.dialect.macro(spelling):
            raise InvalidExpression(f"{quoted(spelling)} is read in text alone; here, use its operators")
        if spelling.lower() == "protecteddiv":
            raise InvalidExpression(f'{spelling} is DEAP\'s; set "dialect": "deap"')
        raise InvalidExpression(
            f"unknown function {quoted(spelling)}{self._way_out(spelling) if hints else ''}"
        )

    def _way_out(self, spelling: str) -> str:
        """A hint for a call of an unknown function, to append to the message."""
        product = "; to multiply, write * before the bracket"
        for name in self.schema.features:
            if name.partition("(")[0].rstrip() == spelling:
                return f"; for the column, write {backticked(name)}" if "(" in name else product
        advice = f"{product}; for a function of your own, give its `def` in `functions`"
        return "" if "." in spelling else nearest(spelling, self.dialect.functions) or advice

    def check_size(self, nodes: int) -> None:
        if nodes > self.limits.nodes:
            raise TooLarge(f"an expression may have {self.limits.nodes:,} nodes; this has more")

    def parameter(self, index: int) -> Leaf:
        if index >= self.limits.parameters:
            raise TooLarge(f"an expression may have {self.limits.parameters:,} parameters; this needs more")
        return PARAM, index

    def by_label(self, index: float, category: int) -> Leaf:
        if self._keywords:
            raise InvalidExpression("only the model may have parameters for each label")
        return PARAM, payload_for(index, category)

    def category(self, name: str, hints: bool = True) -> int:
        categories = self.schema.categories
        if name not in categories:
            hint = nearest(name, categories if hints else ())
            advice = "; name its column in `categories` when you register the data"
            raise InvalidExpression(f"the dataset has no category {quoted(name)}{hint or advice}")
        return categories.index(name)

    def position(self, index: int, spelling: str) -> Leaf:
        count = len(self.schema.features)
        if not 0 <= index < count:
            variable, first = self.dialect.variable, self.dialect.first
            span = f"{variable}{first} to {variable}{first + count - 1}" if count else "none"
            raise InvalidExpression(f"{spelling} is not the position of a feature; the positions are {span}")
        return VAR, index

    def column(self, name: str, hints: bool = True) -> Leaf:
        schema = self.schema
        column = schema.columns.get(name)
        if column is None:
            features = ", ".join(map(quoted, schema.features[:10])) + ", ..." * (len(schema.features) > 10)
            hint = nearest(
                name, [*schema.features, *self._parameters, *self._keywords, "pi"] if hints else []
            )
            advice = f"; the features are {features or 'none'}; parameters are t0, t1, ... or `parameters`"
            raise InvalidExpression(f"unknown name {quoted(name)}{hint or advice}")
        if column < len(schema.features):
            return VAR, column
        if name in schema.sigmas:
            instead = "write target" if self._keywords else "a model may use only the features"
            events = '; for events, register the data with "target": []' * (not schema.features)
            raise InvalidExpression(f"{quoted(name)} is the target; {instead}{events}")
        if self._keywords and name in schema.others and name.isprintable():
            return VAR, column
        raise InvalidExpression(
            f"column {quoted(name)} is not a feature; register it in `features` to use it"
        )

    def _resolve(self, name: str, hints: bool) -> Leaf:
        if len(name) > 1 and name[0] == name[-1] == "`":
            return self.column(without_backticks(name), hints)
        is_column = name in self.schema.columns
        if name in self._keywords:
            if name in self.schema.features:
                raise InvalidExpression(
                    f"{name} is both a feature and a name of the loss; write {backticked(name)} for the"
                    f" feature or loss.{name} for the other"
                )
            return self._keywords[name]
        index = self._parameter_index(name)
        if index is not None:
            if is_column:
                raise InvalidExpression(
                    f"{name} is both a column and a parameter; write {backticked(name)} for the column"
                    f" or t[{index + self.dialect.arrays['t']}] for the parameter"
                )
            return self.parameter(index)
        match = _BY_LABEL.fullmatch(name)
        if match and not is_column and (index := self._parameter_index(match[1])) is not None:
            written = match[2].strip()
            bare = written[1:-1] if written[:1] in "`'\"" and written[-1:] == written[:1] else written
            return self.by_label(self.parameter(index)[1], self.category(bare, hints))
        if not is_column and name != (plain := name.translate(_SUBSCRIPTS)):
            return self._resolve(plain, hints)
        if (position := self._positional(name)) is not None and self._variables != "names":
            return self._position_or_column(name, position)
        if not is_column:
            if match := _MATRIX_COLUMN.fullmatch(name):
                return self.position(int(match[1]) - self.dialect.arrays["t"], name)
            constants = (
                CONSTANTS | self.dialect.constants if without_module(name) == name else _MODULE_CONSTANTS
            )
            if (value := constants.get(without_module(name))) is not None:
                return CONST, value
        return self.column(name, hints)

    def _parameter_index(self, name: str) -> int | None:
        if name in self._parameters:
            return self._parameters[name]
        if match := PARAMETER.fullmatch(name):
            return int(match[1])
        match = _INDEXED.fullmatch(name)
        if not match or match[1] not in self.dialect.arrays:
            return None
        # After a column's name an index would mean a row, but these are theta's in any dataset.
        always = match[1] in ("t", "theta", "params") and not self.dialect.arrays[match[1]]
        if (self.knows(match[1]) or self.knows(name)) and not always:
            return None
        index = int(match[2]) - self.dialect.arrays[match[1]]
        if index < 0:
            raise InvalidExpression(f"in this dialect the first parameter is {match[1]}[1]")
        return index

    def _positional(self, name: str) -> int | None:
        match = self._position.fullmatch(name)
        if not match and self._reads_bingo:
            match = _BINGOS.fullmatch(name)
        return int(match[1]) - self.dialect.first if match else None

    def _position_or_column(self, name: str, position: int) -> Leaf:
        features = self.schema.features
        in_range = 0 <= position < len(features)
        if self._variables == "positions":
            return self.position(position, name)
        if name in self.schema.columns:
            if self._names_rule or not in_range or features[position] == name:
                return self.column(name)
            raise InvalidExpression(
                f"{name} could be the column of that name or the feature at that position,"
                f' {quoted(features[position])}; set "variables" to "names" or "positions"'
            )
        for place, feature in enumerate(features):
            if self._positional(feature) not in (None, place):
                instead = "use a feature's name"
                if in_range:
                    instead = f'write {backticked(features[position])} or set "variables": "positions"'
                raise InvalidExpression(
                    f"there is no column {name}, and it is not read as a position because names such as"
                    f" {feature} are numbered otherwise; {instead}"
                )
        return self.position(position, name)
