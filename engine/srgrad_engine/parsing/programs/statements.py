"""What each kind of statement in a program does. Loops and calls are written out as they are met."""

import ast
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from srgrad_engine.errors import InvalidExpression, Refusal, quoted
from srgrad_engine.parsing.programs.arrays import copy_of
from srgrad_engine.parsing.programs.expressions import Expressions
from srgrad_engine.parsing.programs.indexing import assign_part, store
from srgrad_engine.parsing.programs.names import external
from srgrad_engine.parsing.programs.trace import Raised
from srgrad_engine.parsing.programs.values import Function, Scope, Theta, Value, is_array

_REFUSED: dict[type, str] = {
    ast.While: "a `while` loop has no known length; write `for` over a range",
    ast.Raise: "the program raises an exception here",
    ast.ClassDef: "a class has no place in a model; send the function alone",
}


_ARITHMETIC = "ZeroDivisionError", "OverflowError", "FloatingPointError"


def _catches(handler: ast.ExceptHandler, exception: str) -> bool:
    if handler.type is None:
        return True
    names = {node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name)}
    return not names.isdisjoint(
        [exception, "Exception", "BaseException", *["ArithmeticError"] * (exception in _ARITHMETIC)]
    )


class Exit(NamedTuple):
    """The `return`, `break` or `continue` that ended a block."""

    statement: ast.stmt
    value: Value = None


