"""Files that b6ee209 wrote: a federation stopped after 3 of 8 rounds, and a `watch --state` directory.

Its stores are tested with the service, on both databases.
"""

import json
import shutil
from pathlib import Path

import pytest

from federated.config import FederatedConfig
from federated.deployment.deployment_config import DeploymentConfig
from groomwatch.reading import read, resolve_labels

pytestmark = pytest.mark.slow

EXPECTED = json.loads(Path(__file__).with_name("b6ee209.json").read_text())


@pytest.fixture(scope="module")
def released(extract_release):
    return extract_release("b6ee209")


def test_ledger_reports_released_spending(cli, released, tmp_path):
    node = shutil.copytree(released / "federation/node-000", tmp_path / "node")
    printed = cli("fl", "node", "status", node).stdout
    assert "dpfedavg, updates sent: 3" in printed
    assert "ε = 0.998 of 1" in printed


def test_checkpoint_resumes_same_run(released, assert_predictions, tmp_path):
    root, expected = shutil.copytree(released / "federation", tmp_path / "nodes"), EXPECTED["checkpoint"]
    public_corpus = read(root / "public/chats.jsonl")
    public = public_corpus, resolve_labels(public_corpus, root / "public/authors.txt")
    order = DeploymentConfig(public, FederatedConfig(rounds=8), conversations_per_node=120)
    checkpoint = order.load_or_create_checkpoint(root / "server", ["node-000", "node-001"])
    assert checkpoint.run == expected["run"]
    assert checkpoint.job.server.to_arrays()["round"] == expected["rounds"]
    assert_predictions(checkpoint.finish("a node"), released / "test.jsonl", expected)


@pytest.mark.parametrize("replay", [False, True])
def test_watch_state_resumes_with_released_warnings(cli, released, tmp_path, replay):
    state, expected = shutil.copytree(released / "watch-state", tmp_path / "state"), EXPECTED["watch-state"]
    lines = (released / "stream.jsonl").read_text().splitlines(keepends=True)
    stream = "".join(lines if replay else lines[expected["messages"] :])
    printed = cli("watch", released / "models/pan12-tuned", "--state", state, input=stream).stdout
    assert list(map(json.loads, printed.splitlines())) == list(map(pytest.approx, expected["warnings_after"]))
