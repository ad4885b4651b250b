"""Files that 1e57372 wrote: a run, and a federation stopped after 3 of 8 rounds."""

import json
import math
import shutil
from pathlib import Path

import pytest
from dp_accounting import get_epsilon_gaussian

import groomwatch
from chatcore.detection.detector import replace_thresholds
from chatcore.detection.model_files import Thresholds
from federated.config import FederatedConfig
from federated.deployment.deployment_config import DeploymentConfig
from groomwatch.reading import read, resolve_labels

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "1e57372.json").read_text())
# The federation's ledgers reserve eight rounds at this noise multiplier.
SPENT = f"ε = {math.ceil(1000 * get_epsilon_gaussian(10.614637131462255 / 8**0.5, 1e-5)) / 1000}"


@pytest.fixture(scope="module")
def released(extract_release):
    return extract_release("1e57372")


def test_run_gives_released_scores(cli, released):
    printed = cli("evaluate", released / "run", "--corpus", released / "test.jsonl", "--format", "json")
    (row,) = json.loads(printed.stdout)["runs"]
    assert (row["early"]["f_latency"], row["authors"]["f05"]) == pytest.approx((0.929158, 0.9375), abs=1e-6)
    assert row["privacy"]["epsilon"] == 0.996


def test_ledger_reports_released_spending(cli, released):
    printed = cli("fl", "node", "status", released / "federation/node-000").stdout
    assert "dpfedavg, updates sent: 3" in printed and f"{SPENT} of 1" in printed


def test_checkpoint_gives_model_of_completed_rounds(released, assert_predictions):
    root = released / "federation"
    public_corpus = read(root / "public/chats.jsonl")
    public = public_corpus, resolve_labels(public_corpus, root / "public/authors.txt")
    order = DeploymentConfig(public, FederatedConfig(rounds=8), conversations_per_node=120)
    run = order.load_or_create_checkpoint(root / "server", ["node-000", "node-001"])
    assert run.rounds_done == 3
    as_released = Thresholds(author=0.5876372054531486, window=0.4010438541258329, skepticism=5)
    detector = replace_thresholds(run.build_uncalibrated_detector("a node"), as_released)
    assert_predictions(detector, released / "test.jsonl", EXPECTED["checkpoint"])


def test_deploy_finishes_checkpoint_without_spending(cli, released, tmp_path):
    root = shutil.copytree(released / "federation", tmp_path / "nodes")
    result = cli("fl", "deploy", root, "--rounds", 8, "--chats-per-node", 120, "-o", tmp_path / "model")
    assert "3 of 8 rounds" in result.stderr and f"total {SPENT}" in result.stdout
    assert groomwatch.load(tmp_path / "model").detector.info.training.rounds == 3
    ledger = "node-000/ledger.json"
    assert (root / ledger).read_bytes() == (released / "federation" / ledger).read_bytes()
    assert not list((root / "server").glob("run-*"))
