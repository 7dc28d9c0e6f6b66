"""A request's derived quantities: from their formulas to trees, and from their estimates to a reply."""

from typing import Any

from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.spread import SHARED
from srgrad_engine.errors import InvalidExpression, Refusal, quoted
from srgrad_engine.operators.terms import PARAM, VAR
from srgrad_engine.uncertainty.intervals import Uncertainty
from srgrad_engine.uncertainty.report import Reports
from srgrad_service.operations.context import Context
from srgrad_service.operations.items import reading_for
from srgrad_service.operations.warnings import in_words
from srgrad_service.wire.replies import FitWarning
from srgrad_service.wire.requests import FitOptions, ReportOptions


def uncertainty_of(context: Context, request: FitOptions | ReportOptions) -> Uncertainty:
    formulas, trees = request.derived or {}, dict[str, Tree]()
    reading = reading_for(request, request, None)._replace(lift=False)
    found = context.parser.trees(context.setting, list(formulas.values()), reading) if formulas else []
    for name, tree in zip(formulas, found, strict=True):
        if name != name.encode(errors="replace").decode():
            raise InvalidExpression(f"derived: the name {quoted(name)} is not text")
        if isinstance(tree, InvalidExpression):
            raise InvalidExpression(f"in the derived {quoted(name)}, {tree}", tree.position)
        if isinstance(tree, Refusal):
            raise tree
        if is_system(tree) or VAR in tree.tape[:, 0] or PARAM not in tree.tape[:, 0]:
            raise InvalidExpression(
                f"the derived {quoted(name)} must be a formula of parameters, without features"
            )
        trees[name] = tree
    return Uncertainty(
        request.confidence,
        request.errors == "sandwich",
        request.interval_method,
        request.resamples,
        request.seed,
        trees,
    )


def derived_by_item(
    context: Context, found: Reports
) -> tuple[list[dict[str, Any]], dict[int, list[FitWarning]]]:
    """Each item's quantities by name, and the warnings of the items that have any about them."""
    objects: list[dict[str, Any]] = [{} for _ in found.loss]
    codes: dict[int, dict[str, int]] = {}
    for name, (quantity, estimates) in found.derived.items():
        columns = (column.tolist() for column in (quantity.categories, quantity.labels, *estimates))
        for category, label, value, item, error, interval, warning in zip(*columns, strict=True):
            context.deadline.check_overdue()
            labels = None if category == SHARED else context.backends.labels.of(context.dataset, category)
            key = name if labels is None else f"{name}[{labels.ordered[label]}]"
            objects[item][key] = {"value": value, "standard_error": error, "interval": interval}
            if warning:
                codes.setdefault(item, {})[key] = int(warning)
    return objects, {
        item: in_words(bytes(by_name.values()), list(by_name)) for item, by_name in codes.items()
    }
