"""The sensitivity to removing one private unit and its labels, for every source of labels.

The labels are written to files and read back, so a leak through a reader is detected too.
"""

import json
from dataclasses import dataclass
from functools import cache
from itertools import compress

import numpy as np
import pytest

import groomwatch
from chatcore.corpus.devices import DeviceAssignment
from chatcore.corpus.shards import iter_shards, write_shard
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from chatcore.pooled_model.gradients import count_weights
from federated.config import FederatedConfig
from federated.deployment import party_directories, tuned_adapter
from federated.deployment.runner import resolve_public_paths
from federated.paper.clients import Segments
from federated.paper.local_training import RowPopulation, protect_rows
from federated.privacy.mechanisms import (
    DpFedAvg,
    DpSgd,
    LocalTraining,
    Mechanism,
    MetricPrivacy,
    SecureDpSgd,
    SecureFedAvg,
)
from federated.privacy.randomness import SecureRandom
from federated.public_data import select_public_conversations, select_reviewed, split_public_private
from federated.tuned.clients import GradientPopulation, build_private_examples
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform
from groomwatch.reading import resolve_labels

CLIP = 0.05  # Below the norm of a gradient, so clipping always applies.
CONVERSATION_COUNT, ORGANISATION_COUNT = 9, 3
SOURCES = ["authors", "verdicts", "column", "column in two files", "lines"]
SCHEDULE = {"clients": 1, "rounds": 1, "client_rate": 1.0, "local": LocalTraining()}
NOISELESS = SCHEDULE | {"noise_multiplier": 0.0}
MECHANISMS = {
    "dpsgd": DpSgd(**NOISELESS, update_bound=1e6, clip=CLIP, max_participation=1),
    "secure dpsgd": SecureDpSgd(**NOISELESS, update_bound=1e6, clip=CLIP, max_participation=1),
    "dpfedavg": DpFedAvg(**NOISELESS, update_bound=CLIP),
    "secure dpfedavg": SecureFedAvg(**NOISELESS, update_bound=CLIP, max_participation=1),
    "metric": MetricPrivacy(**SCHEDULE, update_bound=CLIP, eta=1e12),
}
WORDS = ["lunch", "garden", "photo", "train", "passport", "tomorrow", "weather", "ticket", "coffee", "money"]

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Conversation:
    name: str
    opener: str
    partner: str
    texts: tuple[str, ...]
    is_confirmed: bool
    marks_partner: bool


def generate_conversations(seed, count=CONVERSATION_COUNT, partner_count=2):
    """Each partner writes in many conversations, and is marked in exactly one of them."""
    rng = np.random.default_rng(seed)
    partners = rng.permutation(np.arange(count) % partner_count)
    marked = {int(rng.choice(np.flatnonzero(partners == partner))) for partner in range(partner_count)}
    return [
        Conversation(
            name=f"c{index}",
            opener=f"opener{rng.integers(count)}",
            partner=f"partner{partners[index]}",
            texts=tuple(" ".join(rng.choice(WORDS, 4)) for _ in range(6)),
            is_confirmed=index in marked or rng.random() < 0.6,
            marks_partner=index in marked,
        )
        for index in range(count)
    ]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_messages(path, conversations, has_label_column):
    records = [
        {"conversation": item.name, "author": item.partner if index % 2 else item.opener, "text": text}
        | ({"label": item.marks_partner and index == 1} if has_label_column else {})
        for item in conversations
        for index, text in enumerate(item.texts)
    ]
    return write_records(path, records)


def write_verdicts(path, conversations):
    records = [
        {"conversation": item.name, "verdict": "confirmed" if item.is_confirmed else "cleared"}
        | {"author": item.partner if item.marks_partner else ""}
        for item in conversations
    ]
    return write_records(path, records)


def list_authors(conversations):
    """Return a fixed author list, which does not depend on the per-message labels."""
    return sorted({item.partner for item in conversations} & {"partner0"})


def read_labelled(directory, conversations, source):
    parts = [conversations[:1], conversations[1:]] if source == "column in two files" else [conversations]
    has_label_column = source not in ("authors", "verdicts")
    corpus = groomwatch.read(
        [
            write_messages(directory / f"{i}.jsonl", part, has_label_column)
            for i, part in enumerate(filter(None, parts))
        ]
    )
    options = {
        "authors": {"authors": list_authors(conversations)},
        "verdicts": {"verdicts": write_verdicts(directory / "verdicts.jsonl", conversations)},
        "lines": {"lines": [(item.name, 2) for item in conversations if item.marks_partner]},
    }
    return corpus, resolve_labels(corpus, **options.get(source, {}))


