"""FedAvg on a logistic regression in Flower's Ray simulation and in pfl-research, with Opacus for DP-SGD.

`federating.py` runs it with the argument flower or pfl. It reads the task and the clients from
TASK_DIRECTORY, and writes the weights and each round's end time there.
"""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

TASK_DIRECTORY, NOISE_MULTIPLIER = Path(os.environ["TASK_DIRECTORY"]), float(os.environ["TASK_NOISE"])
ROUND_COUNT = int(os.environ["TASK_ROUNDS"])
TASK = json.loads((TASK_DIRECTORY / "task.json").read_text())


@cache
def load_arrays():
    return [
        np.load(TASK_DIRECTORY / f"{name}.npy", mmap_mode="c") for name in ("features", "labels", "offsets")
    ]


def load_client_data(client):
    features, labels, offsets = load_arrays()
    rows = slice(offsets[client], offsets[client + 1])
    return [torch.from_numpy(features[rows]), torch.from_numpy(labels[rows])]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        linear = torch.nn.Linear(TASK["features"], 1, bias=False)  # feature 0 is the constant
        self.weight = torch.nn.init.zeros_(linear.weight)
        self.linear = GradSampleModule(linear) if NOISE_MULTIPLIER else linear

    def loss(self, features, labels):  # pfl-research requires this name, and `metrics`.
        return torch.nn.functional.binary_cross_entropy_with_logits(self.linear(features)[:, 0], labels)

    def metrics(self, features, labels):
        return {}


def build_optimizer(parameters, lr):
    sgd = torch.optim.SGD(parameters, lr=lr)
    if not NOISE_MULTIPLIER:
        return sgd
    return DPOptimizer(
        sgd, noise_multiplier=NOISE_MULTIPLIER, max_grad_norm=TASK["clip"], expected_batch_size=TASK["rows"]
    )


def write_result(round_end_times, weights):
    (TASK_DIRECTORY / "result.json").write_text(
        json.dumps({"ends": round_end_times, "weights": weights.ravel().tolist()})
    )


def train_flower_client(message, context):
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    model, data = Model(), load_client_data(context.node_config["partition-id"])
    model.weight.data = torch.from_numpy(message.content["arrays"].to_numpy_ndarrays()[0])
    optimizer = build_optimizer(model.parameters(), TASK["learning_rate"])
    for _ in range(TASK["epochs"]):
        optimizer.zero_grad()
        model.loss(*data).backward()
        optimizer.step()
    reply = {
        "arrays": ArrayRecord([model.weight.detach().numpy()]),
        "metrics": MetricRecord({"num-examples": 1}),
    }
    return Message(RecordDict(reply), reply_to=message)


def run_flower():
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server, round_end_times = ClientApp(), ServerApp(), []
    client.train()(train_flower_client)

    @server.main()
    def main(grid, context):
        while len(grid.get_node_ids()) < TASK["clients"]:
            time.sleep(0.1)
        zeros = ArrayRecord([np.zeros((1, TASK["features"]), np.float32)])
        FedAvg(fraction_train=0.002, fraction_evaluate=0).start(grid, zeros, 1)  # warms the workers up
        result = FedAvg(fraction_train=TASK["rate"], fraction_evaluate=0).start(
            grid, zeros, ROUND_COUNT, evaluate_fn=lambda *_: round_end_times.append(time.perf_counter())
        )
        write_result(round_end_times, result.arrays.to_numpy_ndarrays()[0])

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, TASK["clients"], backend_config=resources)


def run_pfl():
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    module, round_end_times = Model(), []

    class RoundTimer(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            round_end_times.append(time.perf_counter())
            return False, Metrics()

    model = PyTorchModel(module, build_optimizer, torch.optim.SGD(module.parameters(), lr=1.0))
    users = FederatedDataset(
        lambda c: Dataset(load_client_data(c)), get_user_sampler("random", range(TASK["clients"]))
    )
    FederatedAveraging().run(
        NNAlgorithmParams(ROUND_COUNT, 10**6, round(TASK["rate"] * TASK["clients"]), None),
        SimulatedBackend(users, None),
        model,
        NNTrainHyperParams(
            local_num_epochs=TASK["epochs"], local_learning_rate=TASK["learning_rate"], local_batch_size=None
        ),
        callbacks=[RoundTimer()],
        send_metrics_to_platform=False,
    )
    if os.environ["RANK"] == "0":
        write_result(round_end_times, module.weight.detach().numpy())


if __name__ == "__main__":
    import federating_peers  # so that Ray's workers import this code once, and are not sent it each time

    {"flower": federating_peers.run_flower, "pfl": federating_peers.run_pfl}[sys.argv[1]]()
