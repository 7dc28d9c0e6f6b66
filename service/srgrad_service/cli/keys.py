"""srgrad keys."""

import click

from srgrad import Client
from srgrad_service.cli.options import write_json
from srgrad_service.cli.tables import print_table


@click.command()
@click.option("--create", metavar="NAME", help="Make a key, and print it this once.")
@click.option("--revoke", metavar="NAME", help="Stop a key from working; its data stays.")
@click.option(
    "--url",
    envvar="SRGRAD_URL",
    default="http://127.0.0.1:8000",
    show_default=True,
    metavar="URL",
    help="The server.",
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON, for scripts.")
def keys(create: str | None, revoke: str | None, url: str, as_json: bool) -> None:
    """List a server's keys, with their use. SRGRAD_API_KEY must be its main key.

    \b
    Examples:
      srgrad keys --create ada
      srgrad keys
      srgrad keys --revoke ada
    """
    client = click.get_current_context().with_resource(Client(url, retries=4))
    if revoke is not None:
        client.revoke_key(revoke)
    if create is not None and as_json:
        write_json({"name": create, "key": client.create_key(create)})
    elif create is not None:
        click.echo(client.create_key(create))
    elif as_json:
        write_json(client.keys())
    else:
        headings, uses = ["name", "datasets", "stored_bytes", "jobs"], client.keys()
        print_table(headings, [[str(use[field]) for field in headings] for use in uses])