def sum_clipped_updates(population, weights, mechanism):
    cohorts = population.split_cohorts(np.arange(len(population)))
    parts = (
        population.compute_clipped_sum(weights, c, mechanism, mechanism.update_bound, SecureRandom(0))
        for c in cohorts
    )
    return sum(part.total for part in parts)


def measure_sensitivity(compute_sum, conversations, units):
    """Return the sum's largest change in units of the clip norm. `units` has each conversation's unit."""
    total = compute_sum(tuple(conversations))
    subsets = (
        tuple(item for item, unit in zip(conversations, units, strict=True) if unit != removed)
        for removed in set(units)
    )
    return max(np.linalg.norm(total - compute_sum(subset)) for subset in subsets if subset) / CLIP


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return Encoder(tiny_encoder, "mean")


@pytest.fixture(scope="module")
def transform(test_data, encoder):
    return FeatureTransform.fit(EncodedMessages.from_corpus(test_data[0], encoder))


@pytest.fixture(scope="module")
def weights(transform):
    return np.random.default_rng(0).normal(0, 0.1, count_weights(transform.feature_count)).astype(np.float32)


@pytest.fixture(scope="module")
def read_cached(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labels")
    return cache(lambda conversations, source: read_labelled(directory, conversations, source))


@pytest.mark.parametrize("has_organisations", [False, True], ids=["devices", "--clients"])
@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize(("seed", "source"), list(enumerate(SOURCES)))
def test_tuned_simulation_without_one_unit_moves_sum_by_one_clip(
    read_cached, encoder, transform, weights, seed, source, name, has_organisations
):
    conversations, mechanism = generate_conversations(seed), MECHANISMS[name]

    def assign_clients(corpus):
        devices = DeviceAssignment.from_corpus(corpus)
        return devices.assign_nodes(ORGANISATION_COUNT, seed) if has_organisations else devices.device_index

    def compute_sum(subset):
        corpus, labels = read_cached(subset, source)
        examples = build_private_examples(
            transform, EncodedMessages.from_corpus(corpus, encoder), labels, mechanism, SecureRandom(0)
        )
        population = GradientPopulation.from_examples(examples, assign_clients(corpus), CONVERSATION_COUNT)
        return sum_clipped_updates(population, weights, mechanism)

    clients = assign_clients(read_cached(tuple(conversations), source)[0]).tolist()
    units = range(CONVERSATION_COUNT) if mechanism.clips_records else clients
    assert measure_sensitivity(compute_sum, conversations, units) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["dpsgd", "dpfedavg", "metric"])
@pytest.mark.parametrize(("seed", "source"), list(enumerate(SOURCES)))
def test_paper_clients_without_one_conversation_move_sum_by_one_clip(
    read_cached, encoder, seed, source, name
):
    """A client holds one conversation here. The accountant counts the copies that the preset makes."""
    mechanism = MECHANISMS[name]

    def compute_sum(subset):
        corpus, labels = read_cached(subset, source)
        corpus, rng = select_reviewed(corpus, labels), SecureRandom(0)
        rows = Segments.from_corpus(corpus, mechanism.protect_labels(corpus, labels, rng)).to_rows(encoder)
        population = RowPopulation.from_disjoint_rows(
            protect_rows(rows, mechanism, rng), np.arange(len(rows)), len(rows)
        )
        return sum_clipped_updates(population, np.zeros((1, 1 + encoder.dimension), np.float32), mechanism)

    sensitivity = measure_sensitivity(compute_sum, generate_conversations(seed), range(CONVERSATION_COUNT))
    assert sensitivity == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("source", ["authors", "verdicts", "column"])
def test_node_without_one_conversation_moves_update_by_one_clip(
    tmp_path, tiny_encoder, transform, weights, source
):
    """Under DP-FedAvg the unit is the whole node, which contains all of its labels."""

    @cache
    def open_client(subset):
        write_messages(tmp_path / "chats.jsonl", subset, source == "column")
        if source == "verdicts":
            write_verdicts(tmp_path / "verdicts.jsonl", subset)
        if source == "authors":
            (tmp_path / "authors.txt").write_text("\n".join(list_authors(subset)))
        return tuned_adapter.NodeClient(
            *party_directories.read_node_corpus(tmp_path), tiny_encoder, cache=False
        )

    def measure_node_sensitivity(mechanism):
        def compute_sum(subset):
            client, rng = open_client(subset), SecureRandom(0)
            return client.update(
                client.prepare(transform.to_arrays(), mechanism, rng), weights, mechanism, rng
            )

        return measure_sensitivity(compute_sum, generate_conversations(7), range(CONVERSATION_COUNT))

    assert [
        measure_node_sensitivity(MECHANISMS[name]) for name in ("dpsgd", "secure dpsgd")
    ] == pytest.approx([1, 1], abs=1e-3)


