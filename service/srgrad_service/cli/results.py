"""One fit or evaluation, for people and as JSON."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import click

from srgrad import Dataset, Evaluation, Fit, Report
from srgrad_engine.parsing.systems import IS_A_SYSTEM
from srgrad_service.cli.links import equation
from srgrad_service.cli.tables import number, print_table, printable


def plain(result: Evaluation | Report) -> dict[str, Any]:
    """A result's fields as a dictionary for JSON."""
    values = {field.name: getattr(result, field.name) for field in fields(result) if field.repr}
    if error := values.get("error"):
        return {"status": "error", "error": {"code": error.code, "detail": error.detail}}
    values = {name: value for name, value in values.items() if name not in ("names", "derived") or value}
    return {name: value for name, value in values.items() if value is not None or name == "rank"}


def require_finite(result: Evaluation) -> None:
    if result.cause:
        row, expression = result.cause["row"], printable(result.cause["expression"])
        what = {"value": expression, "derivative": f"the derivative of {expression}", "loss": "the loss"}
        if "time" in result.cause:
            raise click.ClickException(
                f"the system blows up, or runs out of steps, at the time {result.cause['time']:g}"
            )
        place = "over all rows together" if row is None else f"on row {row}"
        raise click.ClickException(f"{what[result.cause['of']]} is not finite {place}")


def warn(warnings: Iterable[Mapping[str, str]], prefix: str = "", err: bool = False) -> None:
    for warning in warnings:
        click.echo(f"{prefix}Warning ({warning['code']}): {printable(warning['detail'])}.", err=err)


def _interval(low: float, high: float) -> str:
    ends = number(low, 5, "?"), number(high, 5, "?")
    return "-" if ends == ("?", "?") else " to ".join(ends)


def describe(
    found: Fit, report: Report, dataset: Dataset, targets: list[str], loss: object, interval: str
) -> None:
    formula = printable(equation(found.formula, targets, loss))
    click.echo(
        (formula.replace("; ", "\n") if targets[1:] or IS_A_SYSTEM.search(formula) else formula) + "\n"
    )
    rows = [
        (name, number(value, 10), number(error, 4), _interval(low, high))
        for name, value, error, (low, high) in zip(
            found.names, found.theta, report.standard_errors, report.intervals, strict=True
        )
    ]
    rows += [
        (name, number(one.value, 10), number(one.standard_error, 4), _interval(*one.interval))
        for name, one in report.derived.items()
    ]
    print_table(["parameter", "value", "standard error", interval], rows)
    warn(found.warnings)
    said = {"fixed", *(warning["code"] for warning in found.warnings)}
    warn(warning for warning in report.warnings if warning["code"] not in said)
    click.echo()
    roles = {"target": targets, "sigma": map(dataset.sigmas.get, targets), "weights": [dataset.weights]}
    lines = [(role, text) for role, names in roles.items() if (text := ", ".join(filter(None, names)))]
    lines.append(("loss", f"{number(found.loss)} ({report.loss_name})"))
    if found.pruned:
        lines += [("pruned", found.pruned.formula), ("pruned loss", number(found.pruned.loss))]
    if not math.isnan(report.chi_square):
        test = f"{number(report.chi_square)} on {number(report.dof)} degrees of freedom"
        lines.append(("chi-square", test + f", p = {report.p_value:.3g}" * math.isfinite(report.p_value)))
    figures = {**report.metrics, "aic": report.aic, "bic": report.bic, "mdl": report.mdl}
    stop = ("stop", f"{found.stop} after {found.iterations} iteration{'s' * (found.iterations != 1)}")
    print_table([], [*lines, *((name, number(value)) for name, value in figures.items()), stop])
