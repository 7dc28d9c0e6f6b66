"""srgrad fit on a file of formulas."""

import math
from typing import Any, NamedTuple

import click

from srgrad import Dataset, Fit, Report
from srgrad_service.cli.links import modelled
from srgrad_service.cli.options import chosen_targets, write_json
from srgrad_service.cli.results import plain, warn
from srgrad_service.cli.tables import number, print_table, printable

ORDERS = "loss", "mdl", "bic", "aic", "nodes"


class _Entry(NamedTuple):
    """A formula that has a finite fit."""

    line: int
    fit: Fit
    report: Report


def _pareto_front(entries: list[_Entry]) -> set[int]:
    """The lines whose loss is below that of every smaller formula, and the least of their own size."""
    front, least = set(), math.inf
    for entry in sorted(entries, key=lambda entry: (entry.report.nodes, entry.fit.loss)):
        if entry.fit.loss + 1e-9 * abs(entry.fit.loss) < least:
            front.add(entry.line)
            least = entry.fit.loss
    return front


def rank(
    dataset: Dataset,
    formulas: dict[int, str],
    theta: list[float | None] | None,
    options: dict[str, Any],
    order: str,
    top: int,
    as_json: bool,
) -> Fit:
    """Fit each formula, by its line, and print them in order. Gives the best."""
    starts: list[Any] = [theta] * len(formulas)
    job = dataset.submit(formulas.values(), starts, formula=True, report=True, **options)
    try:
        fits: dict[int, Fit] = dict(zip(formulas, job.wait(progress=not as_json), strict=True))
    except KeyboardInterrupt:
        job.cancel()
        raise
    entries = [
        _Entry(line, fit, fit.report) for line, fit in fits.items() if fit.status == "ok" and fit.report
    ]
    front = _pareto_front(entries)
    failed = {line: fit for line, fit in fits.items() if fit.status != "ok"}
    if entries and all(math.isnan(getattr(entry.report, order)) for entry in entries):
        raise click.ClickException(f"--sort {order} needs least squares or a likelihood as the loss")
    entries.sort(
        key=lambda entry: (
            math.inf if math.isnan(key := getattr(entry.report, order)) else key,
            entry.fit.loss,
        )
    )
    if as_json:
        figures = {line: {name: getattr(report, name) for name in ORDERS} for line, _, report in entries}
        write_json(
            [
                {
                    "line": line,
                    "expression": formulas[line],
                    "target": ", ".join(chosen_targets(dataset, options)),
                    "pareto": line in front,
                }
                | figures.get(line, {})
                | {name: value for name, value in plain(fits[line]).items() if name != "report"}
                for line in [*figures, *failed]
            ]
        )
    else:
        _show(entries, front, formulas, modelled(chosen_targets(dataset, options), options["loss"]), top)
        for line, found in failed.items():
            click.echo(
                f"line {line}: {printable(str(found.error or 'the loss is not finite from any start'))}",
                err=True,
            )
    if not entries:
        raise click.ClickException("none of the formulas could be fitted")
    return entries[0].fit


def _show(entries: list[_Entry], front: set[int], formulas: dict[int, str], target: str, top: int) -> None:
    """Print the `top` formulas, and all of the Pareto front however far down it goes."""
    shown = {place: entry for place, entry in enumerate(entries, 1) if place <= top or entry.line in front}
    rows = [
        (
            str(place),
            str(line),
            *map(number, (fit.loss, report.metrics["r2"], report.bic, report.mdl, report.nodes)),
            "*" * (line in front),
            formulas[line],
            ", ".join(number(value, 6) for value in fit.theta),
        )
        for place, (line, fit, report) in shown.items()
    ]
    if rows:
        print_table(
            [
                "rank",
                "line",
                "loss",
                "r2",
                "bic",
                "mdl",
                "nodes",
                "pareto",
                f"expression for target {printable(target)}",
                "theta",
            ],
            rows,
        )
    for line, fit, _ in shown.values():
        # Most formulas of a list miss something. That is news only of the best.
        best = line == entries[0].line
        warn(
            [warning for warning in fit.warnings if best or warning["code"] != "residual_pattern"],
            f"line {line}: ",
        )
    if entries:
        misfit = [warning for warning in entries[0].report.warnings if warning["code"] == "lack_of_fit"]
        warn(misfit, f"line {entries[0].line}: ")
