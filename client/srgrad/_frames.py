"""The names and row labels of what a user passes, which a plain array of its values would lose."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from srgrad._errors import error_for
from srgrad._options import Floats

_TIMES = np.datetime64, np.timedelta64, date, timedelta


def column_names(data: Any) -> list[Any] | None:
    """Of a frame, a mapping or a record array."""
    if isinstance(data, Mapping):
        return list(data)
    if hasattr(data, "columns"):
        return list(data.column_names if hasattr(data, "num_columns") else data.columns)
    names = getattr(getattr(data, "dtype", None), "names", None)
    return list(names) if names else None


def _feature_columns(names: list[Any], features: Sequence[str]) -> list[Any]:
    """By name, and by position only if one side has no names of its own."""
    by_text = {str(name): name for name in names}
    absent = [feature for feature in features if feature not in by_text]
    if features and not absent:
        return [by_text[feature] for feature in features]
    if names == list(range(len(names))) or absent == [f"x{at}" for at in range(len(features))]:
        return names
    raise error_for("invalid_request", f"X has no column {absent[0]!r}, which is a feature")


def _numbers(values: Any, unit: str = "") -> Floats:
    """NumPy would count a date's ticks, drop an imaginary part, and read what a mask hides.

    Dates and durations are taken only for a feature that is known to have their `unit`.
    """
    array = np.asanyarray(values)
    if array.dtype.kind == "M" and unit.startswith("days"):
        return np.asarray((array - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    if array.dtype.kind == "m" and unit == "seconds":
        return np.asarray(array / np.timedelta64(1, "s"))
    if array.dtype.kind in "mMc" or (
        array.dtype == object and any(isinstance(each, _TIMES) for each in array.flat)
    ):
        raise TypeError("it holds dates, durations or complex numbers; give them in the dataset's own unit")
    return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))


def feature_rows(data: Any, features: Sequence[str], units: Mapping[str, str]) -> Floats:
    """Rows × features."""
    names = column_names(data)
    if names:
        names = _feature_columns(names, features)
    try:
        if names:
            return np.array([_numbers(data[name], units.get(str(name), "")) for name in names]).T
        rows = _numbers(data, units.get(features[0], "") if len(features) == 1 else "")
    except (ValueError, TypeError) as error:
        raise error_for("invalid_request", f"X is not a table of numbers: {error}") from None
    return rows[:, None] if rows.ndim == 1 and len(features) == 1 else rows


def _index(data: Any) -> Any:
    """pandas' row labels, or None. A list has a method of that name."""
    index = getattr(data, "index", None)
    return index if hasattr(index, "names") else None


def require_one_order(parts: Iterable[Any]) -> None:
    """pandas would pair shuffled labels by label and NumPy by position, so neither is assumed."""
    indexes = [index for index in map(_index, parts) if index is not None]
    for one, other in pairwise(indexes):
        if not one.equals(other) and set(one) == set(other):
            raise error_for(
                "invalid_dataset",
                "the pandas indexes hold the same labels in different orders; align them with .loc, or pair"
                " the rows by position with .to_numpy()",
            )


def with_index_columns(data: Any, wanted: Collection[Any]) -> Any:
    """A level of a pandas index becomes a column if it is given a role."""
    index = _index(data)
    if index is None or not hasattr(data, "columns"):
        return data
    levels = [
        name for name in index.names if name is not None and name in wanted and name not in data.columns
    ]
    return data.reset_index(levels) if levels else data


def new_rows(
    dataset: Any, X: Any, options: Mapping[str, Any], bands: bool
) -> tuple[Floats, dict[str, list[Any]], dict[str, Floats]]:
    """The rows to predict, their labels, and any weights and sigma: from the options, or else from X."""
    names = column_names(X) or ()
    given = {name: X[name] for name in dataset.categories if name in names} | dict(
        options.get("labels") or {}
    )
    labels = {name: np.asarray(column, object).tolist() for name, column in given.items()}
    rows, noise, width = feature_rows(X, dataset.features, dataset.units), {}, len(dataset.features)
    if not rows.size and rows.ndim == 1:
        rows = rows.reshape(0, width)
    if rows.shape[1:] != (width,):
        raise error_for("invalid_request", f"X has shape {rows.shape}, and the dataset has {width} features")
    for role, name in (("weights", dataset.weights), ("sigma", dataset.sigma)):
        values = options.get(role)
        values = X[name] if values is None and bands and name in names else values
        if values is not None:
            noise[role] = (
                np.full(len(rows), float(values)) if np.ndim(values) == 0 else np.array(values, np.float64)
            )
    return rows, labels, noise
