"""The value of each kind of expression in a program."""

import ast
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from srgrad_engine.errors import InvalidExpression, Refusal, TooLarge
from srgrad_engine.operators.table import CONDITIONS
from srgrad_engine.operators.terms import CONST, PARAM, leaf
from srgrad_engine.parsing.postfix import INFINITE
from srgrad_engine.parsing.programs import arrays, library
from srgrad_engine.parsing.programs.arithmetic import COMPLEX, as_python
from srgrad_engine.parsing.programs.indexing import part
from srgrad_engine.parsing.programs.names import external, undefined
from srgrad_engine.parsing.programs.syntax import Syntax
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import (
    SEQUENCES,
    External,
    Function,
    Kind,
    Number,
    Scope,
    Stream,
    Value,
    as_integer,
    count,
    described,
    is_array,
)
from srgrad_engine.parsing.sharing import DECIMAL, Decimal

# fmt: off
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.BitAnd: "and", ast.BitOr: "or", ast.USub: "neg", ast.Invert: "not",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}
# fmt: on
# Each level takes a few of Python's own frames.
DEEPEST = 120
_IN_NUMPY_TOO = "sum", "min", "max", "all", "any"
_BY_DATA = (
    "a condition here must be decided by constants or theta's length; for one on rows or parameters,"
    " write np.where(condition, a, b), with & and | for `and` and `or`"
)


def _is_instance(trace: Trace, value: Value, types: ast.expr) -> bool:
    """Answer a program's `isinstance`, going by the last names of the types as they are written."""
    names = {getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(types)} - {"", "np", "numpy"}
    if not names <= {"ndarray", "list", "tuple", "float", "int", "complex"}:
        raise InvalidExpression("isinstance knows only np.ndarray, list, tuple, float, int and complex")
    if "complex" in names and trace.path and isinstance(value, Number) and value.term.operands:
        raise InvalidExpression(COMPLEX)
    if isinstance(value, Number) and not value.by_row:
        return ("float" if value.kind == Kind.FLOAT else "int") in names
    return ("ndarray" if is_array(value) else type(value).__name__) in names


