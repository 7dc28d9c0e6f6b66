"""The search for a formula of one target: it explores, refines, and prunes its front."""

import math
import time
from collections.abc import Callable
from itertools import chain
from typing import Any, Unpack

from tqdm import tqdm

from srgrad import Dataset, Fit
from srgrad.search._breeding import Breeder
from srgrad.search._evolution import Evolution, Model, Stage, layers
from srgrad.search._front import Front, chosen, front_of
from srgrad.search._options import MAX_NODES, SearchOptions, features_of, operators_of, refused, seconds_of

# Exploring looks for a short law on few rows, and starts again when it stalls. Refining goes on from all that
# it found. Each ends at a share of the search, whose rest is for pruning.
_EXPLORING = Stage(rows=70, steps=22, nodes=30, afresh=0.45, parsimony=0.35)
_REFINING = Stage(rows=1500, steps=8, nodes=MAX_NODES, afresh=0.05, parsimony=0.003)
_END_OF_EXPLORING, _END_OF_REFINING, _PRUNED_ROWS = 0.75, 0.9, 5000
# A run has stalled after so many generations in which its loss has not fallen by this share of itself.
_PATIENCE, _GAIN = 5, 0.5
# A run that leaves this share of the loss has met noise, unless it leaves so much that it has found nothing.
# So have two runs whose losses differ by less than this share.
_MUCH_NOISE, _MOST_NOISE, _AGREEMENT = 0.04, 0.4, 0.4
# A loss below this share of that of predicting 0 is exact. So many more generations may shorten its formula.
_EXACT, _AFTER_EXACT = 1e-20, 4
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}{postfix}"


def _is_noise_left(runs: list[list[Model]]) -> bool:
    """Whether the best run leaves much of its smallest formula's loss, or ends where the next best does."""
    ends = sorted((min(run).loss, run[0].loss) for run in runs)
    if not ends or ends[0][0] > _MOST_NOISE * ends[0][1] > 0:
        return False
    (least, first), *others = ends
    return least > _MUCH_NOISE * first > 0 or any(
        loss - least < _AGREEMENT * abs(least) for loss, _ in others
    )


def _evolve(evolution: Evolution, refining: Stage, done: Callable[[int], float]) -> list[Model]:
    """Explore and then refine. `done` gives the share of the search that so many generations make."""
    runs, generations, exact = list[list[Model]](), 0, 0
    record, stalled = math.inf, 0
    while True:
        evolution.step()
        least, generations = evolution.least, generations + 1
        record, stalled = (least, 0) if least < record - _GAIN * abs(least) else (record, stalled + 1)
        exact, share = exact + (least <= evolution.exact), done(generations)
        if share >= _END_OF_REFINING or exact == _AFTER_EXACT:
            return layers(chain(evolution.models, *runs))
        if evolution.stage is refining or exact:
            continue
        if evolution.models and (stalled > _PATIENCE or share >= _END_OF_EXPLORING):
            runs, record = [*runs, layers(evolution.models, 50)], math.inf
            evolution.begin(evolution.stage, [])
        if share >= _END_OF_EXPLORING or _is_noise_left(runs):
            evolution.begin(refining, layers(chain(*runs), 100))
            runs = []


def _pruned(data: Dataset, front: list[Model], end: float, **options: Any) -> list[Fit]:
    """Prune a front, and a constant. That stops at the time `end`, so the likely choices go first."""

    def columns(some: list[Model]) -> tuple[list[str], list[tuple[float, ...]]]:
        return [model.expression for model in some], [model.theta for model in some]

    models, rows = [Model(math.inf, 1, "t[0]", (0.0,)), *front], min(data.rows, _PRUNED_ROWS)
    options["rows"] = {"sample": rows} if rows < data.rows else None
    best = chosen(data.report_batch(*columns(models), **options), rows)
    first, fits = models[max(best - 1, 0) : best + 2], []
    for some in (first, [model for model in models if model not in first]):
        timeout = max(0.6 * (end - time.monotonic()), 0.1)
        fits += data.fit_batch(*columns(some), max_iterations=20, prune=True, timeout=timeout, **options)
    return fits


def find_formulas(data: Dataset, target: str | None = None, **options: Unpack[SearchOptions]) -> Front:
    """Search for formulas of a dataset's target or, if it has several, of the one that is named."""
    started, seconds, generations = (
        time.monotonic(),
        seconds_of(options),
        options.get("generations") or math.inf,
    )
    if not data.features or (target is None and data.target_names[1:]):
        raise refused("a search needs a feature, and one target; choose that with `target`")
    loss, has_sigma = options.get("loss"), (target or data.target) in data.sigmas
    # Without a sigma, these have the same optimum, and only one has a value where a formula is exact.
    loss = "mse" if loss in (None, "gaussian") and not has_sigma else loss
    (operators, functions), max_nodes = operators_of(data, options), options.get("max_nodes") or MAX_NODES
    notation: dict[str, Any] = {"variables": "names", "target": target, "functions": functions}
    measuring: dict[str, Any] = {"variables": "names", "target": target, "loss": loss}
    nothing = data.evaluate("0", **measuring).loss
    exact = _EXACT * nothing if loss in ("mse", "sse") and nothing < math.inf else -math.inf
    breeder = Breeder(features_of(data), operators, options.get("seed"))
    exploring = _EXPLORING._replace(nodes=min(max_nodes, _EXPLORING.nodes))
    evolution = Evolution(data, breeder, loss, notation, exact, exploring)
    with tqdm(total=1, disable=not options.get("progress"), bar_format=_BAR, leave=False) as bar:

        def done(count: int) -> float:
            share = max((time.monotonic() - started) / seconds, _END_OF_REFINING * (count / generations))
            bar.set_postfix(loss=evolution.least, refresh=False)
            bar.update(min(share, 1) - bar.n)
            return share

        models = _evolve(evolution, _REFINING._replace(nodes=max_nodes), done)
        fits = _pruned(data, models, started + seconds, loss=loss, **notation)
    small = [fit for fit in fits if not fit.pruned or fit.pruned.nodes <= max_nodes]
    return front_of(data, small, lambda formula: formula.loss <= exact, **measuring)
