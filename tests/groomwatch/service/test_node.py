"""A federated node that takes its conversations and verdicts from a store."""

import pytest

from chatcore.pooled_model.gradients import COUNT_SCALE, POSITIVE_COUNT_INDEX
from federated.config import FederatedConfig
from federated.deployment import supernode, wire
from federated.deployment.client_app import Node
from federated.deployment.deployment_config import DeploymentConfig
from federated.deployment.ledger import Policy


@pytest.mark.parametrize("database", [None])
def test_node_with_store_trains_on_reviewed_conversations_only(
    start_service, cli, tmp_path, tiny_encoder, test_data, monkeypatch, database
):
    config = FederatedConfig(dp="none", encoder=tiny_encoder)
    checkpoint = DeploymentConfig(test_data, config, conversations_per_node=3).load_or_create_checkpoint(
        tmp_path, ["a"]
    )
    Policy(encoder=tiny_encoder, allow=("none",), reply_seconds=0.01).write(tmp_path)
    positive_counts = []

    def run_one_round(node_directory, _address, **options):
        request = wire.Request(
            checkpoint.nonce,
            checkpoint.packed,
            len(positive_counts),
            1.0,
            checkpoint.job.server.state.weights,
        )
        positive_counts.append(
            Node(node_directory, **options).update(request)[POSITIVE_COUNT_INDEX] / COUNT_SCALE
        )

    monkeypatch.setattr(supernode, "run_node", run_one_round)
    command = ["fl", "node", "run", tmp_path, "--server", "x:1", "--store", tmp_path / "store"]
    client = start_service()
    client.post_messages(
        [{"id": 1, "conversation": id, "author": id.upper(), "text": "noon?"} for id in "abcd"]
    )
    cli(*command)
    for id, verdict in zip("abc", ["confirmed", "confirmed", "cleared"], strict=True):
        client.post_verdict(id, verdict)
    cli(*command)
    assert positive_counts == pytest.approx([0, 2])
