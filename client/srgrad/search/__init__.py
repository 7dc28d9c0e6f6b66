"""Symbolic regression: a search that drives a local or a remote service through the client's public API.

`SymbolicRegressor` is here too, if scikit-learn is installed.
"""

from typing import TYPE_CHECKING, Any

from srgrad.search._formulas import find_formulas
from srgrad.search._front import Formula, Front
from srgrad.search._options import OPERATORS, SearchOptions
from srgrad.search._systems import find_system

if TYPE_CHECKING:
    from srgrad.search._regressor import SymbolicRegressor as SymbolicRegressor

__all__ = ["OPERATORS", "Formula", "Front", "SearchOptions", "find_formulas", "find_system"]


def __getattr__(name: str) -> Any:
    if name != "SymbolicRegressor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from srgrad.search._regressor import SymbolicRegressor

    return SymbolicRegressor
