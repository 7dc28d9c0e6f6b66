"""The names that a program uses without defining them: modules, their constants, and the dataset's own."""

import math
from contextlib import suppress

import numpy as np

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.operators.terms import CONST, leaf
from srgrad_engine.parsing.dialects import module_of, without_module
from srgrad_engine.parsing.macros import INFINITY, NAN
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import External, Number, Value

_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau, "euler_gamma": float(np.euler_gamma)}
_LIMITS = {
    f"finfo.{kind}.{name}": float(getattr(np.finfo(kind), name))
    for kind in ("float32", "float64")
    for name in ("eps", "tiny", "min", "max")
}


def external(name: str) -> Value:
    """What a dotted name of a module stands for."""
    if name == "np" or name.startswith("np."):
        name = f"numpy{name[2:]}"
    bare = without_module(name) if module_of(name) else None
    if (value := _LIMITS.get(name) or _CONSTANTS.get(bare or "")) is not None:
        return Number(leaf(CONST, value), value)
    if bare in ("inf", "nan"):
        return Number(INFINITY, math.inf) if bare == "inf" else Number(NAN, math.nan)
    return None if bare == "newaxis" else External(name)


def undefined(trace: Trace, name: str, starred: list[str]) -> Value:
    """Resolve a name that the program has not defined. `starred` lists the modules imported with a star."""
    with suppress(InvalidExpression):
        return trace.named(name, hints=False)
    dialect = trace.vocabulary.dialect
    if not trace.vocabulary.knows(name):
        if name in ("params", "theta", "p"):
            return trace.theta
        if name == "__name__":
            return "program"
        for module in starred:
            if isinstance(constant := external(f"{module}.{name}"), Number):
                return constant
        # A function may be handed to another, but a name such as `gamma` is far more often a mistake.
        if name in ("float", "int", "bool") or module_of(f"{name}.") or name == "random":
            return external(name)
        if name.islower() and dialect.function(name):
            raise InvalidExpression(
                f"unknown name {quoted(name)}; name a parameter in `parameters`, or write np.{name} for"
                " the function"
            )
    return trace.named(name)
