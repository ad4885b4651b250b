"""Run the simulator on Flower's simulation engine. Each Ray worker trains a partition of the clients."""

import logging
from threading import Event
from typing import Any

import numpy as np

from chatcore.arrays import Ints
from chatcore.execution.ray_cluster import connect_to_ray
from chatcore.progress import create_progress_bar
from federated.deployment.flower import (
    ArrayRecord,
    ClientApp,
    Context,
    Grid,
    Message,
    MessageType,
    RecordDict,
    ServerApp,
    run_simulation,
)
from federated.privacy.clipping import ClippedSum
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom
from federated.simulation.population import Population
from federated.simulation.server import Server

_POLL_INTERVAL_SECONDS = 0.02


def simulate_on_ray(server: Server, population: Population, rng: SecureRandom) -> list[Ints]:
    """Run the remaining rounds on Ray. The arguments and result are those of `simulate_rounds`."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    history: list[Ints] = []
    stop_event = Event()
    with connect_to_ray() as ray:
        worker_count = min(len(population), int(ray.cluster_resources()["CPU"]))
        client_indices = np.arange(len(population))
        partitions = [
            ray.put(population.select(client_indices[worker::worker_count])) for worker in range(worker_count)
        ]
        apps = (
            _build_server_app(server, worker_count, rng, history, stop_event),
            _build_client_app(server.mechanism, partitions),
        )
        try:
            run_simulation(
                *apps, worker_count, backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}}
            )
        finally:
            stop_event.set()  # Otherwise the ServerApp's thread would block forever after Ctrl-C.
    return history


def _build_client_app(mechanism: Mechanism, partitions: list[Any]) -> ClientApp:
    app = ClientApp()

    @app.train()
    def train(message: Message, _: Context) -> Message:
        import ray

        weights, worker, clients, bound, key = message.content.array_records["round"].to_numpy_ndarrays()
        partition, rng = ray.get(partitions[worker[0]]), SecureRandom(key.tobytes())
        parts = (
            partition.compute_clipped_sum(weights, cohort, mechanism, float(bound[0]), rng)
            for cohort in partition.split_cohorts(clients)
        )
        sum_record = ArrayRecord(list(ClippedSum.merge(parts, weights.shape)))
        return Message(RecordDict({"sum": sum_record}), reply_to=message)

    return app


def _build_server_app(
    server: Server, worker_count: int, rng: SecureRandom, history: list[Ints], stop_event: Event
) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        while len(nodes := sorted(grid.get_node_ids())) < worker_count:
            stop_event.wait(_POLL_INTERVAL_SECONDS)
        for _round in create_progress_bar(
            "Training", range(server.state.round, server.mechanism.rounds), unit="rounds"
        ):
            history.append(server.sample_clients(rng))
            local_index, worker_index = np.divmod(history[-1], worker_count)
            requests = []
            for worker in np.unique(worker_index):
                arrays = [
                    server.state.weights,
                    np.array([worker]),
                    local_index[worker_index == worker],
                    np.array([server.state.bound]),
                    rng.uniform(5),
                ]
                requests.append(
                    Message(RecordDict({"round": ArrayRecord(arrays)}), nodes[worker], MessageType.TRAIN)
                )
            updates: dict[str, ClippedSum] = {}
            request_ids = list(grid.push_messages(requests))
            while len(updates) < len(request_ids):
                if stop_event.wait(_POLL_INTERVAL_SECONDS):
                    return
                for reply in grid.pull_messages(set(request_ids) - set(updates)):
                    if reply.has_error():
                        raise RuntimeError(f"A Ray worker failed: {reply.error.reason}")
                    arrays = reply.content.array_records["sum"].to_numpy_ndarrays()
                    updates[reply.metadata.reply_to_message_id] = ClippedSum(*arrays)
            server.run_round_with_sums([updates[request] for request in request_ids], rng)

    return app
