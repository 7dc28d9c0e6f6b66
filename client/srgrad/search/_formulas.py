"""The search for a formula of one target, from its options to its front."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

import numpy as np
from tqdm import tqdm

from srgrad import Dataset, Fit, InvalidRequest
from srgrad.search._breeding import Breeder, Feature
from srgrad.search._evolution import Evolution, Model, Stage, layers
from srgrad.search._front import Front, chosen, front_of

OPERATORS = "add", "sub", "mul", "div", "pow", "exp", "log", "sqrt", "sin", "cos", "tanh"
SECONDS, MAX_NODES = 10.0, 70
_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "**": "pow"}
# Exploring looks for a short law on few rows, and starts again when it stalls. Refining goes on from all that
# it found, and has the share of the search that is not left for pruning.
_EXPLORING = Stage(rows=100, steps=16, nodes=30, afresh=0.25, parsimony=0.25)
_REFINING = Stage(rows=1500, steps=8, nodes=MAX_NODES, afresh=0.05, parsimony=0.003)
_END_OF_EXPLORING, _END_OF_REFINING, _PRUNED_ROWS = 0.45, 0.9, 5000
# A run has stalled after so many generations in which its loss has not fallen to this share.
_PATIENCE, _GAIN = 8, 0.7
# A loss below this share of that of predicting 0 is exact. The search then has so many generations to shorten
# it.
_EXACT, _AFTER_EXACT = 1e-20, 4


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


def _refused(detail: str) -> InvalidRequest:
    return InvalidRequest(detail, "invalid_request")


def _operators(data: Dataset, options: SearchOptions) -> tuple[dict[str, int], Any]:
    """The number of operands of each operator, as the service takes it, and the user's own functions."""
    given = options.get("operators") or OPERATORS
    listed = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    own = {
        getattr(one, "__name__", "").strip("<>") + f"_{at}": one
        for at, one in enumerate(listed)
        if callable(one)
    }
    functions = options.get("functions")
    if own and isinstance(functions, str):
        raise _refused("give your own operators as Python functions or as text, and not both")
    functions = {**own, **(functions or {})} if own and not isinstance(functions, str) else functions
    operators = {}
    for name in [_NAMES.get(one, one) for one in listed if isinstance(one, str)] + list(own):
        calls = [f"{name}({', '.join(['0.5'] * count)})" for count in (1, 2, 3)]
        if not name.isidentifier():
            raise _refused(f"operators: {name!r} is no name")
        answers = data.simplify(calls, functions=functions)
        counts = [count for count, answer in enumerate(answers, 1) if not answer.error]
        if not counts:
            raise _refused(f"operators: {answers[0].error}")
        operators[name] = counts[0]
    return operators, functions


def feature_values(data: Dataset, target: str | None = None, rows: Any = None) -> list[Any]:
    """Each feature's values, on these rows or on all."""
    places = [f"x{at}" for at in range(len(data.features))]
    found = data.predict_batch(places, variables="positions", target=target or data.target, rows=rows)
    return [one.predictions for one in found]


def spelled(data: Dataset) -> list[str]:
    """The features' names as a formula must write them."""
    return [
        one.expression
        for one in data.simplify([f"x{at}" for at in range(len(data.features))], variables="positions")
    ]


def _features(data: Dataset, target: str | None) -> list[Feature]:
    return [
        Feature(name, float(np.clip(np.abs(values).mean() or 1, 1e-100, 1e100)), bool((values > 0).all()))
        for name, values in zip(
            spelled(data), feature_values(data, target, {"sample": min(data.rows, _PRUNED_ROWS)}), strict=True
        )
    ]


