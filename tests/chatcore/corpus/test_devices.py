import hashlib
import logging

import numpy as np
import pytest

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.devices import DeviceAssignment
from chatcore.corpus.shards import iter_shards


def make_corpus(*author_lists):
    """Return a corpus with one conversation per list of authors."""
    rows = [(f"c{number}", author, "hi") for number, authors in enumerate(author_lists) for author in authors]
    return Corpus.from_columns(*zip(*rows, strict=True))


def assign_shards(corpus, labels=None, node_count=4, public_fraction=0.19):
    parts = iter_shards(corpus, labels or Labels(frozenset()), node_count, public_fraction, seed=0)
    return {conversation: name for name, part in parts for conversation in part.conversations}


def test_select_public_conversations_uses_hash_of_seed_and_first_author():
    names = [f"user{number}" for number in range(200)]
    expected = [hashlib.sha256(f"7 {name}".encode()).digest()[0] < 64 for name in names]
    assert (
        DeviceAssignment.from_corpus(make_corpus(*([name, "x" + name] for name in names)))
        .select_public_conversations(0.25, 7)
        .tolist()
        == expected
    )


def test_device_assignment_skips_bot_and_keeps_active_user():
    corpus = make_corpus(
        *(["bot", f"u{n // 2}"] for n in range(60)), ["bot"], ["bot"], *[["busy", "u0"]] * 40
    )
    devices = DeviceAssignment.from_corpus(corpus)
    device_ids = [devices.ids[device] for device in devices.device_index]
    assert device_ids[:60] == [f"u{n // 2}" for n in range(60)]
    assert set(device_ids[62:]) == {"busy"}
    assert len(devices) == 30 + 2 + 1


def test_iter_shards_spreads_bot_conversations_and_logs_public_count(caplog):
    corpus = make_corpus(*(["bot", f"u{n}"] if n < 700 else [f"u{n}", f"v{n}"] for n in range(1000)))
    with caplog.at_level(logging.WARNING):
        counts = dict(zip(*np.unique(list(assign_shards(corpus).values()), return_counts=True), strict=True))
    assert len(counts) == 5
    assert all(150 < count < 250 for count in counts.values())
    assert f"{counts['public']} of 1,000 conversations ({counts['public'] / 1000:.1%})" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_iter_shards_is_independent_of_labels_and_other_users(train_data, seed):
    corpus, labels = train_data
    subset = corpus.select(np.random.default_rng(seed).random(400) < 0.8)
    assert assign_shards(subset).items() <= assign_shards(corpus, labels).items()
