"""A `Fit` in place of an expression: what each route takes from the request that made it."""

from collections.abc import Mapping
from typing import Any

from srgrad._errors import error_for
from srgrad._options import FitOptions, Intervals, Notation, Theta
from srgrad._results import Fit, Origin

_NOTATION = frozenset(Notation.__annotations__)
_ROWS = frozenset(("rows", "validation_rows"))
_OF_A_LOSS = _NOTATION | {"loss", "rows", "target", "series", "accuracy"}
_OF_A_FIT = _OF_A_LOSS | _ROWS | {"bounds", "fixed", "priors"}
_TAKEN = {
    "trees": _NOTATION,
    "simplify": _NOTATION | {"target"},
    "derivatives": _OF_A_LOSS,
    "evaluate": _OF_A_LOSS | {"priors", "scale"},
    "report": _OF_A_FIT | Intervals.__annotations__.keys() | {"seed"},
    "predict": _OF_A_FIT,
    "fit": frozenset(FitOptions.__annotations__),
}


def origin_of(fit: Fit, theta: Theta | None, route: str, dataset: str, options: Mapping[str, Any]) -> Origin:
    """The parts of a fit's request that a `route` reuses: not its start, nor what the `options` give."""
    if fit.error:
        raise fit.error
    if theta is not None:
        raise error_for("invalid_theta", "a Fit has its own theta; give new rows by name, as X=...")
    if fit._origin is None:
        raise error_for(
            "invalid_request", "this Fit is of a job that was found by its id; give its expression and theta"
        )
    origin, kind = fit._origin, route.partition("/")[0]
    fields = {**origin.shared, **origin.own}
    taken = _TAKEN[kind] - {name for name, value in options.items() if value is not None}
    on_new_rows = options.get("X") is not None and not options.get("bands")
    if dataset != origin.dataset or on_new_rows or "rows" not in taken:
        taken -= _ROWS
    if "rows" in taken and fields.keys() & _ROWS == {"validation_rows"} and "validation_rows" not in taken:
        raise error_for("invalid_request", "this fit left out its `validation_rows`; say which `rows` to use")
    if "priors" in fields and kind == "derivatives":
        raise error_for(
            "invalid_request", "this would leave out the fit's priors; give its expression instead"
        )
    if options.get("bands") and options.get("rows") is not None:
        raise error_for("invalid_request", "bands rest on the fit's own rows; give those to predict as X=...")
    elsewhere = dataset != origin.dataset or options.get("rows") is not None
    item_fields = dict(origin.own) | _by_name(fit, fields)
    item_fields = {name: value for name, value in item_fields.items() if name in taken}
    if fit.scale is not None and kind in ("report", "predict"):
        item_fields["scaled_by"] = fit.scale
    elif fit.scale is not None and ("scale" not in _TAKEN[kind] or (kind == "evaluate" and elsewhere)):
        raise error_for("invalid_request", "this fit has a `scale`; use its formula, which holds that too")
    return Origin(
        dataset,
        origin.model,
        item_fields,
        {name: value for name, value in origin.shared.items() if name in taken},
    )


def _by_name(fit: Fit, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Restate by name the fields whose meaning depended on the form of the fit's start."""
    start, named = fields.get("theta"), {}
    if isinstance(start, Mapping) and not fields.get("parameters"):
        named["parameters"] = list(start)
    if "fixed" in fields and (start is None or len(start) != len(fit.theta)):
        written = list(dict.fromkeys(name.partition("[")[0] for name in fit.names))
        named["fixed"] = [entry if isinstance(entry, str) else written[entry] for entry in fields["fixed"]]
    return named
