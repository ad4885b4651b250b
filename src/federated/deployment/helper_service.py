"""The secure aggregation helper's HTTPS service, and the server's client for it.

Each side accepts only the peer certificate that is stored in its own directory.
"""

import logging
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import httpx
import msgspec
import numpy as np
import uvicorn
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from chatcore.errors import InputError
from chatcore.extras import require_extra
from chatcore.storage.atomic_write import write_durably
from federated.deployment import party_directories
from federated.deployment.processes import LOOPBACK, check_port, find_free_port, start_child, wait_for_port
from federated.privacy.secure.helper import REJECTION_REASONS, Helper, HelperRejectedError, HelperResponse
from federated.privacy.secure.shares import ENCRYPTED_SEED_WORDS, WORD, Hex32, RoundParameters, Words

_log = logging.getLogger(__name__)
PRIVATE_KEY_FILE = "seal.key"
PIN_FILE = "helper.pin"  # Holds the line to add to a node's policy.
ANSWERS_DIRECTORY = "answers"
LOG_FILE = "helper.log"
MAX_REQUEST_BYTES = 2**23  # Fits the encrypted seeds of 100,000 nodes.
_TIMEOUT_SECONDS = 300  # Computing 100,000 masks takes about a minute.


class _MaskRequest(msgspec.Struct, frozen=True):
    terms: RoundParameters = msgspec.field(name="terms")
    seals: bytes = msgspec.field(name="seals")


@dataclass(frozen=True)
class _AnswerStore:
    """Persists each answer before it is sent. A damaged file raises, so its run gets no second answer."""

    directory: Path

    def get(self, run: str, /) -> HelperResponse | None:
        path = self.directory / run
        return msgspec.msgpack.decode(path.read_bytes(), type=HelperResponse) if path.exists() else None

    def __setitem__(self, run: str, answer: HelperResponse, /) -> None:
        write_durably(self.directory / run, msgspec.msgpack.encode(answer))


def set_up_helper(directory: Path) -> None:
    if (directory / PRIVATE_KEY_FILE).exists():
        raise InputError(f"{directory} already has a {PRIVATE_KEY_FILE}, which nodes may have pinned.")
    party_directories.create_certificate(directory, [], party_directories.HELPER)
    (directory / ANSWERS_DIRECTORY).mkdir(0o700, exist_ok=True)
    key = X25519PrivateKey.generate()
    write_durably(directory / PIN_FILE, f'helper = "{Helper(key, {}).public_key}"\n'.encode())
    write_durably(directory / PRIVATE_KEY_FILE, key.private_bytes_raw())


def open_helper(directory: Path) -> Helper:
    party_directories.require_file(directory, PRIVATE_KEY_FILE, "run `fl helper init` first")
    party_directories.require_file(
        directory, ANSWERS_DIRECTORY, "without it, the key is not safe to use, so make a new helper"
    )
    try:
        key = X25519PrivateKey.from_private_bytes((directory / PRIVATE_KEY_FILE).read_bytes())
    except ValueError:
        raise InputError(f"{directory / PRIVATE_KEY_FILE} is damaged.") from None
    return Helper(key, _AnswerStore(directory / ANSWERS_DIRECTORY))


def create_helper_app(helper: Helper) -> Starlette:
    async def get_public_key(_: Request) -> Response:
        return PlainTextResponse(helper.public_key)

    async def compute_mask_sum(request: Request) -> Response:
        length = request.headers.get("content-length")
        if length is None or int(length) > MAX_REQUEST_BYTES:
            return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        try:
            mask_request = msgspec.msgpack.decode(await request.body(), type=_MaskRequest)
            seals = np.frombuffer(mask_request.seals, WORD).reshape(-1, ENCRYPTED_SEED_WORDS)
        except msgspec.MsgspecError, ValueError:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        terms = mask_request.terms
        try:
            masks = await run_in_threadpool(helper.sum_masks, terms, seals)
        except HelperRejectedError as refusal:
            _log.warning("Run %s, round %d: refused, as %s.", terms.run[:8], terms.round + 1, refusal)
            return PlainTextResponse(str(refusal), HTTPStatus.CONFLICT)
        _log.info("Run %s, round %d: answered.", terms.run[:8], terms.round + 1)
        return Response(masks.tobytes())

    return Starlette(
        routes=[Route("/v1/key", get_public_key), Route("/v1/answer", compute_mask_sum, methods=["POST"])]
    )