class Reader(Expressions):
    """Runs through a program's statements."""

    def block(self, statements: Sequence[ast.stmt], scope: Scope) -> Exit | None:
        for statement in statements:
            try:
                self.enter()
                ending = self._statement(statement, scope)
            except Refusal:
                self.fault = self.fault or statement
                raise
            self.depth -= 1
            if ending:
                return ending
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> Exit | None:
        match node:
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign(value=ast.expr() as assigned):
                self.assign(node.target, self.value(assigned, scope), scope)
            case ast.AugAssign():
                self._update(node, scope)
            case ast.Expr():
                self.value(node.value, scope)
            case ast.Return():
                return Exit(node, node.value and self.value(node.value, scope))
            case ast.Break() | ast.Continue():
                return Exit(node)
            case ast.If():
                return self.block(node.body if self.holds(node.test, scope, node) else node.orelse, scope)
            case ast.For():
                return self._loop(node, scope)
            case ast.FunctionDef():
                marks = (name for mark in node.decorator_list for name in ast.walk(mark))
                if any(isinstance(scope.get(getattr(mark, "id", "")), Function) for mark in marks):
                    raise InvalidExpression("a decorator of the program's own is not applied; call it")
                scope[node.name] = self.function(node, scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.With() if all(
                "errstate" in ast.dump(item) or "warnings" in ast.dump(item) for item in node.items
            ):
                if self.syntax.has_a_try and any("'raise'" in ast.dump(item) for item in node.items):
                    raise InvalidExpression(
                        "a handler would take all the rows for a fault in one; write np.where"
                    )
                return self.block(node.body, scope)
            case ast.Try():
                return self._try(node, scope)
            case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))) if self.trace.path:
                raise Raised(name)
            case ast.Assert() if self.trace.catches("AssertionError") and self.trace.path:
                if not self.holds(node.test, scope, node):
                    raise Raised("AssertionError")
            case ast.Pass() | ast.Assert() | ast.AnnAssign():
                pass
            case _:
                raise InvalidExpression(
                    _REFUSED.get(type(node), f"Python's {type(node).__name__} has no place in a model")
                )
        return None

    def _try(self, node: ast.Try, scope: Scope) -> Exit | None:
        """Run a `try` statement. Arithmetic on arrays raises nothing, but on Python's numbers it may."""
        trace = self.trace
        depth, calls, typed, others = self.depth, len(self.calling), trace.typed, trace.handled
        trace.handled = [*others, *(partial(_catches, handler) for handler in node.handlers)]
        try:
            ending = self.block(node.body, scope)
        except Raised as raised:
            handler = next((each for each in node.handlers if _catches(each, raised.name)), None)
            if node.finalbody and not handler:
                raise InvalidExpression("an exception passes this `finally`; handle it here") from None
            if not handler:
                raise
            self.depth, self.calling[calls:], trace.typed, trace.handled = depth, [], typed, others
            ending = self.block(handler.body, scope)
        else:
            trace.handled = others
            ending = ending or self.block(node.orelse, scope)
        return self.block(node.finalbody, scope) or ending

    def _loop(self, node: ast.For, scope: Scope) -> Exit | None:
        for item in self.trace.each(self.value(node.iter, scope)):
            self.assign(node.target, item, scope)
            ending = self.block(node.body, scope)
            if ending and not isinstance(ending.statement, ast.Continue):
                return None if isinstance(ending.statement, ast.Break) else ending
        return self.block(node.orelse, scope)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """Bind the names of an `import` statement. Nothing is really imported."""
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                scope[alias.asname or name] = external(name)
            elif alias.name == "*":
                self.starred.append(node.module or "")
            else:
                scope[alias.asname or alias.name] = external(f"{node.module}.{alias.name}")

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                scope[name] = value
            case ast.Tuple() | ast.List():
                self.enter()
                for each, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item, scope)
                self.depth -= 1
            case ast.Subscript():
                assign_part(
                    self.trace, self.value(target.value, scope), self.value(target.slice, scope), value
                )
            case _:
                raise InvalidExpression("only a name, or a part of a list or an array, can be assigned")

    def _unpacked(self, targets: Sequence[ast.expr], value: Value) -> list[Value]:
        """Unpack a value for these targets. Theta may be longer than they are, as it may for any model."""
        star = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if isinstance(value, Theta) and star in (None, len(targets) - 1):
            first = self.trace.items(value, len(targets) if star is None else star)
            if star is None:
                return first
            rest = Theta(value.start + star, value.cells)
            # The rest is a list. Without theta's length it can only be indexed, which a copy does as well.
            return [*first, self.trace.items(rest) if self.trace.knows_length else copy_of(self.trace, rest)]
        items = self.trace.items(value)
        if star is not None and len(items) >= len(targets) - 1:
            stop = len(items) - (len(targets) - 1 - star)
            items[star:stop] = [items[star:stop]]
        if len(items) != len(targets):
            raise InvalidExpression(f"{len(items)} values cannot be unpacked into {len(targets)} names")
        return items

    def _update(self, node: ast.AugAssign, scope: Scope) -> None:
        """Run an assignment such as `+=`. An array or a list changes in place, under all its names."""
        old, change = self.value(node.target, scope), self.value(node.value, scope)
        if isinstance(old, list) and isinstance(node.op, ast.Add) and not is_array(change):
            old += self.trace.items(change)
        elif isinstance(new := self.binary(node, old, change), list) and isinstance(old, list):
            old[:] = new
        elif not is_array(old):
            old = new
        elif not self.trace.path:
            store(self.trace, old, new)
        elif sum(value is old for value in scope.values()) > 1:
            raise InvalidExpression(
                "this changes an array under its other name, but not a number; write x = x + ..."
            )
        else:
            old = new
        self.assign(node.target, old, scope)

    def call_function(
        self, function: Function, operands: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value:
        node = function.node
        names = [argument.arg for argument in function.positional]
        given = dict(zip(names, operands, strict=False))
        extra, names = operands[len(names) :], [*names, *(argument.arg for argument in node.args.kwonlyargs)]
        if (extra and not node.args.vararg) or not keywords.keys() <= set(names) - given.keys():
            raise InvalidExpression("the function has no such arguments")
        given = function.defaults | given | dict(keywords)
        if lacking := [name for name in names if name not in given]:
            raise InvalidExpression(f"the call lacks the argument {quoted(self.syntax.spelling(lacking[0]))}")
        if node.args.vararg:
            given[node.args.vararg.arg] = tuple(extra)
        return self.result(function, given)

    def result(self, function: Function, arguments: dict[str, Value]) -> Value:
        node = function.node
        if node in self.calling:
            raise InvalidExpression("recursion is refused; write a `for` loop over a range")
        self.calling.append(node)
        typed, self.trace.typed = self.trace.typed, True
        scope = function.scope.new_child(arguments)
        if isinstance(node, ast.Lambda):
            value = self.value(node.body, scope)
        else:
            ending = self.block(node.body, scope)
            value = ending.value if ending else None
        self.calling.pop()
        self.trace.typed = typed
        return value
