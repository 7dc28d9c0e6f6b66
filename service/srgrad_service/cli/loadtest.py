"""srgrad loadtest. Locust patches the standard library, so it has a process of its own."""

import csv
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from srgrad_service.cli.options import connect
from srgrad_service.cli.tables import print_table
from srgrad_service.load.problems import dataset_columns

# Beyond the duration, the time that Locust has to start, stop and write its report.
_MARGIN = 60


@click.command()
@click.option("--url", envvar="SRGRAD_URL", default="http://127.0.0.1:8000", show_default=True)
@click.option("--optimizers", type=click.IntRange(1, 10_000), default=200, show_default=True)
@click.option("--duration", type=click.IntRange(1, 86_400), default=60, show_default=True, help="In seconds.")
@click.option("--rows", type=click.IntRange(10, 1_000_000), default=1000, show_default=True)
@click.option(
    "--report", type=click.Path(file_okay=False, path_type=Path), default="loadtest-report", show_default=True
)
def loadtest(url: str, optimizers: int, duration: int, rows: int, report: Path) -> None:
    """Load a server of your own with optimizers, and check every answer.

    Each runs SciPy's L-BFGS-B on its own tree, again and again, until the duration is over. The status is 0
    only if no answer was wrong and no request failed after its retries.

    \b
    Example:
      srgrad loadtest --optimizers 200 --duration 60
    """
    if not find_spec("locust"):
        raise click.ClickException("loadtest needs the extra: pip install 'srgrad[loadtest]'")
    dataset = connect(url, None).register(dataset_columns(rows))
    report.mkdir(parents=True, exist_ok=True)
    totals = report / "load_stats.csv"
    totals.unlink(missing_ok=True)
    command = [
        *(sys.executable, "-P", "-m", "locust", "--headless", "--loglevel", "WARNING"),
        *("--locustfile", str(Path(__file__).parents[1] / "load" / "optimizer.py"), "--host", url),
        *("--users", str(optimizers), "--spawn-rate", str(optimizers), "--run-time", f"{duration}s"),
        *("--html", str(report / "report.html"), "--csv", str(report / "load")),
    ]
    environment = os.environ | {"SRGRAD_LOAD_DATASET": dataset.id, "OPENBLAS_NUM_THREADS": "1"}
    try:
        status = subprocess.run(command, env=environment, timeout=duration + _MARGIN, check=False).returncode
    except subprocess.TimeoutExpired:
        raise click.ClickException("Locust did not stop in time, and was ended") from None
    with totals.open(newline="") as file:
        *_, total = csv.DictReader(file)
    figures = [
        ("requests", total["Request Count"]),
        ("a second", f"{float(total['Requests/s']):.0f}"),
        ("p50, p95, p99", f"{total['50%']}, {total['95%']}, {total['99%']} ms"),
        ("wrong or failed", total["Failure Count"]),
        ("report", str(report / "report.html")),
    ]
    print_table([], figures)
    if status or total["Request Count"] == "0":
        raise click.ClickException("the load test failed; the report lists the errors")
