"""Runs a training job, either with remote nodes or with all nodes on this machine."""

import logging
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from chatcore.corpus.corpus import Corpus
from chatcore.corpus.near_duplicates import find_near_duplicates
from chatcore.corpus.shards import AUTHORS_FILE, CONVERSATIONS_FILE, PUBLIC_DIRECTORY
from chatcore.detection.detector import Detector
from chatcore.detection.provenance import record_training_run
from chatcore.errors import InputError
from chatcore.progress import create_progress_bar
from federated.deployment import helper_service, party_directories, response_padding, tuned_adapter
from federated.deployment.checkpoint import Checkpoint
from federated.deployment.deployment_config import DeploymentConfig
from federated.deployment.flower import SuperLink
from federated.deployment.helper_service import RemoteHelper
from federated.deployment.ledger import Policy
from federated.deployment.processes import LOOPBACK, find_free_port, start_child
from federated.deployment.server_app import create_delivery_app, create_server_app
from federated.deployment.superlink import start_superlink
from federated.deployment.wire import Delivery

_log = logging.getLogger(__name__)
SERVER_DIRECTORY, HELPER_DIRECTORY = "server", "helper"
NODE_LOG_FILE = "node.log"
_NODE_ENTRY_POINT = "federated.deployment.supernode:main"
_PRIVACY_UNIT = "one node, with all its conversations"


def resolve_public_paths(
    corpus: Path | None, authors: Path | None, shards: Path | None = None
) -> tuple[Path, Path | None]:
    """Return the public corpus and authors paths: those given, or else the public `data shard` output."""
    if corpus is not None:
        return corpus, authors
    if authors is None and shards is not None and (shards / PUBLIC_DIRECTORY).is_dir():
        authors = shards / PUBLIC_DIRECTORY / AUTHORS_FILE
        return shards / PUBLIC_DIRECTORY / CONVERSATIONS_FILE, authors if authors.exists() else None
    raise InputError("The server needs a corpus that you declare public; name it with --public.")


@contextmanager
def serve(
    directory: Path, host: str, port: int, settings: DeploymentConfig, helper_address: str | None = None
) -> Iterator[Detector]:
    """Train with the nodes whose public keys are in `directory`, and yield the detector.

    Save the detector inside the block: the checkpoint is deleted when the block exits.
    """
    if settings.needs_helper != (helper_address is not None):
        raise InputError("--aggregation secure and --helper HOST:PORT go together.")
    party_directories.require_file(directory, party_directories.SERVER_KEY_FILE, "run `fl server init` first")
    keys_directory = directory / party_directories.NODE_KEYS_DIRECTORY
    public_keys = party_directories.read_public_keys(
        {path.stem: path for path in sorted(keys_directory.glob("*.pub"))}
    )
    if not public_keys:
        raise InputError(
            f"{keys_directory} is empty; copy each node's {party_directories.NODE_PUBLIC_KEY_FILE} there as "
            f"NAME.pub."
        )
    with party_directories.lock_directory(directory):
        helper = None if helper_address is None else RemoteHelper(directory, helper_address)
        checkpoint = settings.load_or_create_checkpoint(
            directory, list(public_keys), helper.public_key if helper else None
        )
        if isinstance(checkpoint, Checkpoint):
            with start_superlink(directory, host, port) as superlink_client:
                node_ids = superlink_client.register_nodes(public_keys)
                _log.info("Listening on %s:%d for %d nodes.", host, port, len(node_ids))
                _log.info(
                    'Their policies need encoder = "%s".', tuned_adapter.get_encoder(checkpoint.job).reference
                )
                _wait_for_nodes(superlink_client, node_ids, settings.connect_timeout, lambda _: True)
                detector = _train_and_deliver(superlink_client, checkpoint, node_ids, settings, helper)
        else:
            detector = checkpoint.finish(_PRIVACY_UNIT)
        yield detector
        checkpoint.path.unlink()


@contextmanager
def deploy(root: Path, settings: DeploymentConfig, node_cache: bool = False) -> Iterator[Detector]:
    """Train like `serve`, starting a loopback node for each `node-*` directory in `root`."""
    node_directories = {path.name: path for path in sorted(root.glob("node-*")) if path.is_dir()}
    if not node_directories:
        raise InputError(f"{root} has no node-* directories; `data shard` writes them.")
    directory = root / SERVER_DIRECTORY
    directory.mkdir(0o700, exist_ok=True)
    with party_directories.lock_directory(directory):
        for node_directory in node_directories.values():
            party_directories.require_file(node_directory, CONVERSATIONS_FILE, "`data shard` writes it")
        _check_public_overlap(list(node_directories.values()), settings.public[0])
        helper_key = _set_up_local_helper(root / HELPER_DIRECTORY) if settings.needs_helper else None
        checkpoint = settings.load_or_create_checkpoint(directory, list(node_directories), helper_key)
        if isinstance(checkpoint, Checkpoint):
            policy = _build_policy(checkpoint.job, settings, list(node_directories.values()), helper_key)
            yield _train_on_loopback(root, node_directories, policy, checkpoint, settings, node_cache)
        else:
            yield checkpoint.finish(_PRIVACY_UNIT)
        checkpoint.path.unlink()


