"""Run a real SuperLink and our server's rounds with many light nodes, a quarter of them lost on the way.

A light node is a thread that has its own key and TLS connection, and speaks Flower's node protocol on
loopback at a SuperNode's pace. It has no corpus: its update moves a tiny model toward its own target.
After a third of the rounds, every fourth node stops responding, as after a power failure.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from federated.deployment import flower, party_directories, wire
from federated.deployment.checkpoint import Checkpoint
from federated.deployment.processes import LOOPBACK, find_free_port, start_child
from federated.deployment.server_app import create_server_app
from federated.deployment.superlink import start_superlink
from federated.privacy.mechanisms import LocalTraining, Mechanism
from federated.privacy.randomness import SecureRandom
from federated.simulation.server import Server

WEIGHT_COUNT = 16
POLL_SECONDS = 3  # A SuperNode's polling interval.
# Connections are staggered, since Flower exits a process in which a node fails to connect.
CONNECTIONS_PER_SECOND = 20
PROCESS_COUNT = 4  # the nodes share them, and one is killed


def compute_target(node):
    return np.random.default_rng(node).standard_normal(WEIGHT_COUNT, np.float32)


def run_light_node(root, address, node):
    from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
    from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree, push_objects
    from flwr.supercore.task_identity import TaskIdentity
    from flwr.supernode.fleet_http_connection import http_request_response

    def send_reply(run, tree):
        request = pull_and_inflate_object_from_tree(
            tree,
            lambda part: pull(run, part),
            lambda object_id: confirm(run, object_id),
            return_type=flower.Message,
        )
        request.metadata.__dict__["_message_id"] = tree.object_id
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run, node_id
        update = compute_target(node) - wire.Request.from_message(request).weights
        reply = flower.Message(wire.pack_update(update), reply_to=request)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        missing_objects, session = send(reply, get_object_tree(reply), 0.0)
        push_objects(
            get_all_nested_objects(reply),
            lambda *part: push(run, session, *part),
            object_ids_to_push=missing_objects,
        )

    key = load_ssh_private_key((root / str(node) / party_directories.NODE_KEY_FILE).read_bytes(), None)
    certificate = (root / party_directories.SERVER_CERTIFICATE_FILE).read_bytes()
    time.sleep(node / CONNECTIONS_PER_SECOND)
    with http_request_response(address, False, certificate, (key, key.public_key())) as connection:
        node_id, receive, send, _, _, pull, push, confirm = connection
        while True:
            if (received := receive()) is None:
                time.sleep(POLL_SECONDS)
                continue
            try:
                send_reply(received[0].metadata.run_id, received[1])
            except Exception:  # a SuperNode would also lose this message, and go on
                logging.exception("Node %d lost a message.", node)


def run_light_nodes():
    """Run this process's subset of the nodes."""
    root, address, first, count = sys.argv[1:]
    nodes = range(int(first), int(count), PROCESS_COUNT)
    threads = [Thread(target=run_light_node, args=(Path(root), address, node)) for node in nodes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


class TimedServer(Server):
    """Prints each round's duration, and kills one node process after a third of the rounds."""

    def __init__(self, plan, process_to_kill, deadline):
        super().__init__(plan, np.zeros(WEIGHT_COUNT, np.float32))
        self.process_to_kill, self.deadline, self.round_start = process_to_kill, deadline, time.monotonic()

    def to_arrays(self):
        return {"weights": self.state.weights}

    def run_round(self, batches, rng):
        super().run_round(batches, rng)
        now, done = time.monotonic(), self.state.round
        print(f"Round {done}: {len(batches):,} updates in {now - self.round_start:.1f} s", flush=True)
        self.round_start = now
        if done == max(1, self.mechanism.rounds // 3):
            self.process_to_kill.kill()
        if now > self.deadline and done < self.mechanism.rounds:
            sys.exit(f"Out of time after {done} rounds.")


def get_child_cpu_seconds():
    """Return the CPU seconds used by child processes that have exited."""
    times = os.times()
    return times.children_user + times.children_system


def main(root, count, rounds, timeout, limit):
    start_time = time.monotonic()
    party_directories.create_certificate(root, [])
    for node in range(count):
        party_directories.set_up_node(root / str(node))
    keys = {
        f"node-{node}": root / str(node) / party_directories.NODE_PUBLIC_KEY_FILE for node in range(count)
    }
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    with start_superlink(root, LOOPBACK, find_free_port()) as link, ExitStack() as exit_stack:
        nodes = link.register_nodes(party_directories.read_public_keys(keys))
        processes = [
            exit_stack.enter_context(
                start_child(
                    "many_nodes:run_light_nodes",
                    root,
                    link.address,
                    first,
                    count,
                    home_directory=root,
                    log_path=root / "log",
                )
            )
            for first in range(PROCESS_COUNT)
        ]
        while (online := len(link.get_online_node_ids())) < count and time.monotonic() < start_time + timeout:
            if any(process.poll() is not None for process in processes):
                sys.exit(
                    f"A process of nodes ended with {online:,} online:\n{(root / 'log').read_text()[-2000:]}"
                )
            time.sleep(2)
        print(
            f"{online:,} of {count:,} nodes are online after {time.monotonic() - start_time:.0f} s",
            flush=True,
        )
        plan = Mechanism(clients=count, rounds=rounds, client_rate=1, local=LocalTraining(), update_bound=100)
        server, rounds_start = TimedServer(plan, processes[0], start_time + limit), time.monotonic()
        run = Checkpoint(root / "checkpoint", SimpleNamespace(server=server), b"", os.urandom(16))
        link.run(create_server_app(run, nodes, SecureRandom(), timeout, quorum=0.5))
        seconds = time.monotonic() - rounds_start
        exit_stack.close()
        nodes_cpu = get_child_cpu_seconds()
    survivors = [compute_target(node) for node in range(count) if node % PROCESS_COUNT]
    max_error = np.abs(server.model - np.mean(survivors, axis=0)).max()
    print(f"{rounds} rounds in {seconds:.0f} s. The model is within {max_error:.1e} of the survivors' mean.")
    print(
        f"CPU seconds, start included: SuperLink {get_child_cpu_seconds() - nodes_cpu:.0f}, "
        f"server {time.process_time():.0f}, nodes {nodes_cpu:.0f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--round-timeout", type=float, default=300)
    parser.add_argument("--limit", type=float, default=np.inf, help="seconds, after which no round begins")
    arguments = parser.parse_args()
    logging.getLogger("federated").setLevel(logging.ERROR)  # it would name each lost node
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(
            Path(temporary_directory),
            arguments.nodes,
            arguments.rounds,
            arguments.round_timeout,
            arguments.limit,
        )
