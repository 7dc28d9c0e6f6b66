"""The search for differential equations: rates are found from the data's slopes, and then integrated."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack
from uuid import uuid4

import numpy as np

from srgrad import Client, Dataset, Fit, InvalidRequest, Report
from srgrad.search._formulas import SECONDS, SearchOptions, feature_values, find_formulas, spelled
from srgrad.search._front import Front, chosen, front_of
from srgrad.search._text import with_parameters

# A slope is that of a polynomial with so many terms, through one of these numbers of neighbouring rows.
_TERMS, _WIDTHS, _MOST_SLOPES = 5, (6, 9, 14, 22, 35, 60), 2000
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


def _smoothed(times: Any, values: Any, at: Any) -> Any:
    """The value and slope at these rows, by the width of window that best predicts a row that is left out."""
    best, least = None, math.inf
    for width in (width for width in _WIDTHS if width <= len(times)):
        rows = np.clip(at - width // 2, 0, len(times) - width)[:, None] + np.arange(width)
        spans = np.ptp(times[rows], axis=1) + 1e-300
        weights = np.linalg.pinv(
            ((times[rows] - times[at, None]) / spans[:, None])[..., None] ** np.arange(_TERMS)
        )
        level, slope = np.einsum("itw,iw->ti", weights[:, :2], values[rows])
        error = np.median(abs(values[at] - level) / np.maximum(1 - weights[:, 0][rows == at[:, None]], 1e-9))
        if error < least:
            best, least = (level, slope / spans), error
    return best


def _slopes(data: Dataset, series: str | None) -> tuple[Any, Any, Any, list[float], float]:
    """Columns of smoothed states, slopes and inputs; each state's start in each series; the first time."""
    times, *inputs = feature_values(data)
    states, count = data.targets().reshape(data.rows, -1), data.categories.get(series or "", 1)
    codes = (
        data.predict(f"t0[`{series}`]", np.arange(count), target=data.target)
        if series
        else np.zeros(data.rows)
    )
    parts, chosen = [], []
    for code in range(count):
        rows = np.flatnonzero((codes == code) & np.isfinite(states).all(axis=1))
        if len(rows) < _WIDTHS[0]:
            raise InvalidRequest(
                f"each series needs {_WIDTHS[0]} rows that show all the states", "invalid_request"
            )
        rows = rows[np.argsort(times[rows], kind="stable")]
        at = np.arange(0, len(rows), 1 + data.rows // _MOST_SLOPES)
        parts.append(np.array([_smoothed(times[rows], state[rows], at) for state in states.T]))
        chosen.append(rows[at])
    levels, slopes = np.concatenate(parts, axis=2).swapaxes(0, 1)
    starts = np.array([part[:, 0, 0] for part in parts]).T.ravel().tolist()
    return levels, slopes, [column[np.concatenate(chosen)] for column in inputs], starts, float(times.min())


def _best_choices(
    fronts: Sequence[Front], fitted: Callable[[list[tuple[str, ...]]], list[Fit]], rows: int
) -> list[tuple[str, ...]]:
    """Try each state's other formulas in turn, and give the best choice of rates with its nearest rivals."""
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
    return rivals_by_size[:4] or [choice]


def find_system(
    client: Client, data: Dataset, series: str | None = None, **options: Unpack[SearchOptions]
) -> Front:
    """Search for differential equations whose states are a dataset's targets.

    The first feature is the time, and any others are inputs. `series` is a category of separate trajectories.
    """
    started, names = time.monotonic(), data.target_names
    seconds = options.get("seconds") or (None if options.get("generations") else SECONDS)
    if not data.features:
        raise InvalidRequest("a system needs a feature for the time", "invalid_request")
    levels, slopes, inputs, starts, first = _slopes(data, series)
    columns = dict(zip([*names, *data.features[1:]], [*levels, *inputs], strict=True))
    each = options | {"seconds": seconds and _SHARE_OF_RATES * seconds / len(names), "loss": None}
    with temporary(
        client,
        columns,
        {f"d{name}/d{data.features[0]}": slope for name, slope in zip(names, slopes, strict=True)},
    ) as rates:
        fronts, states = (
            [find_formulas(rates, name, **each) for name in rates.target_names],
            spelled(rates)[: len(names)],
        )
    initials = [
        f"{state}(first) = t{at}[`{series}`]" if series else f"{state}({first!r}) = t[{at}]"
        for at, state in enumerate(states)
    ]
    shared: dict[str, Any] = {"loss": options.get("loss"), "series": series, "variables": "names"}
    clock = spelled(data)[0]

    def fitted(choices: Sequence[Sequence[str]], **more: Any) -> list[Fit]:
        texts, thetas = [], []
        for choice in choices:
            equations = [f"d{state}/d{clock} = {rate}" for state, rate in zip(states, choice, strict=True)]
            text, theta = with_parameters("; ".join(equations), len(states))
            texts.append("; ".join([text, *initials]))
            thetas.append(starts + theta)
        more["timeout"] = seconds and max((started + seconds - time.monotonic()) / 2, 0.5)
        return data.fit_batch(texts, thetas, report=True, **more, **shared)

    ranked = _best_choices(fronts, lambda choices: fitted(choices, max_iterations=15), data.rows)
    fits = fitted(ranked, max_iterations=30, prune=True)
    return front_of(data, fits, lambda formula: formula.r2 > 1 - 1e-12, starts * bool(series), **shared)
