"""`backup`: copies a store while the service runs."""

from pathlib import Path

import click

from groomwatch.cli.token import STORE, database


@click.command("backup")
@click.argument("store", type=STORE)
@click.option("-o", "--output", type=STORE, required=True, help="A new directory.")
@database
@click.option(
    "--output-database",
    metavar="URL",
    envvar="GROOMWATCH_OUTPUT_DATABASE",
    show_envvar=True,
    help="Copy into this empty PostgreSQL database.  [default: SQLite in the new directory]",
)
def command(store: Path, output: Path, database: str | None, output_database: str | None) -> None:
    """Copy STORE, with its models and tokens, while the service runs.

    The result is a store, which contains message text. To restore it, pass it to `groomwatch serve`.
    """
    from groomwatch.service.backup import back_up_store

    back_up_store(store, output, database, output_database)
