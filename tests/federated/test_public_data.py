from dataclasses import replace

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus
from msgspec import structs

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.shards import iter_shards
from chatcore.errors import InputError
from federated.config import FederatedConfig
from federated.public_data import (
    PublicData,
    count_conversations_by_class,
    select_public_conversations,
    split_public_private,
)
from federated.training import train

NO_POSITIVES = Labels(frozenset())
UNLABELLED = Labels(frozenset(), cleared=frozenset())
PAPER_OPTIONS = {"preset": "paper", "clients": 50, "rounds": 2}


def describe_public_data(public):
    return public.warmup.fingerprint, public.validation.fingerprint, public.labels, public.description


def make_neighbouring_datasets(corpus, labels, private, rng):
    """Return the data without one private conversation, and the data without one private label."""
    removed_id = private.conversations[rng.integers(len(private.conversations))]
    target = rng.choice(sorted(labels.authors.intersection(private.authors)))
    return [
        (corpus.select(np.array(corpus.conversations) != removed_id), labels),
        (corpus, replace(labels, authors=labels.authors - {target})),
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "options", [{"public_share": 0.4}, {"preset": "paper", "paper_split": True}], ids=str
)
def test_public_data_without_one_private_user_or_label_is_unchanged(train_data, options, seed):
    config = FederatedConfig(seed=seed, **options)
    public, private = split_public_private(*train_data, config, None)
    for data in make_neighbouring_datasets(*train_data, private.corpus, np.random.default_rng(seed)):
        assert describe_public_data(split_public_private(*data, config, None)[0]) == describe_public_data(
            public
        )


@pytest.mark.parametrize("dp", ["dpfedavg", "dpsgd", "metric"])
@pytest.mark.slow
def test_model_metadata_is_independent_of_private_labels_and_counts(train_data, test_data, tiny_encoder, dp):
    """Thresholds are excluded, since they are derived from the noised weights."""
    corpus, labels = train_data
    corpus, config = (
        corpus.select(np.arange(400) < 60),
        FederatedConfig(dp=dp, rounds=2, encoder=tiny_encoder),
    )
    with_empty_conversation = replace(
        corpus,
        text=[
            text if conversation_index else ""
            for conversation_index, text in zip(corpus.conversation, corpus.text, strict=True)
        ],
    )
    first, *others = (
        structs.replace(train(*data, config, test_data).info, thresholds=None)
        for data in [(corpus, labels), (corpus, NO_POSITIVES), (with_empty_conversation, labels)]
    )
    assert others == [first, first]


def compute_public_fingerprint(data, **options):
    return split_public_private(*data, FederatedConfig(public_share=0.3, **options), None)[
        0
    ].corpus.fingerprint


def test_public_seed_when_set_determines_public_data(train_data):
    expected = compute_public_fingerprint(train_data, seed=5)
    assert compute_public_fingerprint(train_data, seed=1, public_seed=5) == expected
    assert compute_public_fingerprint(train_data, seed=2, public_seed=5) == expected
    assert compute_public_fingerprint(train_data, seed=1) != expected


def test_shards_with_same_seed_select_same_public_data(train_data):
    expected = compute_public_fingerprint(train_data, seed=5)
    assert dict(iter_shards(*train_data, 2, 0.3, 5))["public"].fingerprint == expected


def test_paper_split_has_published_class_fractions():
    corpus, labels = generate_fixture_corpus("train", 3000)
    config = FederatedConfig(preset="paper", paper_split=True)
    public = split_public_private(corpus, labels, config, None)[0]
    warmup, validation = (
        np.divide(count_conversations_by_class(subset, labels), count_conversations_by_class(corpus, labels))
        for subset in (public.warmup, public.validation)
    )
    assert warmup == pytest.approx([0.055, 0.5], rel=0.2)
    assert validation == pytest.approx([0.09, 0.09], rel=0.2)
    assert (
        corpus.select(select_public_conversations(corpus, labels, config)).fingerprint
        == public.corpus.fingerprint
    )


def test_public_splits_with_service_account_stay_separate(train_data):
    corpus, labels = train_data
    authors = np.array(corpus.authors)[corpus.author]
    authors[corpus.offsets[:-1][np.arange(400) < 280]] = "bot"
    corpus = Corpus.from_columns(map(str, corpus.conversation), authors.tolist(), corpus.text)
    public, private = split_public_private(corpus, labels, FederatedConfig(public_share=0.19), None)
    assert all(25 < len(subset.conversations) < 55 for subset in (public.warmup, public.validation))
    assert len(private.devices) == len(private.corpus.conversations)


def test_public_corpus_that_duplicates_private_data_is_rejected(train_data):
    corpus, labels = train_data
    near_duplicate = replace(corpus, text=["", *corpus.text[1:]], conversations=[str(n) for n in range(400)])
    with pytest.raises(InputError, match="leaves nothing private"):
        split_public_private(corpus, labels, FederatedConfig(), (near_duplicate, labels))


def test_public_duplicates_are_removed_and_devices_kept(train_data, caplog):
    corpus, labels = train_data
    public, private = split_public_private(
        corpus, labels, FederatedConfig(), (corpus.select(np.arange(400) < 150), labels)
    )
    assert list(private.corpus.conversations) == list(corpus.conversations[150:])
    assert len(private.devices) == 400
    assert private.devices.device_index.tolist() == list(range(150, 400))
    assert "150 of the 400" in caplog.text
    assert "150" not in public.description


@pytest.mark.parametrize(
    ("labels", "message"), [(UNLABELLED, "--public-authors"), (NO_POSITIVES, "no positive")]
)
def test_public_data_without_positives_is_rejected_by_paper_preset_only(
    train_data, test_data, labels, message
):
    public = PublicData.from_corpus(test_data[0], labels, 0)
    assert not public.has_positives
    assert public.is_unlabelled == (labels is UNLABELLED)
    assert count_conversations_by_class(public.corpus, public.labels) == (150, 0)
    with pytest.raises(InputError, match=message):
        train(*train_data, FederatedConfig(**PAPER_OPTIONS), (test_data[0], labels))


@pytest.mark.slow
def test_paper_preset_ignores_unreviewed_conversations(train_data, test_data, tiny_encoder):
    corpus, labels = train_data
    names, positive = np.array(corpus.conversations), labels.mark_positive_conversations(corpus)
    is_reviewed = np.arange(400) < 100
    verdicts = Labels(
        frozenset(),
        confirmed=frozenset(names[is_reviewed & positive]),
        cleared=frozenset(names[is_reviewed & ~positive]),
    )
    config = FederatedConfig(dp="none", encoder=tiny_encoder, **PAPER_OPTIONS)
    expected = train(corpus.select(is_reviewed), labels, config, test_data).weights
    assert (train(corpus, verdicts, config, test_data).weights == expected).all()


@pytest.mark.slow
def test_paper_preset_without_private_segments_trains(test_data, tiny_encoder):
    short_corpus, config = (
        Corpus.from_columns("ab", "xy", ["hi", "ho"]),
        FederatedConfig(encoder=tiny_encoder, **PAPER_OPTIONS),
    )
    assert train(short_corpus, NO_POSITIVES, config, test_data).weights.any()
