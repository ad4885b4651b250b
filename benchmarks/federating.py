"""Time the simulator against Flower's Ray simulation and pfl-research, with and without DP-SGD.

usage: federating.py STANDINS_DIR [PFL_PYTHON]

PFL_PYTHON, by default .venv-pfl/bin/python, has requirements-pfl.txt installed. The simulator runs all
100 rounds. A peer uses every core, and after a warm-up, one round of Flower or two of pfl-research are timed
and scaled to 100. Flower has a virtual node for each client. Peers run in a network namespace with loopback
only, since Ray listens on the machine's own address.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import print_comparison, time_call

from chatcore.arrays import compute_group_indices, compute_offsets
from chatcore.execution.cores import CORE_COUNT
from federated.paper.local_training import RowPopulation
from federated.paper.rows import FeatureRows
from federated.privacy.mechanisms import DpSgd, LocalTraining, Mechanism, SecureFedAvg
from federated.privacy.randomness import SecureRandom
from federated.simulation.server import Server
from federated.simulation.simulator import simulate_rounds

CLIENT_COUNT, CLIENT_RATE, ROUND_COUNT, FEATURE_COUNT, ROWS_PER_CLIENT, EPOCHS = 10_000, 0.1, 100, 768, 31, 10
LEARNING_RATE, CLIP_NORM = 0.05, 5.0
VARIANTS = {"FedAvg": 0.0, "DP-SGD": 1.0}  # noise multipliers
BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
NETWORK_NAMESPACE_COMMAND = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


def make_population(directory):
    """Generate random rows with linear labels, and write them to `directory` for the peers."""
    rng = np.random.default_rng(0)
    offsets = compute_offsets(rng.integers(ROWS_PER_CLIENT - 5, ROWS_PER_CLIENT + 6, CLIENT_COUNT))
    features = rng.standard_normal((offsets[-1], FEATURE_COUNT), np.float32) / 2
    features[:, 0] = 1
    labels = (features @ rng.standard_normal(FEATURE_COUNT, np.float32) > 0).astype(np.float32)
    for name, array in {"features": features, "labels": labels, "offsets": offsets}.items():
        np.save(directory / f"{name}.npy", array)
    task = {"clients": CLIENT_COUNT, "rate": CLIENT_RATE, "features": FEATURE_COUNT, "rows": ROWS_PER_CLIENT}
    task |= {"epochs": EPOCHS, "learning_rate": LEARNING_RATE, "clip": CLIP_NORM}
    (directory / "task.json").write_text(json.dumps(task))
    row_indices = np.arange(len(labels))
    rows = FeatureRows(features, labels, np.ones_like(labels), row_indices)
    return RowPopulation.from_disjoint_rows(rows, compute_group_indices(offsets), CLIENT_COUNT)


def run_simulator(population, noise_multiplier, rounds, secure=False):
    local = LocalTraining(steps=EPOCHS, learning_rate=LEARNING_RATE, nominal_size=ROWS_PER_CLIENT)
    common = {
        "clients": CLIENT_COUNT,
        "rounds": rounds,
        "client_rate": CLIENT_RATE,
        "local": local,
        "update_bound": 100.0,
    }
    mechanism = Mechanism(**common)
    if noise_multiplier:
        mechanism = DpSgd(
            **common, clip=CLIP_NORM, noise_multiplier=noise_multiplier, max_participation=rounds
        )
    if secure:
        mechanism = SecureFedAvg(**common, noise_multiplier=1.0, max_participation=rounds)
    server = Server(mechanism, np.zeros((1, FEATURE_COUNT), np.float32))
    simulate_rounds(server, population, SecureRandom())
    return server.model[0]


def run_peer(launcher, name, directory, noise_multiplier, rounds):
    """Return a peer's seconds, extrapolated to 100 rounds, and its weights after `rounds` rounds."""
    command = [*NETWORK_NAMESPACE_COMMAND, *launcher, BENCHMARK_DIRECTORY / "federating_peers.py", name]
    task = {"TASK_DIRECTORY": str(directory), "TASK_NOISE": str(noise_multiplier), "TASK_ROUNDS": str(rounds)}
    process = subprocess.run(command, env=os.environ | task, capture_output=True, text=True)
    if not (directory / "result.json").exists():  # a peer may abort as it exits, with its work done
        sys.exit(f"{name} failed:\n{process.stderr[-3000:]}")
    result = json.loads((directory / "result.json").read_text())
    (directory / "result.json").unlink()
    return np.diff(result["ends"]).mean() * ROUND_COUNT, np.array(result["weights"])


def main(directory):
    pfl_python = (
        Path(sys.argv[2]) if len(sys.argv) > 2 else BENCHMARK_DIRECTORY.parent / ".venv-pfl/bin/python"
    )
    if not pfl_python.exists():
        sys.exit(f"{pfl_python} is missing.\n\n{__doc__}")
    peers = [
        ("flower", "Flower on Ray", 100, 1, [sys.executable]),
        (
            "pfl",
            "pfl-research",
            20,
            3,
            [pfl_python, "-m", "torch.distributed.run", f"--nproc-per-node={CORE_COUNT}"],
        ),
    ]
    population = make_population(directory)
    for variant, noise_multiplier in VARIANTS.items():
        run_simulator(population, noise_multiplier, 1)
        seconds, _ = time_call(run_simulator, population, noise_multiplier, ROUND_COUNT)
        for name, title, target_speedup, rounds, launcher in peers:
            expected, repeated = (run_simulator(population, noise_multiplier, rounds) for _ in range(2))
            peer_seconds, weights = run_peer(launcher, name, directory, noise_multiplier, rounds)
            peer_difference, repeat_difference = np.linalg.norm(
                [weights - expected, repeated - expected], axis=1
            ) / np.linalg.norm(expected)
            print_comparison(
                f"{variant}, {CLIENT_COUNT:,} clients, {ROUND_COUNT} rounds, against {title}",
                seconds,
                peer_seconds,
                target_speedup,
                f"After round {rounds} the weights differ by {peer_difference:.0%}; "
                f"two of our runs, by {repeat_difference:.0%}.",
            )
            if name == "flower" and not noise_multiplier:
                print_comparison(
                    f"DP-FedAvg with secure aggregation, against plain FedAvg in {title}",
                    time_call(run_simulator, population, noise_multiplier, ROUND_COUNT, secure=True)[0],
                    peer_seconds,
                    target_speedup,
                    "The simulator samples the protocol's output: the clipped sum and both parties' noise.",
                )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