def run_helper(directory: Path, host: str, port: int) -> None:
    """Serve until stopped."""
    require_extra("deploy", "`fl helper run`")
    helper = open_helper(directory)
    party_directories.require_file(
        directory, party_directories.SERVER_CERTIFICATE_FILE, "copy it from the server's directory"
    )
    tls_context = party_directories.create_mutual_tls_context(
        directory, party_directories.HELPER, party_directories.SERVER, ssl.PROTOCOL_TLS_SERVER
    )
    with party_directories.lock_directory(directory):
        check_port(host, port)
        config = uvicorn.Config(
            create_helper_app(helper), host, port, ws="none", access_log=False, log_config=None
        )
        config.load()
        config.ssl = tls_context
        _log.info("Listening on %s:%d.", host, port)
        uvicorn.Server(config).run()


def main() -> None:
    """Run a helper as a child process of `fl deploy`."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    run_helper(Path(sys.argv[1]), LOOPBACK, int(sys.argv[2]))


@contextmanager
def start_on_loopback(directory: Path, server: Path) -> Iterator[RemoteHelper]:
    """Exchange certificates with the `server` directory, start the helper, and yield a client for it."""
    party_directories.copy_certificate(party_directories.SERVER, server, directory)
    party_directories.copy_certificate(party_directories.HELPER, directory, server)
    port = find_free_port()
    with start_child(
        f"{__name__}:main", directory, port, home_directory=directory, log_path=directory / LOG_FILE
    ) as process:
        wait_for_port(process, LOOPBACK, port, "The helper", directory / LOG_FILE)
        yield RemoteHelper(server, f"{LOOPBACK}:{port}")


class RemoteHelper:
    """The server's client for the helper. Free text from the helper is never propagated."""

    def __init__(self, directory: Path, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not host or "/" in host or not port.isdecimal():
            raise InputError(f"--helper must be HOST:PORT, not {address}.")
        party_directories.require_file(
            directory, f"{party_directories.HELPER}.crt", "copy it from the helper's directory"
        )
        self._address = address
        self._tls_context = party_directories.create_mutual_tls_context(
            directory, party_directories.SERVER, party_directories.HELPER, ssl.PROTOCOL_TLS_CLIENT
        )

    @property
    def public_key(self) -> str:
        try:
            return msgspec.convert(self._send_request("GET", "key").text, Hex32)
        except msgspec.ValidationError:
            raise self._build_error("the response is not a public key") from None

    def sum_masks(self, terms: RoundParameters, seals: Words) -> Words:
        response = self._send_request(
            "POST", "answer", msgspec.msgpack.encode(_MaskRequest(terms, seals.tobytes()))
        )
        if response.status_code == HTTPStatus.CONFLICT and response.text in REJECTION_REASONS:
            raise HelperRejectedError(response.text)
        if not response.is_success or len(response.content) != WORD.itemsize * terms.length:
            raise self._build_error(f"no valid mask sum in a response with status {response.status_code}")
        return np.frombuffer(response.content, WORD)

    def _send_request(self, method: str, route: str, body: bytes | None = None) -> httpx.Response:
        try:
            with httpx.Client(verify=self._tls_context, timeout=_TIMEOUT_SECONDS, trust_env=False) as client:
                return client.request(method, f"https://{self._address}/v1/{route}", content=body)
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise self._build_error(str(error) or type(error).__name__) from None

    def _build_error(self, reason: str) -> InputError:
        return InputError(
            f"The helper at {self._address} does not answer ({reason}). Check that it is running, "
            "and that it and the server have each other's certificate. "
            "The same command resumes at no further cost to the nodes."
        )