def test_protect_labels_without_privacy_keeps_author_in_all_conversations(tmp_path):
    corpus, labels = read_labelled(tmp_path, generate_conversations(0), "column")
    labels = Mechanism(**SCHEDULE, update_bound=1).protect_labels(corpus, labels, SecureRandom(0))
    assert labels.mark_positive_conversations(corpus).all()


def test_randomised_response_with_label_column_reports_each_author_once(tmp_path):
    corpus, labels = read_labelled(tmp_path, generate_conversations(0), "column")
    mechanism = MetricPrivacy(**SCHEDULE, update_bound=1, eta=1, label_epsilon=50)
    assert mechanism.protect_labels(corpus, labels, SecureRandom(0)).authors == {"partner0", "partner1"}


def test_isolate_conversations_with_label_column_keeps_only_marked_conversations(tmp_path):
    conversations = generate_conversations(0)
    corpus, labels = read_labelled(tmp_path, conversations, "column in two files")
    expected = [item.marks_partner for item in conversations]
    assert labels.isolate_conversations().mark_positive_conversations(corpus).tolist() == expected


def find_private_marks(conversations, is_public):
    marks = [
        item
        for item, public in zip(conversations, is_public, strict=True)
        if item.marks_partner and not public
    ]
    assert marks
    return marks


@pytest.mark.parametrize(
    "options",
    [
        {"public_share": 0.5},
        {"public_share": 0.5, "mode": "warmup"},
        {"public_share": 0.5, "preset": "paper", "dp": "metric"},
        {"paper_split": True, "preset": "paper", "dp": "dpsgd"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("seed", "source"), list(enumerate(SOURCES)))
def test_divide_without_one_private_conversation_keeps_public_data(read_cached, seed, source, options):
    conversations = generate_conversations(seed, count=400, partner_count=130)
    config = FederatedConfig(seed=seed, **options)

    def describe_public(subset):
        public = split_public_private(*read_cached(tuple(subset), source), config, None)[0]
        return public.warmup.fingerprint, public.validation.fingerprint, public.labels, public.description

    is_public = select_public_conversations(*read_cached(tuple(conversations), source), config)
    public_partners = {item.partner for item, public in zip(conversations, is_public, strict=True) if public}
    marks = [item for item in find_private_marks(conversations, is_public) if item.partner in public_partners]
    actual = [describe_public([item for item in conversations if item != removed]) for removed in marks[:3]]
    assert actual == [describe_public(conversations)] * 3


def test_shards_with_label_column_keep_each_mark_in_its_own_directory(tmp_path):
    conversations = generate_conversations(0, count=40)
    corpus, labels = read_labelled(tmp_path, conversations, "column")
    positives = set()
    for name, part in iter_shards(corpus, labels, 2, 0.4, 0):
        write_shard(tmp_path / name, part, labels)
        part, shard_labels = party_directories.read_node_corpus(tmp_path / name)
        positives.update(
            compress(
                part.conversations, shard_labels.isolate_conversations().mark_positive_conversations(part)
            )
        )
    assert positives == {item.name for item in conversations if item.marks_partner}


def test_public_files_with_label_column_names_no_author_list(tmp_path):
    write_shard(tmp_path / "public", *read_labelled(tmp_path, generate_conversations(0), "column"))
    assert resolve_public_paths(None, None, tmp_path) == (tmp_path / "public" / "chats.jsonl", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "paper"}, "--paper-split .* 59% of the users"),
        ({"preset": "paper", "dp": "metric"}, "data that you declare public"),
        ({"paper_split": True}, "only to --preset paper"),
    ],
    ids=str,
)
def test_divide_without_valid_public_option_is_refused(train_data, options, message):
    with pytest.raises(InputError, match=message):
        split_public_private(*train_data, FederatedConfig(**options), None)


def test_divide_with_paper_split_and_public_share_uses_share(train_data):
    """A plan that extends a builtin one inherits `paper-split`."""
    config = FederatedConfig(preset="paper", paper_split=True, public_share=0.3)
    assert "a random 30% of the users" in split_public_private(*train_data, config, None)[0].description


def test_divide_with_paper_split_and_public_corpus_keeps_all_private(train_data, test_data):
    private = split_public_private(*train_data, FederatedConfig(preset="paper", paper_split=True), test_data)[
        1
    ]
    assert private.corpus.fingerprint == train_data[0].fingerprint
