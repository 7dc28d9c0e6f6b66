"""The search as a scikit-learn regressor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError("SymbolicRegressor needs scikit-learn; install the extra `sklearn`") from error

from srgrad import Client, Dataset
from srgrad.search._formulas import find_formulas
from srgrad.search._options import SearchOptions, with_share
from srgrad.search._plot import picture
from srgrad.search._systems import find_system, temporary


class SymbolicRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Finds a formula for each target. The parameters are those of `SearchOptions`, and the following.

    `url` is a server's; without one the work is done in this process. With `system`, the first column of X is
    the time, and the result is one system of differential equations for all the targets.

    After `fit`, `formula_` is the best formula as text, and `front_` lists the best of each size. For several
    targets that are no system, each is a list with an entry for each target.
    """

    def __init__(
        self,
        *,
        seconds: float | None = None,
        generations: int | None = None,
        operators: Any = None,
        functions: Any = None,
        max_nodes: int | None = None,
        loss: Any = None,
        system: bool = False,
        progress: bool = False,
        url: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.seconds, self.generations, self.operators, self.functions = (
            seconds,
            generations,
            operators,
            functions,
        )
        self.max_nodes, self.loss, self.system, self.progress = max_nodes, loss, system, progress
        self.url, self.random_state = url, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.generations is None or self.seconds is not None
        return tags

    @contextmanager
    def _registered(self, X: Any, y: Any) -> Iterator[tuple[Client, Dataset]]:
        with Client(self.url) if self.url else Client.local() as client:
            columns = dict(zip(self._features, X.T, strict=True)), dict(zip(self._targets, y.T, strict=True))
            with temporary(client, *columns) as data:
                yield client, data

    def fit(self, X: Any, y: Any) -> Self:
        """Search on these rows. They stay in the service only for as long as that takes."""
        named = [str(name) for name in getattr(y, "columns", ())]
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        self._is_a_vector, y = y.ndim == 1, np.asarray(y, np.float64).reshape(len(X), -1)
        self._features = list(getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])]))
        self._targets = named or (["y"] if self._is_a_vector else [f"y{at}" for at in range(y.shape[1])])
        while not set(self._targets).isdisjoint(self._features):
            self._targets = [f"{name}_" for name in self._targets]
        options: Any = {
            name: value for name, value in self.get_params().items() if name in SearchOptions.__annotations__
        }
        options["seed"] = int(check_random_state(self.random_state).randint(2**31))
        with self._registered(X, y) as (client, data):
            if self.system:
                self._fronts = [find_system(client, data, **options)]
            else:
                options = with_share(options, 1 / len(self._targets))
                self._fronts = [find_formulas(data, name, **options) for name in self._targets]
        self._is_a_system = self.system
        self.formula_ = self._for_each([front.best.formula for front in self._fronts])
        self.front_ = self._for_each([front.formulas for front in self._fronts])
        return self

    def _for_each(self, values: list[Any]) -> Any:
        return values if len(values) > 1 else values[0]

    def predict(self, X: Any) -> Any:
        """The best formula's value on each row, which is NaN where it is undefined."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        targets: list[Any] = [None] if self._is_a_system else self._targets
        with self._registered(X[:1], np.zeros((1, len(self._targets)))) as (_, data):
            columns = [
                data.predict(front.best.formula, X=X, variables="names", target=name)
                for front, name in zip(self._fronts, targets, strict=True)
            ]
        return columns[0].ravel() if self._is_a_vector else np.column_stack(columns)

    def sympy(self) -> Any:
        """The best formula as a SymPy expression, or a list of them for several targets."""
        check_is_fitted(self)
        return self._for_each([front.best.sympy() for front in self._fronts])

    def plot(self, X: Any, y: Any) -> Any:
        """A matplotlib figure of the front, and of the best formula against these rows."""
        predictions = self.predict(X)
        features = zip(self._features, np.asarray(X, np.float64).T, strict=True)
        targets = zip(self._targets, np.asarray(y, np.float64).reshape(len(predictions), -1).T, strict=True)
        return picture(self._fronts, dict(features), dict(targets), predictions)
