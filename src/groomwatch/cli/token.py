"""`token`: issues, revokes and lists API tokens."""

from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import click

from groomwatch.service import Role

STORE = click.Path(file_okay=False, path_type=Path)

database = click.option(
    "--database",
    metavar="URL",
    envvar="GROOMWATCH_DATABASE",
    show_envvar=True,
    help="postgresql://user@host/name.  [default: SQLite in STORE]",
)


@click.command("token")
@click.argument("store", type=STORE)
@click.argument("name", required=False)
@click.option("--role", type=click.Choice(get_args(Role)), help="Issue a token with this role, and print it.")
@click.option("--expires-in", type=float, metavar="DAYS", help="With --role: the token's lifetime.")
@click.option("--revoke", is_flag=True, help="Revoke NAME's token, with immediate effect.")
def command(store: Path, name: str | None, role: Role | None, expires_in: float | None, revoke: bool) -> None:
    """Issue or revoke a token for the service on STORE. Without NAME, list who has one.

    A backend posts messages and cannot read them. A reviewer reads the queue and gives verdicts. An admin may
    do everything. A token is shown only once.
    """
    from groomwatch.service.tokens import TokenRegistry

    if expires_in is not None and role is None:
        raise click.UsageError("--expires-in needs --role.")
    if name is not None and role is not None and not revoke:
        click.echo(TokenRegistry(store).issue_token(name, role, expires_in))
    elif name is not None and role is None and revoke:
        TokenRegistry(store).revoke_token(name)
    elif name is None and role is None and not revoke:
        for caller in TokenRegistry(store).load_callers().values():
            fields = [caller.name, caller.role]
            if caller.expires_at is not None:
                expiry = datetime.fromtimestamp(caller.expires_at, UTC).isoformat(timespec="minutes")
                fields.append(f"{'expired' if caller.is_expired else 'expires'} {expiry}")
            click.echo("\t".join(fields))
    else:
        raise click.UsageError("Give a NAME with either --role or --revoke.")
