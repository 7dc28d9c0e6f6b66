"""A search's own operators, as the text of a request's `functions`."""

import keyword
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from srgrad._errors import SrgradError, error_for
from srgrad._functions import definitions_of


def _scoped(name: str, function: object) -> str:
    """Text that gives the function this name. What it uses stays in a scope of its own."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise error_for("invalid_request", f"functions: {name!r} is not a name that an expression can call")
    try:
        body = textwrap.indent(definitions_of("_function", function), "    ")
    except SrgradError as error:
        raise error_for(
            error.code, f"cannot send {name}: {error.detail}; give its `def` as text in `functions`"
        ) from None
    return f"def _scope():\n{body}\n    return _function\n{name} = _scope()"


class Operators:
    """The functions that one request sends: those `given`, and those found in its gplearn programs.

    They are given as text, as a mapping of names to functions, or as DEAP's primitive set, some of whose
    `terminals` are written otherwise in a request.
    """

    def __init__(self, given: Any, features: Sequence[str]) -> None:
        self.given = given is not None
        self.terminals: dict[str, str] = {}
        self._texts: list[str] = []
        self._names: dict[int, str] = {}
        if isinstance(given, str):
            self._texts.append(given)
        elif isinstance(given, Mapping):
            self._texts += (_scoped(str(name), function) for name, function in given.items())
        elif hasattr(given, "context") and hasattr(given, "primitives"):
            self._add_primitive_set(given, features)
        elif given is not None:
            raise error_for(
                "invalid_request",
                "functions: give text, a mapping of names to functions, or DEAP's primitive set",
            )
        self._supplied = "\n".join(self._texts)

    def _add_primitive_set(self, primitives: Any, features: Sequence[str]) -> None:
        """Add the functions, constants and arguments of DEAP's primitive set.

        A named constant becomes a function that ignores its operand, so that it is never lifted.
        The arguments are the features in their order, unless each has the name of a named column.
        """
        unnamed = all(name == f"x{place}" for place, name in enumerate(features))
        if unnamed or not set(primitives.arguments) <= set(features):
            renamed = ((name, f"ARG{place}") for place, name in enumerate(primitives.arguments))
            self.terminals |= {name: positional for name, positional in renamed if name != positional}
        for name, value in primitives.context.items():
            if callable(value):
                self._texts.append(_scoped(name, value))
            elif name != "__builtins__" and name.isidentifier() and name not in ("True", "False"):
                self._texts.append(f"def {name}(_):\n    {definitions_of('value', value)}\n    return value")
                self.terminals[name] = f"{name}(0)"

    def name_for(self, node: Any) -> str:
        """The name to call a gplearn node by: its own if it is built in or was given, else a new one."""
        if id(node) not in self._names:
            built_in = vars(sys.modules["gplearn.functions"]).get("_function_map", {}).values()
            known = any(node.function is each.function and node.name == each.name for each in built_in)
            name = node.name
            if not known and not re.search(rf"^(def )?{re.escape(name)} *[(=]", self._supplied, re.MULTILINE):
                stem = re.sub(r"\W|^(?=\d)", "_", name)
                source = _scoped(f"{stem}_", node.function).encode()
                name = f"{stem}_{blake2b(source, digest_size=6).hexdigest()}"
                self._texts.append(_scoped(name, node.function))
            self._names[id(node)] = name
        return self._names[id(node)]

    @property
    def field(self) -> dict[str, str]:
        """The request's `functions` field, to be read once all its expressions have been written."""
        return {"functions": "\n".join(dict.fromkeys(self._texts))} if self.given or self._texts else {}
