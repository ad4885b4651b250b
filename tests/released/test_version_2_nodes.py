"""A node trains on the features of model format version 2 only to finish a run that b6ee209 began."""

import shutil

import numpy as np
import pytest

from federated.deployment.ledger import Ledger, Policy
from federated.deployment.tuned_adapter import NodeClient
from federated.privacy.randomness import SecureRandom

pytestmark = pytest.mark.slow

VERSION_2_ARRAYS = {"centre": np.zeros(64), "whitening": np.eye(64), "rarity": np.ones(2**14)}


@pytest.fixture
def ledger(extract_release, tmp_path):
    directory = shutil.copytree(extract_release("b6ee209") / "federation/node-000", tmp_path / "node")
    return Ledger(directory, Policy.read(directory))


def test_released_ledger_has_unfinished_run_until_last_update(ledger):
    ((run_id, entry),), is_unfinished = ledger.runs.items(), []
    for round_index in range(3, 8):
        ledger.record_update(run_id, entry.plan, str(round_index), b"", round_index)
        is_unfinished.append(ledger.has_unfinished_version_2_run())
    assert is_unfinished == [True, True, True, True, False]


def test_node_client_version_2_job_gets_one_row_for_each_message(ledger, test_data, tiny_encoder):
    (entry,) = ledger.runs.values()
    client = NodeClient(*test_data, tiny_encoder, False, ledger.has_unfinished_version_2_run())
    prepared = client.prepare(VERSION_2_ARRAYS, entry.plan, SecureRandom(0))
    assert len(prepared["dense"]) == len(test_data[0].nonempty_messages)
    assert "message_weights" not in prepared


def test_node_client_without_unfinished_run_rejects_version_2_job(test_data, tiny_encoder):
    with pytest.raises(ValueError, match="format version 2"):
        NodeClient(*test_data, tiny_encoder, False).get_model_shape(VERSION_2_ARRAYS)
