"""`fl deploy`, `fl server`, `fl node` and `fl helper`: training between real processes, on Flower."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chatcore.errors import InputError
from groomwatch.cli import options, training

if TYPE_CHECKING:
    from chatcore.detection.detector import Detector
    from federated.deployment.deployment_config import DeploymentConfig

POSITIVE = click.FloatRange(0, 1e9, min_open=True)
PORT = click.IntRange(1, 65535)

listen = click.option(
    "--listen", default="127.0.0.1", help="This machine's address, or 0.0.0.0 for all of them."
)
server_options = training.combine_options(
    click.option(
        "--chats-per-node",
        type=POSITIVE,
        required=True,
        help="Roughly how many conversations a node holds. It is public: nodes never report their size.",
    ),
    click.option("--round-timeout", type=POSITIVE, default=60, help="Seconds that a node has to answer."),
    click.option("--wait", type=POSITIVE, default=600, help="Seconds to wait for all nodes to connect."),
    click.option(
        "--quorum",
        type=float,
        default=0.5,
        help="The fraction of the nodes that a round needs. With fewer, the run stops and can be resumed.",
    ),
    training.federated_options,
)


def add_commands(group: click.Group) -> None:
    for command in (deploy, server, node, helper):
        group.add_command(command)


def _run_training(
    run: Callable[[DeploymentConfig], AbstractContextManager[Detector]],
    shards: Path | None,
    output: Path | None,
    public: Path | None,
    public_authors: Path | None,
    columns: tuple[str, ...],
    encoding: str | None,
    force: bool,
    chats_per_node: float,
    round_timeout: float,
    wait: float,
    quorum: float,
    **settings: Any,
) -> None:
    from federated.config import FederatedConfig
    from federated.deployment.deployment_config import DeploymentConfig
    from federated.deployment.runner import resolve_public_paths

    config = FederatedConfig(**settings)
    public_corpus = training.read_public_corpus(
        *resolve_public_paths(public, public_authors, shards), columns, encoding
    )
    order = DeploymentConfig(public_corpus, config, chats_per_node, round_timeout, wait, quorum)
    with ExitStack() as deployment_context:
        training.write_model(output, force, lambda: deployment_context.enter_context(run(order)))


@click.command()
@click.argument("nodes_directory", metavar="NODES", type=options.INPUT_DIRECTORY)
@click.option("--node-cache", is_flag=True, help="Let the nodes keep their embeddings on disk too.")
@server_options
def deploy(nodes_directory: Path, node_cache: bool, **settings: Any) -> None:
    """Train on this machine with a SuperLink, and a SuperNode for each directory of `data shard` in NODES.

    After a stop or a crash, the same command resumes.
    """
    from federated.deployment import runner

    _run_training(
        lambda order: runner.deploy(nodes_directory, order, node_cache), nodes_directory, **settings
    )


@click.group()
def server() -> None:
    """The server of a federation whose nodes are on other machines."""


@server.command("init")
@click.argument("directory", type=options.OUTPUT_PATH)
@click.option("--host", "hosts", multiple=True, required=True, help="A name or address that nodes will use.")
def init_server(directory: Path, hosts: tuple[str, ...]) -> None:
    """Create DIRECTORY, with a TLS certificate and its key."""
    from federated.deployment import party_directories

    party_directories.set_up_server(directory, hosts)
    options.print_status(
        f"Give {directory / party_directories.SERVER_CERTIFICATE_FILE} to each node, "
        f"and put each node's {party_directories.NODE_PUBLIC_KEY_FILE} in "
        f"{directory / party_directories.NODE_KEYS_DIRECTORY} as NAME.pub."
    )


@server.command("run")
@click.argument("directory", type=options.INPUT_DIRECTORY)
@listen
@click.option("--port", type=PORT, default=8000)
@click.option("--helper", "helper_address", metavar="HOST:PORT", help="For --aggregation secure.")
@server_options
def run_server(directory: Path, listen: str, port: int, helper_address: str | None, **settings: Any) -> None:
    """Start a SuperLink, and train with the nodes in DIRECTORY/nodes.

    After a stop, the same command resumes.
    """
    from federated.deployment import runner

    _run_training(
        lambda order: runner.serve(directory, listen, port, order, helper_address), None, **settings
    )


@click.group()
def node() -> None:
    """A node: a directory with chats.jsonl, authors.txt (whom its user reported) and its owner's policy."""


