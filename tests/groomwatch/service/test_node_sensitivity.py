"""The sensitivity of a federated node's update to one conversation of a store and its verdict."""

import numpy as np
import pytest

from chatcore.encoders import Encoder
from chatcore.pooled_model.gradients import count_weights
from federated.deployment.tuned_adapter import NodeClient
from federated.privacy.mechanisms import DpSgd, LocalTraining
from federated.privacy.randomness import SecureRandom
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform
from groomwatch.service.reviewed_corpus import read_reviewed_corpus

CLIP_NORM, CONVERSATION_COUNT = 0.05, 6
SCHEDULE = {"clients": 1, "rounds": 1, "client_rate": 1.0, "local": LocalTraining()}
MECHANISM = DpSgd(**SCHEDULE, update_bound=1e6, clip=CLIP_NORM, noise_multiplier=0, max_participation=1)


@pytest.mark.parametrize("database", [None])
def test_node_update_with_one_more_verdict_moves_by_clip_norm(
    start_service, tmp_path, tiny_encoder, test_data, database
):
    """One author writes in every conversation, and only the last verdict names them."""
    rng, client = np.random.default_rng(0), start_service()
    transform = FeatureTransform.fit(EncodedMessages.from_corpus(test_data[0], Encoder(tiny_encoder, "mean")))
    weights = rng.normal(0, 0.1, count_weights(transform.feature_count)).astype(np.float32)
    words = ["lunch", "garden", "photo", "train", "tomorrow", "weather", "ticket", "coffee"]
    client.post_messages(
        [
            {
                "id": line,
                "conversation": f"c{index}",
                "author": author,
                "text": " ".join(rng.choice(words, 4)),
            }
            for index in range(CONVERSATION_COUNT)
            for line, author in enumerate([f"opener{index}", "partner"] * 2)
        ]
    )
    updates = [np.zeros_like(weights)]
    for index in range(CONVERSATION_COUNT):
        client.post_verdict(
            f"c{index}", "confirmed", **{"author": "partner"} if index == CONVERSATION_COUNT - 1 else {}
        )
        node = NodeClient(*read_reviewed_corpus(tmp_path / "store"), tiny_encoder, cache=False)
        prepared_data = node.prepare(transform.to_arrays(), MECHANISM, SecureRandom(0))
        updates.append(node.update(prepared_data, weights, MECHANISM, SecureRandom(0)))
    assert read_reviewed_corpus(tmp_path / "store")[1].authors == {"partner"}
    assert np.linalg.norm(np.diff(updates, axis=0), axis=1) == pytest.approx(CLIP_NORM, rel=1e-3)
