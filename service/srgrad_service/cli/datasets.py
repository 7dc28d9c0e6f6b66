"""srgrad datasets."""

from collections.abc import Sequence
from typing import Any

import click

from srgrad import Dataset
from srgrad_service.cli.options import (
    DEFAULT_DATA_DIR,
    connect,
    data_options,
    service_options,
    take_dataset,
    write_json,
)
from srgrad_service.cli.tables import print_table


def _described(dataset: Dataset) -> dict[str, Any]:
    several = {"targets": dataset.target_names, "sigmas": dataset.sigmas} if dataset.target_names[1:] else {}
    return several | {
        name: getattr(dataset, name)
        for name in ("id", "rows", "features", "target", "sigma", "categories", "shards")
    }


def _show(found: Sequence[Dataset]) -> None:
    print_table(
        ["id", "rows", "target", "sigma", "features"],
        [
            (
                d.id,
                f"{d.rows:,}",
                ", ".join(d.target_names),
                ", ".join(d.sigmas.values()) or "-",
                ", ".join(d.features),
            )
            for d in found
        ],
    )


@click.group(invoke_without_command=True)
@service_options
@click.pass_context
def datasets(context: click.Context, /, **options: Any) -> None:
    """List, add and delete datasets.

    Without --url they are those in --data-dir, as `srgrad serve` keeps them.

    \b
    Examples:
      srgrad datasets --url http://127.0.0.1:8000
      srgrad datasets add data.csv --target y --weights w
      srgrad datasets delete ID
    """
    if context.invoked_subcommand is None:
        context.invoke(list_datasets, **options)
    else:
        given = {name: value for name, value in options.items() if value}
        context.default_map = {context.invoked_subcommand: given}


@datasets.command("list")
@service_options
def list_datasets(url: str | None, data_dir: str | None, as_json: bool) -> None:
    """List the datasets."""
    found = connect(url, data_dir or DEFAULT_DATA_DIR).datasets()
    write_json(list(map(_described, found))) if as_json else _show(found)


@datasets.command()
@click.argument("file")
@data_options
@click.option("--shard-bytes", type=click.IntRange(1), help="Register it as shards of about this size.")
@service_options
def add(file: str, as_json: bool, **options: Any) -> None:
    """Register a CSV, TSV, .xlsx, Parquet, Arrow or .npy FILE."""
    dataset = take_dataset(file, options | {"data_dir": options["data_dir"] or DEFAULT_DATA_DIR})
    if as_json:
        notes = "dropped", "ignored", "skipped", "units", "warnings"
        write_json(_described(dataset) | {name: getattr(dataset, name) for name in notes})
    else:
        _show([dataset])


@datasets.command()
@click.argument("id")
@click.option("--purge", is_flag=True, help="With the main key: delete it for every key that has it.")
@service_options
def delete(id: str, purge: bool, url: str | None, data_dir: str | None, as_json: bool) -> None:
    """Delete the dataset with this ID."""
    connect(url, data_dir or DEFAULT_DATA_DIR).dataset(id).delete(purge)
    write_json({"deleted": id}) if as_json else click.echo(f"deleted {id}")
