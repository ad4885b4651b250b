import random
from functools import cache

import pytest

import groomwatch


@pytest.fixture(scope="session")
def rows(test_data):
    """Return the demo's conversations, interleaved and among few users, so that they affect each other."""
    corpus, rng = test_data[0], random.Random(0)
    user_ids = [f"person {index}" for index in range(90)]
    records = []
    for conversation_index, name in enumerate(corpus.conversations):
        message_rows = range(*corpus.offsets[conversation_index : conversation_index + 2])
        user_by_author = dict(
            zip(dict.fromkeys(corpus.author[message_rows]), rng.sample(user_ids, 2), strict=True)
        )
        start = rng.randrange(10**6)
        for position, row in enumerate(message_rows):
            author = user_by_author[corpus.author[row]]
            (recipient,) = set(user_by_author.values()) - {author}
            text = "" if rng.random() < 0.02 else corpus.text[row]
            time = 1_700_000_000 + start + 5_000 * position
            records.append(
                {"conversation": name, "author": author, "recipient": recipient, "text": text, "time": time}
            )
    for index, user_id in enumerate(user_ids[:6]):
        records.append(
            records[0] | {"conversation": f"demo-age-{index}", "author": user_id, "text": "i'm 15"}
        )
    for index in range(30):
        repeated = {
            "conversation": f"demo-new-{index}",
            "author": "sender",
            "recipient": f"contact {index}",
        }
        records.append(records[0] | repeated | {"text": "where do you live?"})
    return [
        row | {"id": str(index)} for index, row in enumerate(sorted(records, key=lambda row: row["time"]))
    ]


@pytest.fixture(scope="session")
def get_model(train_data, tiny_encoder):
    """Return a cached function from "family preset", or "none", to a model."""

    @cache
    def train_model(name):
        if name == "none":
            return groomwatch.load(None)
        family, preset = name.split()
        options = {"encoder": tiny_encoder, "mode": "central"} if family == "federated" else {}
        detector = groomwatch.train(
            train_data[0], authors=train_data[1], family=family, preset=preset, **options
        ).detector
        return groomwatch.Model(detector, name, allow_demo=True)

    return train_model
