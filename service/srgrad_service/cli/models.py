"""srgrad eval, srgrad fit and srgrad compare."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import click

from srgrad_engine.parsing.systems import IS_A_SYSTEM
from srgrad_service.cli.formulas import program_or_formula, read_formulas
from srgrad_service.cli.groups import write_groups
from srgrad_service.cli.links import modelled
from srgrad_service.cli.options import (
    add_category,
    chosen_targets,
    data_options,
    device_options,
    model_options,
    service_options,
    take_dataset,
    write_json,
)
from srgrad_service.cli.parameters import derived_option, limit_options, take_parameters, theta_option
from srgrad_service.cli.ranking import ORDERS, rank
from srgrad_service.cli.results import describe, plain, require_finite, warn
from srgrad_service.cli.tables import print_table
from srgrad_service.stores.records import is_id
from srgrad_service.wire.requests import CONFIDENCE, IntervalMethod, Method, Search

_SEARCH = ("method", "search", "max_iterations", "restarts", "seed", "prune", "device", "precision")
# Words in the names of kernels that a command can do without.
_NOT_FOR_PLAIN_FITS = (
    "advance_lbfgs",
    "advance_adam",
    "side_by_side",
    "uncertainty.bordered",
    "householder",
    "dynamics",
    "algebra",
)
_NOT_FOR_EVALUATIONS = *_NOT_FOR_PLAIN_FITS, "stepping", "optimizers", "driver", "uncertainty"
_UNCERTAINTY = ("errors", "interval_method", "resamples", "confidence", "derived")


@click.command("eval")
@click.argument("data")
@click.argument("expression", type=program_or_formula)
@theta_option
@model_options
@data_options
@device_options
@service_options
def evaluate(data: str, expression: str, as_json: bool, **options: Any) -> None:
    """Print the loss and gradient of an EXPRESSION. DATA is a file or a dataset's id.

    \b
    Examples:
      srgrad eval data.csv "t0*exp(-t1*x0)" --theta 2,0.5
      srgrad eval data.csv "2.0*exp(-0.5*x0)" --loss mae --json
    """
    theta, dataset = take_parameters(options), take_dataset(data, options, _NOT_FOR_EVALUATIONS)
    result = dataset.evaluate(expression, theta, explain=True, **options)
    if as_json:
        write_json(plain(result))
    require_finite(result)
    if not as_json:
        gradient = [] if result.gradient is None else result.gradient.tolist()
        entries = zip(result.names or (f"t{index}" for index in range(len(gradient))), gradient, strict=True)
        print_table(
            [], [("loss", repr(result.loss)), *((f"d/d{name}", repr(value)) for name, value in entries)]
        )


@click.command()
@click.argument("data")
@click.argument("expression", type=program_or_formula)
@theta_option
@limit_options
@model_options
@click.option("--by", metavar="COLUMN", help="Fit the rows of each label in this column alone.")
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the table of --by here, as CSV."
)
@click.option("--method", type=click.Choice(get_args(Method)), help="[default: auto]")
@click.option("--search", type=click.Choice(get_args(Search)), help="[default: global without --theta]")
@click.option("--max-iterations", type=click.IntRange(0), help="[default: 2000]")
@click.option("--restarts", type=click.IntRange(0), help="Further starts around the first.")
@click.option("--seed", type=click.IntRange(0), help="For the search, the restarts and the bootstrap.")
@click.option(
    "--prune", is_flag=True, default=None, help="Also print the formula without what the data do not support."
)
@derived_option
@click.option("--errors", type=click.Choice(["auto", "sandwich"]), help="The kind of standard error.")
@click.option("--interval-method", type=click.Choice(get_args(IntervalMethod)), help="[default: wald]")
@click.option("--resamples", type=click.IntRange(2), help="For the bootstrap.  [default: 1000]")
@click.option("--confidence", type=click.FloatRange(0, 1, True, True), help=f"[default: {CONFIDENCE}]")
@click.option(
    "--plot",
    is_flag=False,
    flag_value="fit.png",
    metavar="[FILE]",
    help="Draw fit, bands and residuals.  [fit.png]",
)
@click.option(
    "--sort", type=click.Choice(ORDERS), default="loss", show_default=True, help="Of the ranked table."
)
@click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, help="Rows of the ranked table."
)
@data_options
@device_options
@service_options
def fit(
    data: str,
    expression: str,
    by: str | None,
    output: Path | None,
    plot: str | None,
    sort: str,
    top: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit an EXPRESSION's parameters. DATA is a file or a dataset's id.

    If EXPRESSION is a .py file, or a file with differential equations, its text is the model. Any other file
    holds a formula on each line, or PySR's hall of fame: each is fitted, and the results are ranked.

    \b
    Examples:
      srgrad fit data.csv "t0*exp(-t1*x0)" --plot
      srgrad fit data.csv "a*time^b" --theta a=?,b=1 --bounds b=0:3 --target mass
      srgrad fit data.csv "t0*exp(-t1*time)" --by well --output fits.csv
      srgrad fit data.csv "t0*exp(-t1*time)" --derived "half=log(2)/t1" --interval-method profile
      srgrad fit data.csv formulas.txt --literals parameters --sort mdl
    """
    ranking = os.path.isfile(expression) or expression.endswith((".txt", ".csv"))  # noqa: PTH113  A long formula is no error here.
    if plot and not find_spec("matplotlib"):
        raise click.ClickException("--plot needs the extra: pip install 'srgrad[plot]'")
    search, uncertainty = ({name: options.pop(name) for name in names} for names in (_SEARCH, _UNCERTAINTY))
    if (by and ranking) or (output and not by):
        raise click.UsageError("--by takes one expression, and --output needs --by")
    uncertainty["derived"] = dict(uncertainty["derived"]) or None
    if ((by or ranking) and search["prune"]) or (ranking and any(uncertainty.values())):
        raise click.UsageError("--prune is for a single fit, and errors and intervals for one expression")
    add_category(options, by)
    # A dataset's id may stand for one with categories.
    is_plain = not any(
        [
            options["loss"],
            options["categories"],
            options["melt"],
            options["censored"],
            search["method"],
            search["prune"],
            *uncertainty.values(),
            is_id(data),
            IS_A_SYSTEM.search(expression),
            "," in (options["target"] or ""),
        ]
    )
    theta, dataset = take_parameters(options), take_dataset(data, options, _NOT_FOR_PLAIN_FITS * is_plain)
    targets = chosen_targets(dataset, options)
    if by and plot and targets[1:]:
        raise click.UsageError("--plot with --by draws one target")
    if by:
        # Each group's report has its parameters' intervals.
        reported = any(uncertainty[name] for name in ("interval_method", "resamples", "confidence"))
        asked: dict[str, Any] = options | search | uncertainty | {"report": reported or None}
        groups = dataset.fit_groups(expression, theta, by=by, standard_errors=True, **asked)
        write_groups(groups, modelled(targets, options["loss"]), output, as_json)
    elif ranking:
        formulas, dialect = read_formulas(Path(expression))
        options["dialect"] = options["dialect"] or dialect
        found = rank(dataset, formulas, theta, options | search, sort, top, as_json)
    else:
        found = dataset.fit(expression, theta, formula=True, explain=True, **options, **search)
        report = dataset.report(found, seed=search["seed"], **uncertainty)
        if as_json:
            roles = {"target": ", ".join(targets), "sigma": next(map(dataset.sigmas.get, targets), None)}
            write_json(plain(report) | plain(found) | roles | {"report_warnings": report.warnings})
        require_finite(found)
        if not as_json:
            kind = f"{uncertainty['interval_method']} " if uncertainty["interval_method"] else ""
            describe(
                found,
                report,
                dataset,
                targets,
                options["loss"],
                f"{100 * (uncertainty['confidence'] or CONFIDENCE):g}% {kind}interval",
            )
    if plot:
        from srgrad_service.cli import plot as pictures

        if by:
            pictures.draw_groups(dataset, expression, groups, options, Path(plot))
        else:
            pictures.draw(
                dataset, found, targets, options, uncertainty["confidence"] or CONFIDENCE, Path(plot)
            )
        click.echo(f"drew {plot}", err=True)


@click.command()
@click.argument("data")
@click.argument("expressions", nargs=-1, required=True, type=program_or_formula)
@limit_options
@model_options
@data_options
@service_options
def compare(data: str, expressions: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fit rival EXPRESSIONS, rank them by AIC, and test each against the next smaller one.

    A test holds only where the smaller model is a special case of the larger.

    \b
    Examples:
      srgrad compare data.csv "t0*exp(-t1*x0)" "t0*exp(-t1*x0) + t2"
      srgrad compare data.csv "a*x0" "a*x0/(k + x0)" --parameters a,k
    """
    options["theta"] = None
    theta, dataset = take_parameters(options), take_dataset(data, options, ("algebra",))
    fits = [dataset.fit(expression, theta, explain=True, **options) for expression in expressions]
    for number, found in enumerate(fits, 1):
        require_finite(found)
        # A smaller model leaves some of the names unused, and a worse one leaves a pattern.
        doubts = [warning for warning in found.warnings if warning["code"] in ("diverging", "at_bound")]
        warn(doubts, f"model {number}: ", err=True)
    table = dataset.compare(dict(zip(expressions, fits, strict=True)))
    write_json(list(table)) if as_json else click.echo(repr(table))
