"""pyoperon's own search, with the operators of ours."""

from typing import Any

import numpy as np
from pyoperon.sklearn import SymbolicRegressor

from srgrad.search import OPERATORS

SETTINGS: dict[str, dict[str, Any]] = {
    "Operon, otherwise at its defaults": {},
    "Operon, 5 LM steps": {"optimizer_iterations": 5},
    "Operon, 5 LM steps and a front": {"optimizer_iterations": 5, "objectives": ["r2", "length"]},
}


def operon_formulas(rows: np.ndarray, seconds: int, seed: int, **settings: Any) -> list[str]:
    """Its front for the rows' last column, in the `operon` dialect, from the least training error up."""
    regressor = SymbolicRegressor(
        allowed_symbols=",".join([*OPERATORS, "constant", "variable"]),
        generations=10**6,
        max_evaluations=10**12,
        max_time=seconds,
        random_state=seed,
        **settings,
    ).fit(rows[:, :-1], rows[:, -1])
    front = sorted(
        regressor.pareto_front_, key=lambda model: np.nan_to_num(model["mean_squared_error"], nan=np.inf)
    )
    return [regressor.get_model_string(model["tree"], 9) for model in front]