def _evolve(evolution: Evolution, refining: Stage, done: Callable[[int], float]) -> list[Model]:
    """Explore and then refine. `done` gives the share of the search that so many generations make."""
    found, generations, exact = list[Model](), 0, 0
    record, stalled = math.inf, 0
    while not generations or (done(generations) < _END_OF_REFINING and exact < _AFTER_EXACT):
        if evolution.stage is not refining and not exact:
            if done(generations) >= _END_OF_EXPLORING:
                evolution.begin(refining, layers(found + evolution.models, 100))
            elif stalled > _PATIENCE:
                found, record = found + layers(evolution.models), math.inf
                evolution.begin(evolution.stage, [])
        evolution.step()
        least, generations = (
            min((model.loss for model in evolution.models), default=math.inf),
            generations + 1,
        )
        record, stalled = (least, 0) if least < record - (1 - _GAIN) * abs(least) else (record, stalled + 1)
        exact += least <= evolution.exact
    return layers(evolution.models + found * (evolution.stage is not refining))


def _pruned(data: Dataset, front: list[Model], end: float, **options: Any) -> list[Fit]:
    """Prune a front, and a constant. That stops at the time `end`, so the likely choices go first."""
    models, rows = [Model(math.inf, 1, "t[0]", (0.0,)), *front], min(data.rows, _PRUNED_ROWS)
    options["rows"] = {"sample": rows} if rows < data.rows else None
    best = chosen(
        data.report_batch(
            [model.expression for model in models], [model.theta for model in models], **options
        ),
        rows,
    )
    first, fits = models[max(best - 1, 0) : best + 2], []
    for some in (first, [model for model in models if model not in first]):
        texts, thetas = [model.expression for model in some], [model.theta for model in some]
        timeout = max(0.6 * (end - time.monotonic()), 0.1)
        fits += data.fit_batch(texts, thetas, max_iterations=20, prune=True, timeout=timeout, **options)
    return fits


def find_formulas(data: Dataset, target: str | None = None, **options: Unpack[SearchOptions]) -> Front:
    """Search for formulas of a dataset's target or, if it has several, of the one that is named."""
    started, generations, max_nodes = time.monotonic(), options.get("generations"), options.get("max_nodes")
    seconds, max_nodes = options.get("seconds"), MAX_NODES if max_nodes is None else max_nodes
    for name, value in (("seconds", seconds), ("generations", generations), ("max_nodes", max_nodes)):
        if value is not None and not 0 < value < math.inf:
            raise _refused(f"{name} must be a number above 0, not {value}")
    if not data.features or (target is None and data.target_names[1:]):
        raise _refused("a search needs a feature, and one target; choose that with `target`")
    seconds, loss = seconds or (math.inf if generations else SECONDS), options.get("loss")
    # Without a sigma, these have the same optimum, and only one has a value where a formula is exact.
    loss = "mse" if loss == "gaussian" and (target or data.target) not in data.sigmas else loss
    operators, functions = _operators(data, options)
    notation: dict[str, Any] = {"variables": "names", "target": target, "functions": functions}
    measuring: dict[str, Any] = {"loss": loss, "target": target, "variables": "names"}
    nothing = data.evaluate("0", **measuring).loss
    exact = (
        _EXACT * nothing
        if 0 <= nothing < math.inf and loss in (None, "mse", "sse") and not data.sigmas
        else -math.inf
    )
    breeder = Breeder(_features(data, target), operators, options.get("seed"))
    evolution = Evolution(
        data, breeder, loss, notation, exact, _EXPLORING._replace(nodes=min(max_nodes, _EXPLORING.nodes))
    )
    layout = "{desc}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(
        total=1,
        desc=target and f"{target}: ",
        disable=not options.get("progress"),
        bar_format=layout,
        leave=False,
    ) as bar:

        def done(count: int) -> float:
            share = max(
                (time.monotonic() - started) / seconds, _END_OF_REFINING * (count / (generations or math.inf))
            )
            bar.set_postfix(
                loss=min((model.loss for model in evolution.models), default=math.inf), refresh=False
            )
            bar.update(min(share, 1) - bar.n)
            return share

        models = _evolve(evolution, _REFINING._replace(nodes=max_nodes), done)
        fits = _pruned(data, models, started + seconds, loss=loss, **notation)
    small = [fit for fit in fits if not fit.pruned or fit.pruned.nodes <= max_nodes]
    return front_of(
        data, small, lambda formula: formula.loss <= exact, **measuring
    )
