"""The options that commands share, and the client and dataset that they lead to."""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
import orjson

from srgrad import Client, Dataset
from srgrad_service.cli.links import loss_name
from srgrad_service.cli.results import warn
from srgrad_service.hardware.kernels import prepare_kernels
from srgrad_service.settings import Settings
from srgrad_service.stores.records import is_id
from srgrad_service.wire.requests import Device, Dialect, Precision

Command = TypeVar("Command", bound=Callable[..., Any])
DEFAULT_DATA_DIR = str(Settings.model_fields["data_dir"].default)
_ROLES = (
    "target",
    "features",
    "categories",
    "weights",
    "sigma",
    "missing",
    "missing_marks",
    "censored",
    "melt",
    "date_format",
    "separator",
    "decimal",
    "thousands",
    "encoding",
    "sheet",
    "header",
    "skip",
    "skip_end",
    "shard_bytes",
)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _text_of(path: str) -> str:
    return Path(path).read_text("utf-8-sig")


def _loss(text: str) -> Any:
    return orjson.loads(text) if text.lstrip().startswith("{") else text


service_options = together(
    click.option(
        "--url", envvar="SRGRAD_URL", metavar="URL", help="A server. Without one, the work is done here."
    ),
    click.option(
        "--data-dir",
        envvar="SRGRAD_DATA_DIR",
        metavar="DIR",
        help="Where datasets are kept without a server.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Write JSON, for scripts."),
)
data_options = together(
    click.option(
        "--target",
        metavar="COLUMN",
        help="Or several, as A,B.  [default: the last, unless the names say otherwise]",
    ),
    click.option("--features", type=_names, metavar="A,B", help="[default: all the other columns]"),
    click.option("--categories", type=_names, metavar="A,B", help="Columns of labels, as for t0[A]."),
    click.option("--weights", metavar="COLUMN"),
    click.option(
        "--sigma", metavar="COLUMN", help="The target's standard deviations.  [default: one named as yerr is]"
    ),
    click.option(
        "--missing", type=click.Choice(["error", "drop"]), help="What to do with rows that lack a cell."
    ),
    click.option(
        "--missing-marks", type=_names, metavar="A,B", help="Further marks of a missing cell, as -999."
    ),
    click.option("--censored", is_flag=True, default=None, help="Read a target's <0.3 and >100 as limits."),
    click.option(
        "--melt", metavar="NAME", help="Stack a column for each well or sample. NAME is for their labels."
    ),
    click.option("--date-format", metavar="FORMAT", help="Where dates are ambiguous, as %d/%m/%Y."),
    click.option("--separator", metavar="MARK", help="[default: the one that the first lines use]"),
    click.option("--decimal", type=click.Choice([".", ","])),
    click.option("--thousands", metavar="MARK", help="Between groups of digits, or `space`."),
    click.option("--encoding", metavar="NAME", help="Of a text file.  [default: utf-8]"),
    click.option("--sheet", metavar="NAME", help="Of a workbook.  [default: the first with cells]"),
    click.option("--header", type=bool, help="Whether the first row holds names, where it could be either."),
    click.option("--skip", type=click.IntRange(0), metavar="N", help="Lines to leave out at the top."),
    click.option("--skip-end", type=click.IntRange(0), metavar="N", help="Lines to leave out at the bottom."),
)
device_options = together(
    click.option(
        "--device", type=click.Choice(get_args(Device)), help="A GPU needs SRGRAD_GPU, or a server with one."
    ),
    click.option("--precision", type=click.Choice(get_args(Precision)), help="On a GPU.  [default: float64]"),
)
loss_option = together(
    click.option(
        "--loss", type=_loss, metavar="NAME|JSON", help="[default: gaussian with a sigma, else mse]"
    ),
    click.option("--link", metavar="NAME", help="Of bernoulli or poisson, such as probit or identity."),
    click.option("--x-sigma", metavar="COLUMN", help="The feature's standard deviations."),
)
functions_option = click.option(
    "--functions", type=_text_of, metavar="FILE", help="Python's `def`s, which formulas may call."
)
series_option = click.option(
    "--series", metavar="COLUMN", help="For a system: labels of separate trajectories."
)
model_options = together(
    click.option("--parameters", type=_names, metavar="A,B", help="Names for them, in place of t0, t1, ..."),
    click.option(
        "--literals", type=click.Choice(["constants", "parameters"]), help="Whether decimals are parameters."
    ),
    loss_option,
    click.option(
        "--dialect", type=click.Choice(get_args(Dialect)), help="The tool that printed the expression."
    ),
    functions_option,
    series_option,
    click.option("--accuracy", type=float, help="For a system: the relative tolerance.  [default: 1e-8]"),
    click.option(
        "--variables", type=click.Choice(["names", "positions"]), help="What a name such as x1 means."
    ),
)


