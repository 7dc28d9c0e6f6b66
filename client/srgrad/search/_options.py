"""A search's options, and what it asks the service about its operators and its features."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import numpy as np

from srgrad import Dataset, InvalidRequest
from srgrad.search._breeding import Feature

OPERATORS = "add", "sub", "mul", "div", "pow", "exp", "log", "sqrt", "sin", "cos", "tanh"
SECONDS, MAX_NODES = 10.0, 70
_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "**": "pow"}
_SAMPLED_ROWS = 5000


class SearchOptions(TypedDict, total=False):
    """The keywords of a search. It ends after `seconds` or `generations`, and without either after 10 s.

    `operators` are names, such as "add" or "+", and Python functions; `functions` is the text of any that are
    named. With `generations` alone and a `seed`, a search gives the same result every time.
    """

    seconds: float | None
    generations: int | None
    operators: Iterable[str | Callable[..., Any]] | None
    functions: str | Mapping[str, Callable[..., Any]] | None
    max_nodes: int | None
    loss: str | Mapping[str, Any] | None
    seed: int | None
    progress: bool


def refused(detail: str) -> InvalidRequest:
    return InvalidRequest(detail, "invalid_request")


def seconds_of(options: Mapping[str, Any]) -> float:
    """Check the options, and give the time that they allow, which may be infinite."""
    if unknown := sorted(options.keys() - SearchOptions.__annotations__.keys()):
        raise refused(f"a search has no option {unknown[0]!r}")
    for name in ("seconds", "generations", "max_nodes"):
        if options.get(name) is not None and not 0 < options[name] < math.inf:
            raise refused(f"{name} must be a number above 0, not {options[name]}")
    return float(options.get("seconds") or (math.inf if options.get("generations") else SECONDS))


def with_share(options: SearchOptions, share: float) -> SearchOptions:
    """The same options, with a share of their time."""
    seconds = seconds_of(options)
    return options | {"seconds": share * seconds} if seconds < math.inf else options


def operators_of(data: Dataset, options: SearchOptions) -> tuple[dict[str, int], Any]:
    """The number of operands of each operator, as the service takes it, and the user's own functions."""
    given, functions = options.get("operators") or OPERATORS, options.get("functions")
    listed = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    if own := {f"own_{at}": one for at, one in enumerate(listed) if callable(one)}:
        if isinstance(functions, str):
            raise refused("give your own operators as Python functions or as text, and not both")
        functions = {**own, **(functions or {})}
    operators = {}
    for name in [*(_NAMES.get(one, one) for one in listed if isinstance(one, str)), *own]:
        if not name.isidentifier():
            raise refused(f"operators: {name!r} is no name")
        calls = [f"{name}({', '.join(['0.5'] * count)})" for count in (1, 2, 3)]
        errors = [answer.error for answer in data.simplify(calls, functions=functions)]
        if all(errors):
            raise refused(f"operators: {errors[0]}")
        operators[name] = 1 + errors.index(None)
    return operators, functions


def _places(data: Dataset) -> list[str]:
    return [f"x{at}" for at in range(len(data.features))]


def feature_values(data: Dataset, rows: Any = None) -> list[Any]:
    """Each feature's values, on these rows or on all."""
    found = data.predict_batch(_places(data), variables="positions", target=data.target, rows=rows)
    return [one.predictions for one in found]


def spelled(data: Dataset) -> list[str]:
    """The features' names as a formula must write them."""
    return [one.expression for one in data.simplify(_places(data), variables="positions")]


def features_of(data: Dataset) -> list[Feature]:
    columns = feature_values(data, {"sample": min(data.rows, _SAMPLED_ROWS)})
    return [
        Feature(name, float(np.clip(np.abs(values).mean() or 1, 1e-100, 1e100)), bool((values > 0).all()))
        for name, values in zip(spelled(data), columns, strict=True)
    ]
