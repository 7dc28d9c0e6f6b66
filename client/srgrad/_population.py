"""Many models that are asked about again and again, with arrays in and out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from srgrad._arrow import Rows, numbers_in, vectors
from srgrad._errors import SrgradError, error_for, error_from
from srgrad._expressions import item, items
from srgrad._frames import new_rows
from srgrad._operators import Operators
from srgrad._options import BatchOptions, EvaluateOptions, Floats, LossOptions, on_the_wire
from srgrad._requests import BATCH_ITEMS, Requests, in_parts
from srgrad._results import Tree

_TAKEN = {
    "evaluate": EvaluateOptions.__annotations__.keys() - {"gradient"},
    "fit": BatchOptions.__annotations__.keys(),
    "predict": LossOptions.__annotations__.keys(),
}


class Population:
    """Many models on one dataset, from `Dataset.population`.

    Thetas are a matrix with a row for each model, padded with zeros; `sizes` says how many entries each one
    has. A model that is refused, or not finite, has an infinite loss. After each call, `errors` has the
    reason for each that was refused, by its place.
    """

    def __init__(
        self, dataset: Any, requests: Requests, expressions: Iterable[object], options: Mapping[str, Any]
    ) -> None:
        if unknown := sorted(options.keys() - _TAKEN["fit"]):
            raise error_for("invalid_request", f"unknown field {unknown[0]!r}")
        _refuse_scale(options)
        self._dataset, self._requests = dataset, requests
        self._models = [model for model, _ in items(expressions, None)]
        operators = Operators(options.get("functions"), dataset.features)
        entries = [item(model, None, operators) for model in self._models]
        given = on_the_wire(options, dataset.rows)
        self._fields = {**_notation_of(entries, given), **given, **operators.field}
        self._columns = {
            name: pa.array([entry.get(name) for entry in entries], pa.string())
            for name in ("expression", "tree")
            if any(name in entry for entry in entries)
        }
        self.errors: dict[int, SrgradError] = {}
        trees = [model for model in self._models if isinstance(model, Tree)]
        # Only the service knows how many parameters a text has, or a loss adds.
        if len(trees) == len(self) and isinstance(given.get("loss", ""), str):
            self.sizes = np.array([tree.parameters for tree in trees], np.int64)
        else:
            asked = {name: self._fields[name] for name in self._fields.keys() & _TAKEN["predict"]}
            self.sizes = self._ask("fit", None, asked | {"max_iterations": 0, "restarts": 0}, "theta")[2]

    def __len__(self) -> int:
        return len(self._models)

    def evaluate(self, thetas: ArrayLike) -> tuple[Floats, Floats]:
        """Compute each model's loss, and its gradient as a row of a matrix that is shaped as `thetas`."""
        matrix = self._matrix(thetas)
        losses, gradients, lengths = self._ask("evaluate", matrix, self._taken("evaluate"), "gradient")
        return losses, self._padded(gradients, lengths, matrix.shape[1])

    def fit(self, thetas: ArrayLike | None = None, **options: Unpack[BatchOptions]) -> tuple[Floats, Floats]:
        """Fit each model from its start, or from none. Returns the losses, and the thetas as a matrix."""
        matrix = None if thetas is None else self._matrix(thetas)
        fields = self._fields | on_the_wire(options, self._dataset.rows)
        _refuse_scale(fields)
        losses, found, lengths = self._ask("fit", matrix, fields, "theta")
        return losses, self._padded(
            found, lengths, self.sizes.max(initial=0) if matrix is None else matrix.shape[1]
        )

    def predict(self, thetas: ArrayLike, X: Any = None) -> Floats:
        """Compute a row of predictions for each model: on the dataset's rows, or on the new rows of `X`."""
        fields = self._taken("predict")
        if X is not None:
            rows, labels, _ = new_rows(self._dataset, X, {}, False)
            fields |= {"rows": None, "X": Rows(rows, self._dataset.features), "labels": labels or None}
        _, values, lengths = self._ask("predict", self._matrix(thetas), fields, "predictions")
        count = 1 if fields.get("target") else len(self._dataset.target_names)
        shape = (lengths.max(initial=0) // count, count)[: 1 + (count > 1)]
        if not self.errors:
            return values.reshape(len(self), *shape)
        predictions = np.full((len(self), *shape), np.nan)
        predictions[lengths > 0] = values.reshape(np.count_nonzero(lengths), *shape)
        return predictions

    def _taken(self, route: str) -> dict[str, Any]:
        return {name: value for name, value in self._fields.items() if name in _TAKEN[route]}

    def _matrix(self, thetas: ArrayLike) -> Floats:
        matrix, widest = np.asarray(thetas, np.float64), self.sizes.max(initial=0)
        if matrix.ndim != 2 or len(matrix) != len(self) or matrix.shape[1] < widest:
            raise error_for(
                "invalid_theta",
                f"thetas needs {len(self):,} rows of {widest:,} entries, not shape {matrix.shape}",
            )
        return matrix

    def _padded(self, values: Floats, lengths: Any, width: int) -> Floats:
        """Lay vectors out as a matrix. A model that was refused has NaN for its entries."""
        matrix = np.zeros((len(self), width))
        matrix[np.arange(width) < lengths[:, None]] = values
        for place in self.errors:
            matrix[place, : self.sizes[place]] = np.nan
        return matrix

    def _ask(
        self, route: str, thetas: Floats | None, fields: Mapping[str, Any], name: str
    ) -> tuple[Floats, Floats, Any]:
        """Return any losses, the vectors of the field of this `name` end to end, and their lengths."""
        columns = self._columns
        if thetas is not None:
            given = thetas[np.arange(thetas.shape[1]) < self.sizes[:, None]]
            columns = columns | {"theta": vectors(given, np.append(0, np.cumsum(self.sizes)))}

        def send(places: Sequence[int]) -> Any:
            some = {name: column.slice(places[0], len(places)) for name, column in columns.items()}
            return self._requests.post_columns(f"{route}/batch", fields, some)["results"]

        for last_try in (False, True):
            parts = list(in_parts(range(len(self)), BATCH_ITEMS, send)) if len(self) else []
            self._note_errors([part.column("error") for part in parts])
            expired = {
                self._models[at] for at, error in self.errors.items() if error.code == "tree_not_found"
            }
            if last_try or not expired:
                break
            for tree in expired:
                assert isinstance(tree, Tree)
                self._requests.post_again(tree)
        lists = [part.column(name) for part in parts]
        losses = _joined([numbers_in(part.column("loss")) for part in parts if route != "predict"])
        lengths = _joined([np.diff(column.offsets) for column in lists]).astype(np.int64)
        return (
            np.where(np.isnan(losses), np.inf, losses),
            _joined([numbers_in(column.flatten()) for column in lists]),
            lengths,
        )

    def _note_errors(self, columns: list[Any]) -> None:
        failed = any(column.null_count < len(column) for column in columns)
        listed = pa.chunked_array(columns).to_pylist() if failed else ()
        self.errors = {place: error_from(error) for place, error in enumerate(listed) if error}


def _refuse_scale(options: Mapping[str, Any]) -> None:
    if options.get("scale"):
        raise error_for("invalid_request", "a population has no place for `scale`; use `fit_batch`")


def _joined(parts: list[Any]) -> Floats:
    return np.concatenate(parts) if parts else np.empty(0)


def _notation_of(entries: list[dict[str, Any]], given: Mapping[str, Any]) -> dict[str, Any]:
    """What the types of the models say of their notation. All must be text or `Tree`s, and agree on it."""
    if not all(isinstance(entry.get("expression", ""), str) for entry in entries):
        raise error_for(
            "invalid_expression", "compile nested trees and postfix lists before they join a population"
        )
    names = [name for name in ("dialect", "variables") if name not in given]
    kinds = {tuple(map(entry.get, names)) for entry in entries if "expression" in entry}
    if len(kinds) > 1:
        raise error_for(
            "invalid_request", "the models of a population must be in one notation; compile the others"
        )
    return {name: value for kind in kinds for name, value in zip(names, kind, strict=True) if value}