@node.command("init")
@click.argument("directory", type=options.INPUT_DIRECTORY)
def init_node(directory: Path) -> None:
    """Add a key and a policy.toml to DIRECTORY. Existing ones are kept."""
    from federated.deployment import party_directories
    from federated.deployment.ledger import POLICY_FILE

    party_directories.set_up_node(directory)
    options.print_status(
        f"Read {directory / POLICY_FILE}, send {directory / party_directories.NODE_PUBLIC_KEY_FILE} to the "
        f"server's operator, and put their {party_directories.SERVER_CERTIFICATE_FILE} in {directory}."
    )


@node.command("run")
@click.argument("directory", type=options.INPUT_DIRECTORY)
@click.option("--server", "address", required=True, metavar="HOST:PORT")
@click.option("--cache", is_flag=True, help="Keep embeddings on disk. They are as sensitive as the chats.")
@click.option(
    "--store",
    type=options.INPUT_DIRECTORY,
    help="Read the reviewed conversations from this store of `serve`.",
)
@click.option(
    "--database",
    metavar="URL",
    envvar="GROOMWATCH_DATABASE",
    show_envvar=True,
    help="That store's database, if `serve` was given one.",
)
def run_node(directory: Path, address: str, cache: bool, store: Path | None, database: str | None) -> None:
    """Take part in the server's runs, as far as the policy allows, until stopped.

    Each run's finished model is written to DIRECTORY/model-RUN.
    """
    from federated.deployment import supernode

    labelled_corpus = None
    if store is not None:
        from groomwatch.service.reviewed_corpus import read_reviewed_corpus

        labelled_corpus = read_reviewed_corpus(store, database)
    supernode.run_node(directory, address, cache=cache, labelled_corpus=labelled_corpus)


@node.command()
@click.argument("directory", type=options.INPUT_DIRECTORY)
def status(directory: Path) -> None:
    """Print what the node has sent, and the budget that it has spent.

    If the node is not running, this also deletes any finished or expired run's update from its ledger.
    """
    from federated.deployment import party_directories
    from federated.deployment.ledger import Ledger, Policy

    policy = Policy.read(directory)
    click.echo(Ledger(directory, policy).format_summary())
    with ExitStack() as lock:
        try:
            lock.enter_context(party_directories.lock_directory(directory))
        except InputError:
            return  # A running node deletes them itself.
        Ledger(directory, policy).discard_stale_updates()


@click.group()
def helper() -> None:
    """The second aggregator of secure aggregation. It must be run by a different organisation."""


@helper.command("init")
@click.argument("directory", type=options.OUTPUT_PATH)
def init_helper(directory: Path) -> None:
    """Create DIRECTORY, with a TLS certificate and the key to which nodes encrypt their seeds."""
    from federated.deployment import party_directories
    from federated.deployment.helper_service import PIN_FILE, set_up_helper

    set_up_helper(directory)
    click.echo((directory / PIN_FILE).read_text(encoding="ascii"), nl=False)
    options.print_status(
        f"Give that line, which is also in {directory / PIN_FILE}, to each node's owner for their policy. "
        f"Give {directory / party_directories.HELPER}.crt to the server's operator, "
        f"and put their {party_directories.SERVER_CERTIFICATE_FILE} in {directory}."
    )


@helper.command("run")
@click.argument("directory", type=options.INPUT_DIRECTORY)
@listen
@click.option("--port", type=PORT, default=8001)
def run_helper(directory: Path, listen: str, port: int) -> None:
    """Answer the server whose certificate is in DIRECTORY, once for each round, until stopped."""
    from federated.deployment.helper_service import run_helper

    run_helper(directory, listen, port)
