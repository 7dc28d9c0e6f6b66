"""The search for differential equations: rates are found from the data's slopes, and then integrated."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack
from uuid import uuid4

import numpy as np

from srgrad import Client, Dataset, Fit, Report
from srgrad.search._formulas import find_formulas
from srgrad.search._front import Front, chosen, front_of
from srgrad.search._options import SearchOptions, seconds_of, spelled, with_share
from srgrad.search._slopes import slopes_of
from srgrad.search._text import renamed, with_parameters

# The rates have this share of the time, and so many of the formulas of each are integrated.
_SHARE_OF_RATES, _CANDIDATES = 0.7, 10
# A trajectory that explains less of the variance has lost the data, as in chaos, and is no judge of its
# rates.
_LEAST_R2 = 0.5


@contextmanager
def temporary(client: Client, features: Mapping[str, Any], targets: Mapping[str, Any]) -> Iterator[Dataset]:
    """A dataset that is deleted afterwards. A spare column gives it an id that nobody else's can have."""
    columns = {**features, **targets, uuid4().hex: np.zeros(len(next(iter(targets.values()))))}
    data = client.register(columns, features=list(features), target=list(targets))
    try:
        yield data
    finally:
        data.delete()


def _best_choices(
    fronts: Sequence[Front], fitted: Callable[[list[tuple[str, ...]]], list[Fit]], rows: int
) -> list[tuple[str, ...]]:
    """Try each state's other formulas in turn, and give the best choice of rates and its rivals, if any."""
    choice = tuple(front.best.formula for front in fronts)
    reports: dict[tuple[str, ...], Report | None] = {}
    sound: dict[tuple[str, ...], Report] = {}
    for state, front in [*enumerate(fronts)] * 2:
        rivals = [one.formula for one in front.formulas if one.nodes <= front.best.nodes + 4][:_CANDIDATES]
        tried = [(*choice[:state], rate, *choice[state + 1 :]) for rate in [*rivals, choice[state]]]
        tried = [one for one in dict.fromkeys(tried) if one not in reports]
        reports |= {one: fit.report for one, fit in zip(tried, fitted(tried), strict=True)}
        sound = {
            one: report for one, report in reports.items() if report and report.metrics["r2"] > _LEAST_R2
        }
        choice = list(sound)[chosen(list(sound.values()), rows)] if sound else choice
    rivals_by_size = sorted(sound, key=lambda one: (one != choice, sound[one].nodes, sound[one].loss))
    return rivals_by_size[:4]


def _equations(states: Sequence[str], clock: str, rates: Sequence[str]) -> str:
    """The statements of a system. Where a rate names values that it uses twice, those become its own."""
    statements = []
    for at, (state, rate) in enumerate(zip(states, rates, strict=True)):
        names = [statement.partition(" = ")[0] for statement in rate.split("; ")[:-1]]
        *named, last = renamed(rate, {name: f"{name}_of_{at}" for name in names}).split("; ")
        statements += [*named, f"d{state}/d{clock} = {last}"]
    return "; ".join(statements)


def find_system(
    client: Client, data: Dataset, series: str | None = None, **options: Unpack[SearchOptions]
) -> Front:
    """Search for differential equations whose states are a dataset's targets.

    The first feature is the time, and any others are inputs. `series` is a category of separate trajectories.
    """
    end, names = time.monotonic() + seconds_of(options), data.target_names
    found, each = slopes_of(data, series), with_share(options, _SHARE_OF_RATES / len(names)) | {"loss": None}
    columns = dict(zip([*names, *data.features[1:]], [*found.states, *found.inputs], strict=True))
    slopes = {f"d{name}/d{data.features[0]}": slope for name, slope in zip(names, found.slopes, strict=True)}
    with temporary(client, columns, slopes) as rates:
        fronts = [find_formulas(rates, name, **each) for name in slopes]
        states, clock = spelled(rates)[: len(names)], spelled(data)[0]
    initials = "; ".join(
        f"{state}(first) = t{at}[`{series}`]" if series else f"{state}({found.first_time!r}) = t[{at}]"
        for at, state in enumerate(states)
    )
    shared: dict[str, Any] = {"loss": options.get("loss"), "series": series, "variables": "names"}

    def fitted(choices: Sequence[Sequence[str]], held: bool = False, **more: Any) -> list[Fit]:
        lifted = [with_parameters(_equations(states, clock, choice), len(states)) for choice in choices]
        texts, thetas = (
            [f"{text}; {initials}" for text, _ in lifted],
            [found.starts + own for _, own in lifted],
        )
        more |= {
            "timeout": max((end - time.monotonic()) / 2, 0.5),
            "fixed": list(range(len(thetas[0]))) if held else None,
        }
        return data.fit_batch(texts, thetas, report=True, **more, **shared)

    if ranked := _best_choices(fronts, lambda choices: fitted(choices, max_iterations=15), data.rows):
        fits = fitted(ranked, max_iterations=30, prune=True)
    else:
        fits = fitted([[front.best.formula for front in fronts]], held=True, prune=True)
    return front_of(data, fits, lambda formula: formula.r2 > 1 - 1e-12, found.starts * bool(series), **shared)
