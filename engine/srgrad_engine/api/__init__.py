"""The one way into the engine. Each function checks a request, estimates its cost, and does no work yet."""

from srgrad_engine.api.describing import (
    Banded,
    Predicted,
    Reported,
    banded_predictions,
    derivatives,
    predictions,
    reports,
)
from srgrad_engine.api.evaluating import Evaluated, evaluations
from srgrad_engine.api.fit_pipeline import OVERTIME, FitOptions, FitResults
from srgrad_engine.api.fitting import fits
from srgrad_engine.api.grouping import GroupFits, Grouping, group_fits, label_rows
from srgrad_engine.api.simplifying import Simplified, simplifications
from srgrad_engine.api.work import Work
from srgrad_engine.evaluation.summary import summary

__all__ = [
    "OVERTIME",
    "Banded",
    "Evaluated",
    "FitOptions",
    "FitResults",
    "GroupFits",
    "Grouping",
    "Predicted",
    "Reported",
    "Simplified",
    "Work",
    "banded_predictions",
    "derivatives",
    "evaluations",
    "fits",
    "group_fits",
    "label_rows",
    "predictions",
    "reports",
    "simplifications",
    "summary",
]
