"""srgrad search."""

from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import click
import numpy as np

from srgrad import Dataset
from srgrad.search import OPERATORS, Front, find_formulas, find_system
from srgrad.search._options import MAX_NODES, SECONDS, feature_values, with_share
from srgrad.search._plot import picture
from srgrad_service.cli.links import means_of, modelled
from srgrad_service.cli.options import (
    chosen_targets,
    connected_to,
    data_options,
    functions_option,
    loss_option,
    series_option,
    service_options,
    write_json,
)
from srgrad_service.cli.tables import number, print_table, printable

_PLOTTED_ROWS = 3000


@click.command()
@click.argument("data")
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), help=f"For all the targets.  [default: {SECONDS:g}]"
)
@click.option("--generations", type=click.IntRange(1), help="In place of --seconds; repeatable with --seed.")
@click.option("--operators", metavar="A,B", help=f"[default: {', '.join(OPERATORS)}]")
@functions_option
@click.option("--max-nodes", type=click.IntRange(1), help=f"The largest formula.  [default: {MAX_NODES}]")
@loss_option
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--system",
    is_flag=True,
    help="Find differential equations for the targets. The first feature is the time.",
)
@series_option
@click.option(
    "--plot",
    is_flag=False,
    flag_value="search.png",
    metavar="[FILE]",
    help="Draw the front and the best formula.  [search.png]",
)
@data_options
@service_options
def search(data: str, system: bool, plot: str | None, as_json: bool, **options: Any) -> None:
    """Search for a formula. DATA is a file or a dataset's id.

    It prints the best formula of each size, and last the one that it chooses.

    \b
    Examples:
      srgrad search data.csv --plot
      srgrad search data.csv --operators add,mul,div,exp --seconds 60
      srgrad search counts.csv --target hare,lynx --system
    """
    if plot and not find_spec("matplotlib"):
        raise click.ClickException("--plot needs the extra: pip install 'srgrad[plot]'")
    if options["series"] and not system:
        raise click.UsageError("--series needs --system")
    client, dataset = connected_to(data, options, ())
    targets, series = chosen_targets(dataset, options), options.pop("series")
    options.pop("target", None)
    asked: Any = options | {"progress": not as_json}
    if system:
        targets, fronts = dataset.target_names, [find_system(client, dataset, series, **asked)]
        lefts = [""]
    else:
        fronts = [find_formulas(dataset, target, **with_share(asked, 1 / len(targets))) for target in targets]
        lefts = [f"{modelled([target], options['loss'])} = " for target in targets]
    if as_json:
        names = [", ".join(targets)] if system else targets
        write_json([{"target": name, **asdict(front)} for name, front in zip(names, fronts, strict=True)])
    for left, front in () if as_json else zip(lefts, fronts, strict=True):
        _show(front, left)
    if plot:
        _draw(dataset, fronts, targets, {"series": series} if system else None, options["loss"]).savefig(
            plot, dpi=120
        )
        click.echo(f"drew {plot}", err=True)


def _show(front: Front, left: str) -> None:
    rows = [
        ("*" * (one is front.best), str(one.nodes), number(one.loss, 4), number(one.r2, 6), one.formula)
        for one in front.formulas
    ]
    print_table(["", "nodes", "loss", "r2", "formula"], rows)
    # A formula that uses a value twice names that first.
    *named, last = printable(front.best.formula).split("; ")
    click.echo("\n" + "\n".join([*named, (left if left.isprintable() else repr(left)) + last]) + "\n")


def _draw(dataset: Dataset, fronts: list[Front], targets: list[str], of_a_system: Any, loss: object) -> Any:
    rows = {"sample": min(dataset.rows, _PLOTTED_ROWS)}
    bests = [front.best for front in fronts] * (len(targets) // len(fronts))
    predictions = np.column_stack(
        [
            dataset.predict(
                best.formula, best.theta, rows=rows, target=name, variables="names", **of_a_system or {}
            )
            for best, name in zip(bests, targets, strict=True)
        ]
    )
    features = dict(zip(dataset.features, feature_values(dataset, rows=rows), strict=True))
    observed = {name: dataset.targets(rows=rows, target=name) for name in targets}
    has_series = of_a_system and of_a_system["series"]
    return picture(fronts, {} if has_series else features, observed, means_of(predictions, loss))