# Kernels are chosen by a word in their names, and every name holds the empty one.
_ALL_KERNELS = ("",)


def connect(url: str | None, data_dir: str | None, unneeded: tuple[str, ...] = _ALL_KERNELS) -> Client:
    """Open a client until the command ends. A local one does not wait for kernels that are `unneeded`."""
    if not url:
        prepare_kernels(unneeded)
    client = Client(url, retries=4) if url else Client.local(data_dir)
    return click.get_current_context().with_resource(client)


def take_dataset(data: str, options: dict[str, Any], unneeded: tuple[str, ...] = _ALL_KERNELS) -> Dataset:
    """A file is registered, and an id looked up. The options that this uses are removed."""
    return connected_to(data, options, unneeded)[1]


def connected_to(data: str, options: dict[str, Any], unneeded: tuple[str, ...]) -> tuple[Client, Dataset]:
    """As `take_dataset`, with the client too."""
    known = bool(is_id(data)) and not Path(data).exists()
    if not known:
        Path(data).open("rb").close()
    url, data_dir = options.pop("url"), options.pop("data_dir")
    client = connect(url, data_dir or (DEFAULT_DATA_DIR if known else None), unneeded)
    add_category(options, options.get("series"))
    if of_the_loss := {name: value for name in ("link", "x_sigma") if (value := options.pop(name, None))}:
        loss = options["loss"] or "gaussian"
        options["loss"] = ({"name": loss} if isinstance(loss, str) else loss) | of_the_loss
    if loss_name(options.get("loss")) == "density" and options["target"] is None:
        options["target"] = ""
    roles = {name: options.pop(name) for name in _ROLES if name in options}
    dataset = client.dataset(data) if known else client.register(data, **roles)
    if known and dataset.target_names[1:] and roles.get("target"):
        options["target"] = roles["target"]
    warn(dataset.warnings, err=True)
    for note in _notes(dataset):
        click.echo(note, err=True)
    return client, dataset


def add_category(options: dict[str, Any], name: str | None) -> None:
    """Have a column of this name registered as a category, unless it is one."""
    if name and name not in (*(options["categories"] or ()), options["melt"]):
        options["categories"] = [*(options["categories"] or ()), name]


def _notes(dataset: Dataset) -> Iterator[str]:
    """What was left out of a file, and what was converted."""
    for end, lines in dataset.skipped.items():
        if lines:
            yield f"left out {len(lines)} line{'s' * (len(lines) > 1)} {end} the table: {lines[0][:50]!r} ..."
    if names := [repr(name) for name in dataset.ignored if name]:
        yield f"left out the column{'s' * (len(names) > 1)} {textwrap.shorten(', '.join(names), 200)}"
    if dataset.dropped:
        yield f"{dataset.dropped:,} rows with missing cells were dropped"
    for name, unit in dataset.units.items():
        yield f"{name!r} is read as {unit}"


def chosen_targets(dataset: Dataset, options: dict[str, Any]) -> list[str]:
    """The targets that a command works on."""
    return [options["target"]] if options.get("target") else dataset.target_names


def write_json(document: object) -> None:
    click.echo(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))
