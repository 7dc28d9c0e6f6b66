"""The command, and how its mistakes are told: one line, and a status that is not 0."""

from typing import Any, get_args

import click
from pydantic import ValidationError

from srgrad import SrgradError
from srgrad_engine.backends.gpu.device import DriverName
from srgrad_engine.errors import Refusal
from srgrad_service.cli.datasets import datasets
from srgrad_service.cli.devices import devices
from srgrad_service.cli.jobs import jobs
from srgrad_service.cli.keys import keys
from srgrad_service.cli.loadtest import loadtest
from srgrad_service.cli.models import compare, evaluate, fit
from srgrad_service.cli.search import search
from srgrad_service.cli.tables import printable
from srgrad_service.settings import require_supported_system


class _Commands(click.Group):
    """The group of commands. It turns a refusal into one line of text."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except click.UsageError as error:
            minus = isinstance(error, click.NoSuchOption) and not error.option_name.startswith("--")
            hint = " Put brackets around a formula that starts with a minus." if minus else ""
            raise click.UsageError(error.format_message() + hint) from None
        except ValidationError as error:
            fault = error.errors()[0]
            raise click.ClickException(f"SRGRAD_{str(fault['loc'][0]).upper()}: {fault['msg']}") from None
        except (SrgradError, Refusal) as error:
            raise click.ClickException(printable(str(error))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = error.strerror or str(error)
            raise click.ClickException(f"{error.filename}: {cause}" if error.filename else cause) from None


@click.group(
    cls=_Commands,
    commands=[evaluate, fit, compare, search, datasets, jobs, keys, devices, loadtest],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="srgrad")
def main() -> None:
    """Loss, gradient and fitted parameters of expression trees.

    \b
    Examples:
      srgrad serve --workers 4
      srgrad fit data.csv "t0*exp(-t1*x0)"
      srgrad search data.csv
      srgrad eval data.csv "t0*exp(-t1*x0)" --theta 2,0.5
    """


@main.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 8000]")
@click.option("--workers", type=click.IntRange(1), help="Processes.  [default: the cores, up to 8]")
@click.option(
    "--threads", type=click.IntRange(1), help="The most that one request may use.  [default: the cores]"
)
@click.option("--data-dir", metavar="DIR", help="For columns and SQLite.  [default: srgrad-data]")
@click.option("--redis-url", metavar="URL", help="Keep metadata in Redis and not in SQLite.")
@click.option("--gpu", type=click.Choice(get_args(DriverName)), help="Also serve requests for a GPU.")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this certificate chain, in PEM.")
@click.option("--tls-key", metavar="FILE", help="Its private key, unless that is in the same file.")
@click.option("--open", is_flag=True, default=None, help="Serve other machines without a key.")
def serve(**flags: object) -> None:
    """Run the HTTP service.

    Each flag is also an environment variable, such as SRGRAD_PORT. SRGRAD_API_KEY turns on bearer
    authentication, which an address beyond loopback needs.

    \b
    Examples:
      srgrad serve
      srgrad serve --port 9000 --redis-url redis://127.0.0.1:6379
    """
    require_supported_system()
    from srgrad_service.http import server

    server.serve(flags)
