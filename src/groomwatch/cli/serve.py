"""`serve`: the HTTP service and its review desk."""

from pathlib import Path
from typing import Any

import click

from groomwatch.cli import options
from groomwatch.cli.signals import examples
from groomwatch.cli.token import STORE, database
from groomwatch.service import DEFAULT_PORT, DEFAULT_RETAIN_DAYS


@click.command("serve")
@click.argument("store", type=STORE)
@click.option(
    "--model", type=options.INPUT_DIRECTORY, help="Without one, rank by signals and raise no warnings."
)
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 selects a free port.")
@click.option("--host", default="127.0.0.1", help="A non-loopback host needs TLS or --behind-proxy.")
@click.option("--tls-cert", type=options.INPUT_PATH, help="A PEM certificate, to serve HTTPS.")
@click.option("--tls-key", type=options.INPUT_PATH, help="The certificate's private key.")
@click.option("--behind-proxy", is_flag=True, help="A reverse proxy adds TLS, and is the only client.")
@click.option("--identity-header", metavar="NAME", help="The header in which a proxy names the reviewer.")
@click.option(
    "--trusted-proxy", metavar="CIDR", multiple=True, help="A peer that may set that header. Repeatable."
)
@click.option(
    "--proxy-admin", metavar="NAME", multiple=True, help="A proxy's user who is an admin. Repeatable."
)
@database
@click.option("--webhook", metavar="URL", help="Post signed warning, queue and verdict events to this URL.")
@click.option(
    "--retain-days",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_RETAIN_DAYS,
    help="Delete text that is not under review after this many days.",
)
@click.option(
    "--weights", type=options.INPUT_PATH, help="Your own weights for stages and signals, as for `scan`."
)
@click.option("--lexicon", type=options.INPUT_DIRECTORY, help="Your own word lists, as for `scan`.")
@examples
@click.option("--encoder", type=options.NAME_OR_PATH, metavar="NAME|DIR", help="As for `scan`.")
@click.option("--signals/--no-signals", default=True, help="As for `scan`.")
@options.allow_demo
def command(
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    behind_proxy: bool,
    identity_header: str | None,
    trusted_proxy: tuple[str, ...],
    proxy_admin: tuple[str, ...],
    **service_options: Any,
) -> None:
    """Receive messages over HTTP, store them in STORE, and serve the review desk.

    STORE is a directory, which is created if it is missing. `groomwatch token` issues access tokens.
    """
    from groomwatch.service.service import Service
    from groomwatch.web.proxy_identity import ProxyIdentity
    from groomwatch.web.server import ListenAddress, run_server

    address = ListenAddress(host, port, tls_cert, tls_key, behind_proxy)
    proxy_options = (identity_header, trusted_proxy, proxy_admin)
    proxy_identity = ProxyIdentity(*proxy_options) if any(proxy_options) else None
    with Service(**service_options) as service:
        run_server(service, address, proxy_identity)
