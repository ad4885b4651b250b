"""Runs the app under uvicorn."""

import gc
import logging
import socket
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from chatcore.errors import InputError
from groomwatch.ranking.queue import get_demo_caveat
from groomwatch.service import DEFAULT_PORT
from groomwatch.service.service import Service
from groomwatch.service.webhook import is_loopback
from groomwatch.web.app import create_app
from groomwatch.web.proxy_identity import ProxyIdentity

_log = logging.getLogger(__name__)
# A request reacquires the GIL after each database call. At the default switch interval, it would wait 5 ms
# for a background task each time.
_SWITCH_INTERVAL_SECONDS = 0.0002
_KEEP_ALIVE_SECONDS = 75  # Above the usual 60 of proxies and clients, so that they close first.


@dataclass(frozen=True)
class ListenAddress:
    """A listening address. It is validated on construction, so that an error precedes the slow startup."""

    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False

    def __post_init__(self) -> None:
        if not (is_loopback(self.host) or self.tls_cert or self.behind_proxy):
            raise InputError(
                f"On {self.host}, tokens and chats would cross the network in the clear. Pass --tls-cert and "
                "--tls-key, or --behind-proxy if a proxy of yours adds TLS."
            )
        if self.tls_cert or self.tls_key:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert or "", self.tls_key, "")
            except OSError:
                raise InputError(
                    "--tls-cert and --tls-key must be a PEM certificate and its plain key."
                ) from None


def run_server(service: Service, address: ListenAddress, proxy_identity: ProxyIdentity | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests whose bodies arrive in time."""
    host, is_ipv6 = address.host, ":" in address.host
    config = uvicorn.Config(
        create_app(service, is_stopping=lambda: server.should_exit, proxy_identity=proxy_identity),
        ssl_certfile=address.tls_cert,
        ssl_keyfile=address.tls_key,
        # X-Forwarded-For would replace the peer's address, which `proxy_identity` checks.
        proxy_headers=address.behind_proxy and proxy_identity is None,
        access_log=False,  # A path may hold a user id.
        log_level="warning",
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with socket.create_server((host, address.port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"{'https' if address.tls_cert else 'http'}://{f'[{host}]' if is_ipv6 else host}"
        _log.info("Serving on %s:%s. %s", url, listener.getsockname()[1], _describe_service(service))
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        gc.freeze()  # A full collection would traverse every imported module while requests wait.
        server.run([listener])


def _describe_service(service: Service) -> str:
    model, sentences = service.model, []
    if model.detector is None:
        sentences.append("With no model, it ranks conversations and raises no warnings.")
    else:
        sentences += [f"Warnings come from {model.name}.", get_demo_caveat(model.info)]
    sentences.append(f"Text that is not under review is deleted after {service.retain_days:g} days.")
    if not service.tokens.load_callers():
        sentences.append("Nobody has a token yet; see `groomwatch token`.")
    return " ".join(filter(None, sentences))
