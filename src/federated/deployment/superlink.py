"""Starts Flower's SuperLink, accessible only to registered nodes and its parent process."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import httpx
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from chatcore.errors import InputError
from federated.deployment.flower import ObjectPushError, SuperLink, run_superlink
from federated.deployment.party_directories import (
    SECRET_FILE,
    SERVER_CERTIFICATE_FILE,
    SERVER_KEY_FILE,
    create_secret,
)
from federated.deployment.processes import LOOPBACK, check_port, start_child, wait_for_port

LOG_FILE = "superlink.log"
MAX_REQUEST_BYTES = 6 * 2**20  # Flower sends arrays in pieces of 5 MiB
_WILDCARD_TO_LOOPBACK = {
    "0.0.0.0": LOOPBACK,
    "::": "::1",
}  # How to reach a server that listens on all addresses.


def limit_request_size(app: ASGIApp, secret: bytes) -> ASGIApp:
    """Require `secret` for large request bodies, since Flower reads a whole body before authenticating."""

    async def limited_app(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] == "http" and (status := _get_rejection_status(Headers(scope=scope), secret)):
            handler = Response(status_code=status, headers={"connection": "close"})
        await handler(scope, receive, send)

    return limited_app


def _get_rejection_status(headers: Headers, secret: bytes) -> HTTPStatus | None:
    if hmac.compare_digest(headers.get("authorization", "").encode(), b"Bearer " + secret):
        return None
    if "transfer-encoding" in headers:
        return HTTPStatus.LENGTH_REQUIRED
    if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    return None


def main() -> None:
    run_superlink(limit_request_size)


@contextmanager
def start_superlink(directory: Path, host: str, port: int) -> Iterator[SuperLink]:
    """Start a SuperLink, and yield its client.

    Its state is in memory only: un-noised updates pass through it, and must not be written to disk.
    """
    secret, certificate = create_secret(directory), directory / SERVER_CERTIFICATE_FILE
    arguments = [
        *("--host", host, "--port", port, "--enable-supernode-auth"),
        *("--ssl-certfile", certificate, "--ssl-ca-certfile", certificate),
        *("--ssl-keyfile", directory / SERVER_KEY_FILE),
        *("--isolation", "process", "--superexec-auth-secret-file", directory / SECRET_FILE),
    ]
    is_ipv6, connect_host = ":" in host, _WILDCARD_TO_LOOPBACK.get(host, host)
    check_port(host, port)
    with start_child(
        f"{__name__}:main", *arguments, home_directory=directory, log_path=directory / LOG_FILE
    ) as process:
        wait_for_port(process, connect_host, port, "The SuperLink", directory / LOG_FILE)
        client = SuperLink(
            f"[{connect_host}]:{port}" if is_ipv6 else f"{connect_host}:{port}",
            secret,
            certificate.read_bytes(),
        )
        try:
            if not client.requires_authentication():
                raise InputError(
                    "The SuperLink did not refuse a Control call that had no secret, so it was stopped. "
                    "Install the version of Flower that Groomwatch requires."
                )
            yield client
        except httpx.TransportError as error:
            raise InputError(
                f"The SuperLink does not answer ({error}); see {directory / LOG_FILE}. "
                "The same command resumes."
            ) from None
        except ObjectPushError:
            raise InputError(
                "The SuperLink lost a request, as it may when it has more nodes than it can keep up with. "
                "The same command resumes."
            ) from None