def _set_up_local_helper(directory: Path) -> str:
    _log.warning(
        "The helper runs on this machine too, so this is a rehearsal: whoever has the machine can see each "
        "update. For the guarantee, another organisation must run the helper."
    )
    if not (directory / helper_service.PRIVATE_KEY_FILE).exists():
        helper_service.set_up_helper(directory)
    return helper_service.open_helper(directory).public_key


def _train_on_loopback(
    root: Path,
    node_directories: dict[str, Path],
    policy: Policy,
    checkpoint: Checkpoint,
    settings: DeploymentConfig,
    node_cache: bool,
) -> Detector:
    directory = root / SERVER_DIRECTORY
    party_directories.create_certificate(directory, [])
    for node_directory in node_directories.values():
        party_directories.set_up_node(node_directory, policy)
        party_directories.copy_certificate(party_directories.SERVER, directory, node_directory)
    public_keys = party_directories.read_public_keys(
        {
            name: node_directory / party_directories.NODE_PUBLIC_KEY_FILE
            for name, node_directory in node_directories.items()
        }
    )
    with (
        start_superlink(directory, LOOPBACK, find_free_port()) as superlink_client,
        ExitStack() as exit_stack,
    ):
        node_ids = superlink_client.register_nodes(public_keys)
        processes = {
            name: exit_stack.enter_context(
                start_child(
                    _NODE_ENTRY_POINT,
                    node_directory,
                    superlink_client.address,
                    node_cache,
                    home_directory=node_directory,
                    log_path=node_directory / NODE_LOG_FILE,
                )
            )
            for name, node_directory in node_directories.items()
        }
        helper = None
        if settings.needs_helper:
            helper = exit_stack.enter_context(
                helper_service.start_on_loopback(root / HELPER_DIRECTORY, directory)
            )
        _log.info("Started a SuperLink on %s and %d nodes.", superlink_client.address, len(node_ids))
        _wait_for_nodes(
            superlink_client,
            node_ids,
            settings.connect_timeout,
            lambda name: _is_node_running(processes[name], node_directories[name]),
        )
        return _train_and_deliver(superlink_client, checkpoint, node_ids, settings, helper)


def _check_public_overlap(node_directories: list[Path], public: Corpus) -> None:
    """Warn or raise if node conversations are also public, since no privacy guarantee covers those.

    The two corpora can be compared only when both are on one machine.
    """
    duplicate_count = distinctive_count = 0
    for node_directory in node_directories:
        is_copy, is_distinctive = find_near_duplicates(
            party_directories.read_node_corpus(node_directory)[0], public
        )
        duplicate_count, distinctive_count = (
            duplicate_count + int(is_copy.sum()),
            distinctive_count + int(is_distinctive.sum()),
        )
    if duplicate_count and duplicate_count == distinctive_count:
        raise InputError("--public holds the nodes' conversations, which leaves nothing private.")
    if duplicate_count:
        _log.warning(
            "%d of the nodes' conversations are also public. No guarantee covers them.", duplicate_count
        )


def _train_and_deliver(
    superlink_client: SuperLink,
    checkpoint: Checkpoint,
    node_ids: Mapping[str, int],
    settings: DeploymentConfig,
    helper: RemoteHelper | None,
) -> Detector:
    rng = settings.config.privacy.create_rng(settings.config.seed)
    superlink_client.run(
        create_server_app(checkpoint, node_ids, rng, settings.round_timeout, settings.quorum, helper)
    )
    detector = record_training_run(checkpoint.finish(_PRIVACY_UNIT), settings.config, corpus=None)
    superlink_client.run(
        create_delivery_app(
            Delivery(checkpoint.run, detector.info, detector.to_arrays()), node_ids, settings.round_timeout
        )
    )
    return detector


def _build_policy(
    job: tuned_adapter.TrainingJob,
    settings: DeploymentConfig,
    node_directories: list[Path],
    helper_key: str | None,
) -> Policy:
    """Return a policy that allows exactly this run, with the reply time that the largest node needs."""
    plan, (epsilon, delta) = job.server.mechanism, settings.config.privacy.get_budget()
    return Policy(
        encoder=tuned_adapter.get_encoder(job).reference,
        allow=(plan.name,),
        epsilon=epsilon,
        delta=delta,
        eta=plan.spent_eta,
        reply_seconds=max(
            response_padding.compute_min_reply_seconds((node_directory / CONVERSATIONS_FILE).stat().st_size)
            for node_directory in node_directories
        ),
        helper=helper_key,
    )


def _is_node_running(node: subprocess.Popen, node_directory: Path) -> bool:
    """Return whether the node is running.

    Training continues without a killed node. A node that rejects its own files stops the run before any
    budget is spent.
    """
    if node.poll() == 2:
        raise InputError(
            f"{node_directory.name} could not start; see the last line of {node_directory / NODE_LOG_FILE}."
        )
    return node.returncode is None


def _wait_for_nodes(
    superlink_client: SuperLink,
    node_ids: Mapping[str, int],
    timeout: float,
    is_expected: Callable[[str], bool],
) -> None:
    deadline = time.monotonic() + timeout
    with create_progress_bar("Waiting for nodes", total=len(node_ids), unit="nodes") as progress_bar:
        while True:
            online = superlink_client.get_online_node_ids()
            progress_bar.update(len(online) - progress_bar.n)
            missing = [name for name, node in node_ids.items() if node not in online and is_expected(name)]
            if not missing or time.monotonic() > deadline:
                break
            time.sleep(0.5)
    if not online:
        raise InputError("No node has connected; see their logs, or allow more time with --wait.")
