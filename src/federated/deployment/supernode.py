"""Runs a node as two processes: Flower's SuperNode for networking, and this one with the conversations.

The SuperNode runs in process isolation, so it starts no subprocess. This process passes its tasks to the
installed ClientApp. The app bundle that comes with a run is never unpacked.
"""

import logging
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import httpx

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.errors import InputError
from federated.deployment import flower, party_directories
from federated.deployment.client_app import Node, create_client_app
from federated.deployment.processes import LOOPBACK, find_free_port, start_child

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.4
_RESTART_SECONDS = 5


def run_node(
    directory: Path,
    server: str,
    *,
    cache: bool = False,
    labelled_corpus: tuple[Corpus, Labels] | None = None,
    reload_data: bool = True,
) -> NoReturn:
    """Serve until stopped. A SuperNode exits when its server restarts, so another is started."""
    party_directories.require_file(directory, party_directories.NODE_KEY_FILE, "run `fl node init` first")
    party_directories.require_file(
        directory, party_directories.SERVER_CERTIFICATE_FILE, "copy it from the server's directory"
    )
    if not flower.parse_address(server):
        raise InputError(f"--server must be HOST:PORT, not {server}.")
    with party_directories.lock_directory(directory), ExitStack() as stack:
        app = create_client_app(node := Node(directory, cache=cache, labelled_corpus=labelled_corpus))
        if reload_data and labelled_corpus is None:
            stack.enter_context(node.data.reload_in_background())
        while True:
            port, secret = find_free_port(), party_directories.create_secret(directory)
            arguments = [
                *(
                    "--superlink",
                    server,
                    "--root-certificates",
                    directory / party_directories.SERVER_CERTIFICATE_FILE,
                ),
                *("--auth-supernode-private-key", directory / party_directories.NODE_KEY_FILE),
                *("--host", LOOPBACK, "--port", port),
                *(
                    "--isolation",
                    "process",
                    "--superexec-auth-secret-file",
                    directory / party_directories.SECRET_FILE,
                ),
            ]
            with start_child(flower.SUPERNODE_ENTRY_POINT, *arguments, home_directory=directory) as process:
                _process_tasks(app, process, flower.SuperNode(f"{LOOPBACK}:{port}", secret))
            _log.warning("The SuperNode has stopped. Another starts in %d seconds.", _RESTART_SECONDS)
            time.sleep(_RESTART_SECONDS)


def main() -> None:
    """Run a node as a child process of `fl deploy`, which has checked its data against the public data."""
    directory, server, cache = sys.argv[1:]
    logging.getLogger("federated").addHandler(logging.StreamHandler())
    try:
        run_node(Path(directory), server, cache=cache == "True", reload_data=False)
    except InputError as error:
        _log.error("%s", error)
        sys.exit(2)


def _process_tasks(app: flower.ClientApp, process: subprocess.Popen, supernode: flower.SuperNode) -> None:
    while process.poll() is None:
        token = ""
        with suppress(httpx.HTTPError, flower.FlowerError):  # The SuperNode is starting or stopping.
            token = supernode.acquire_task()
        if not token:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            supernode.run_task(token, app)
        except Exception:
            _log.exception("A SuperNode task failed.")
            return  # Restart the SuperNode, which would otherwise wait for the reply.