class Expressions(ABC):
    """Evaluates expressions. `fault` is the innermost node at which a refusal was raised."""

    def __init__(self, syntax: Syntax, trace: Trace) -> None:
        self.syntax, self.trace = syntax, trace
        self.fault: ast.expr | ast.stmt | ast.arg | None = None
        self.starred: list[str] = []
        self.calling: list[ast.AST] = []
        self.depth = 0
        self._xors: set[ast.AST] = set()
        self._decimals: dict[ast.expr, Decimal] = {}

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

    @abstractmethod
    def call_function(
        self, function: Function, operands: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value: ...

    def enter(self) -> None:
        self.trace.spend(1)
        self.depth += 1
        if self.depth > DEEPEST:
            raise TooLarge(f"a program may nest {DEEPEST} levels deep; name some of its parts")

    def value(self, node: ast.expr, scope: Scope) -> Value:
        try:
            self.enter()
            found = self._value(node, scope)
        except Refusal:
            self.fault = self.fault or node
            raise
        self.depth -= 1
        return found

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Name(id=name):
                return (
                    scope[name]
                    if name in scope
                    else undefined(self.trace, self.syntax.spelling(name), self.starred)
                )
            case ast.Constant(value=int() | float() as number):
                return self._literal(node, number)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return self._literal(node, number)
            case ast.Constant(value=other) if not isinstance(other, complex | bytes):
                return other
            case ast.BinOp():
                return self._chain(node, scope)
            case ast.UnaryOp(op=ast.Not()):
                return count(not self.holds(node.operand, scope, node))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.trace.element_wise(Number.copy, self.value(node.operand, scope))
            case ast.UnaryOp():
                return self._signed(_OPERATORS[type(node.op)], self.value(node.operand, scope))
            case ast.Compare():
                return self._comparison(node, scope)
            case ast.BoolOp():
                return self._first_deciding(node, scope)
            case ast.IfExp():
                return self.value(node.body if self.holds(node.test, scope, node) else node.orelse, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.Subscript():
                return self._subscript(node, scope)
            case ast.Attribute():
                return self._attribute(node, scope)
            case ast.Slice():
                return self._slice(node, scope)
            case ast.List() | ast.Tuple():
                return (list if isinstance(node, ast.List) else tuple)(self._listed(node.elts, scope))
            case ast.ListComp() | ast.GeneratorExp():
                first = self.trace.each(self.value(node.generators[0].iter, scope))
                items = (
                    self.value(node.elt, inner)
                    for inner in self._turns(node.generators, first, scope.new_child())
                )
                return list(items) if isinstance(node, ast.ListComp) else Stream(items)
            case ast.Lambda():
                return self.function(node, scope)
        kind = "a complex number" if isinstance(node, ast.Constant) else f"Python's {type(node).__name__}"
        raise InvalidExpression(f"{kind} has no place in a model")

    def _literal(self, node: ast.expr, number: float) -> Number:
        """Make a literal's number, with its sign. A decimal is one term, however often it is met."""
        if not abs(number) <= sys.float_info.max:
            raise InvalidExpression(INFINITE)
        value = -float(number) if isinstance(node, ast.UnaryOp) else float(number)
        if not isinstance(number, float):
            return Number(
                leaf(CONST, value),
                value,
                kind=Kind.BOOL if isinstance(number, bool) and isinstance(node, ast.Constant) else Kind.INT,
            )
        term = self._decimals.setdefault(
            node, Decimal(DECIMAL, (), value, node.lineno << 32 | node.col_offset)
        )
        return Number(term, None if self.trace.context.lift else value)

    def _slice(self, node: ast.Slice, scope: Scope) -> slice:
        ends = (end and self.value(end, scope) for end in (node.lower, node.upper, node.step))
        found = slice(*(None if end is None else as_integer(end) for end in ends))
        if found.step == 0:
            raise InvalidExpression("the step of a slice cannot be 0")
        return found

    def _signed(self, name: str, *values: Value) -> Value:
        """Apply one of Python's signs, which has NumPy's meaning where an operand is an array."""
        if all(isinstance(value, list | tuple) for value in values):
            raise InvalidExpression(
                "Python does not apply this to each entry of a list; make an array of it first"
            )
        if not any(isinstance(value, SEQUENCES) for value in values):
            return self.trace.element_wise(partial(as_python, self.trace, name), *values)
        return self.trace.element_wise(partial(as_python, self.trace, name, in_an_array=True), *values)

    def function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Function:
        function, arguments = Function(node, scope, {}), node.args
        pairs = zip(function.positional[::-1], arguments.defaults[::-1], strict=False)
        for argument, default in (*pairs, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)):
            if default:
                function.defaults[argument.arg] = self.value(default, scope)
        return function

    def holds(self, test: ast.expr, scope: Scope, within: ast.expr | ast.stmt) -> bool:
        return self._truth(self.value(test, scope), within)

    def _truth(self, value: Value, within: ast.expr | ast.stmt) -> bool:
        if isinstance(value, Number) and value.value is not None:
            return bool(value.value)
        if isinstance(value, list | tuple | str | None):
            return bool(value)
        if isinstance(value, Number) and self.trace.path:
            return self.trace.path.decide(value)
        if isinstance(value, Number) and value.finiteness and not value.by_row:
            return self._truth(self.trace.assume(value.term, value.finiteness), within)
        self.fault = within
        raise InvalidExpression(_BY_DATA)

    def _first_deciding(self, node: ast.BoolOp, scope: Scope) -> Value:
        """Evaluate `and` or `or` as Python does, to the first operand that decides it."""
        for operand in node.values[:-1]:
            value = self.value(operand, scope)
            if self._truth(value, node) == isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1], scope)

    def _comparison(self, node: ast.Compare, scope: Scope) -> Value:
        left, result = self.value(node.left, scope), count(True)
        for sign, operand in zip(node.ops, node.comparators, strict=True):
            if not self._truth(result, node):
                break
            right = self.value(operand, scope)
            equality = isinstance(sign, ast.Is | ast.IsNot | ast.Eq | ast.NotEq)
            if equality and (isinstance(left, str | None) or isinstance(right, str | None)):
                same = type(left) is type(right) and left == right
                result = count(same == isinstance(sign, ast.Is | ast.Eq))
            elif type(sign) in _OPERATORS:
                result = self._signed(_OPERATORS[type(sign)], left, right)
            else:
                raise InvalidExpression("`in` and `is` have no place in a model, but for `is None`")
            left = right
        return result

    def _chain(self, node: ast.BinOp, scope: Scope) -> Value:
        """Evaluate a chain of binary operators without recursion, since a long sum nests deeply."""
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        total = self.value(chain[-1].left, scope)
        for link in reversed(chain):
            total = self.binary(link, total, self.value(link.right, scope))
        return total

    def binary(self, whole: ast.BinOp | ast.AugAssign, a: Value, b: Value) -> Value:
        trace, sign = self.trace, whole.op
        left, right = (
            (whole.left, whole.right) if isinstance(whole, ast.BinOp) else (whole.target, whole.value)
        )
        if isinstance(sign, ast.MatMult):
            return library.call(trace, "numpy.dot", [a, b], {})
        name = _OPERATORS.get(type(sign))
        if name is None:
            raise InvalidExpression("a shift of bits has no place in a model")
        if name == "add" and isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return type(a)(trace.items(a) + trace.items(b))
        for repeated, times in ((a, b), (b, a)):
            if name == "mul" and isinstance(repeated, list | tuple) and isinstance(times, Number):
                trace.spend(max(as_integer(times), 0) * len(repeated))
                return repeated * as_integer(times)
        if (
            isinstance(whole, ast.BinOp)
            and not self._xors.isdisjoint((left, right))
            and name not in ("or", "pow")
        ):
            between = self.syntax.between(left, right)
            if (left in self._xors and ")" not in between) or (right in self._xors and "(" not in between):
                raise InvalidExpression("in Python, ^ binds more loosely than this; add brackets")
        if name == "pow" and "^" in self.syntax.between(left, right) and self._is_xor(a, b):
            self._xors.add(whole)
            name = "xor"
        return self._signed(name, a, b)

    def _is_xor(self, a: Value, b: Value) -> bool:
        """Whether a ^ between these values is xor. Otherwise it is a power."""
        sides = [self.trace.array(side) for side in (a, b)]
        cells = [cell for side in sides for cell in side.cells.flat]
        if not self.trace.typed:
            return all(cell.kind == Kind.BOOL and cell.term.head in CONDITIONS for cell in cells)
        kind = max((cell.kind for cell in cells), default=Kind.FLOAT)
        if kind == Kind.INT and (is_array(a) or is_array(b)):
            raise InvalidExpression("on integers, NumPy's ^ works on their bits; write ** for a power")
        return kind == Kind.BOOL

    def _listed(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.trace.each(self.value(node.value, scope))
            else:
                values.append(self.value(node, scope))
        return values

    def _turns(
        self, loops: Sequence[ast.comprehension], items: Iterator[Value], scope: Scope
    ) -> Iterator[Scope]:
        """The scope at each turn of a comprehension, whose first loop goes through `items`."""
        for item in items:
            self.assign(loops[0].target, item, scope)
            if not all(self.holds(test, scope, test) for test in loops[0].ifs):
                continue
            if loops[1:]:
                yield from self._turns(loops[1:], self.trace.each(self.value(loops[1].iter, scope)), scope)
            else:
                yield scope

    def _dotted(self, node: ast.expr, scope: Scope) -> str | None:
        """The dotted name that a node spells, such as `np.exp`, unless the program defines its start."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id in scope:
            return None
        return ".".join(map(self.syntax.spelling, [node.id, *reversed(parts)]))

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Value:
        if (name := self._dotted(node, scope)) and self.trace.vocabulary.knows(name):
            return self.trace.named(name)
        owner = self.value(node.value, scope)
        if isinstance(owner, External):
            return external(f"{owner.name}.{node.attr}")
        return arrays.attribute(self.trace, owner, node.attr)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        """Evaluate a subscript as Python does, or as a formula's `t[0]`, `x[:, 0]` or `a[well]`."""
        vocabulary = self.trace.vocabulary
        name = self._dotted(node.value, scope)
        category = (self._dotted(node.slice, scope) or "").strip("`")
        # After a parameter, an undefined name is meant as a category even if the dataset has none so named.
        meant = (
            category
            and isinstance(node.slice, ast.Name)
            and name not in (None, "t", "theta", "params", "x", "X")
        )
        if meant or category in vocabulary.schema.categories:
            shared = self.value(node.value, scope)
            if isinstance(shared, Number) and shared.term.head == PARAM and shared.term.payload % 1 == 0:
                return Number(leaf(*vocabulary.by_label(shared.term.payload, vocabulary.category(category))))
        index = self.value(node.slice, scope)
        match name, index:
            case (("t" | "theta" | "params"), Number(value=float() as place)) if place >= 0:
                return part(self.trace, self.trace.theta, index)
            case (("x" | "X"), (slice(start=None, stop=None, step=None), Number() as column)):
                return self.trace.named(f"x[:, {as_integer(column)}]")
        return part(self.trace, self.value(node.value, scope), index)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        """Evaluate a call. A name is a function only before a bracket, so a column may be called `exp`."""
        callee, owner, method = node.func, None, None
        function: Value
        if isinstance(callee, ast.Name) and callee.id not in scope:
            function = External(self.syntax.spelling(callee.id))
            if function.name == "print":
                return None
            if function.name == "isinstance" and len(node.args) == 2:
                return count(_is_instance(self.trace, self.value(node.args[0], scope), node.args[1]))
            defined = library.is_built_in(function.name) or self.trace.vocabulary.defines(function.name)
            # NumPy's star gives these names to functions of its own, whose second argument is the axis.
            if self.starred and (
                not defined or (self.starred[-1] == "numpy" and function.name in _IN_NUMPY_TOO)
            ):
                function = External(f"{self.starred[-1]}.{function.name}")
        elif isinstance(callee, ast.Attribute):
            owner = self.value(callee.value, scope)
            function = external(f"{owner.name}.{callee.attr}") if isinstance(owner, External) else None
            method = None if isinstance(owner, External) else callee.attr
        else:
            function = self.value(callee, scope)
        if isinstance(function, External):
            library.require_known(self.trace, function.name)
        operands = self._listed(node.args, scope)
        keywords = {keyword.arg or "**": self.value(keyword.value, scope) for keyword in node.keywords}
        if method:
            return library.call_method(self.trace, owner, method, operands, keywords)
        if isinstance(function, External):
            return library.call(self.trace, function.name, operands, keywords)
        if isinstance(function, Function):
            return self.call_function(function, operands, keywords)
        raise InvalidExpression(f"this is {described(function)}, and no function; to multiply, write *")
