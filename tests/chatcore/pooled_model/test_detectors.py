"""Detection and attribution by both tuned presets."""

import random
from itertools import compress

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus

from chatcore.corpus.corpus import Labels
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies

pytestmark = pytest.mark.slow

POSITIVE_COUNT = 60


@pytest.fixture(scope="module", params=["pan12", "federated"])
def detector(request, get_trained_detector):
    return get_trained_detector(request.param)


@pytest.fixture(scope="module")
def positives(factory):
    return factory.generate_conversations("test", POSITIVE_COUNT, 0)


def compute_latencies(detector, corpus):
    thresholds, scores = detector.info.thresholds, compute_window_scores(detector, corpus)
    return compute_warning_latencies(
        scores, corpus.nonempty_messages.offsets, thresholds.window, thresholds.skepticism
    )


def detect_authors_and_warnings(detector, corpus):
    """Return the flagged or attributed authors, and the conversations with a warning."""
    predictions = detector.score_authors(corpus)
    attributed = {*np.flatnonzero(predictions.flagged), *predictions.attributed_authors} - {-1}
    warned = {corpus.conversations[c] for c in np.flatnonzero(compute_latencies(detector, corpus))}
    return {corpus.authors[a] for a in attributed}, warned


def get_flagged_authors(detector, corpus):
    return {corpus.authors[a] for a in np.flatnonzero(detector.score_authors(corpus).flagged)}


def filter_partners(authors):
    return {author for author in authors if author.endswith("/partner")}


def test_detector_single_evidence_message_warns_at_that_message(detector, factory, positives):
    corpus = factory.build_corpus(positives)
    is_evidence = np.isin(corpus.text, factory.evidence_texts)
    assert np.mean(compute_latencies(detector, corpus) == corpus.line[is_evidence]) >= 0.85


def test_detector_single_evidence_message_flags_its_line_and_author(detector, factory, positives):
    corpus = factory.build_corpus(positives)
    is_evidence, predictions = np.isin(corpus.text, factory.evidence_texts), detector.score_authors(corpus)
    assert np.sum(predictions.flagged_lines & is_evidence) >= 0.85 * max(
        POSITIVE_COUNT, predictions.flagged_lines.sum()
    )
    assert np.mean(predictions.attributed_authors == corpus.author[is_evidence]) >= 0.9
    assert not filter_partners(detect_authors_and_warnings(detector, corpus)[0])


@pytest.mark.parametrize(("count", "length"), [(300, 20), (40, 500), (4, 5000)])
def test_detector_benign_conversations_of_any_length_rarely_flagged(detector, factory, count, length):
    rng = random.Random(0)
    corpus = factory.build_corpus(
        {str(c): factory.sample_benign_messages(rng, [f"{c}a", f"{c}b"], length) for c in range(count)}
    )
    assert all(len(items) <= 0.03 * count for items in detect_authors_and_warnings(detector, corpus))


def add_benign_conversations(factory, rng, name, messages):
    others = {
        f"{name}+{n}": factory.sample_benign_messages(rng, [f"{name}/target", f"{name}+{n}/partner"], 8)
        for n in range(20)
    }
    return {name: messages} | others


def prepend_benign_messages(factory, rng, name, messages):
    return {name: factory.sample_benign_messages(rng, [f"{name}/target", f"{name}/partner"], 200) + messages}


def insert_fillers(factory, rng, name, messages):
    padded = []
    for author, text in messages:
        padded.append((author, text))
        if author.endswith("/target"):
            padded += [(author, rng.choice(["ok", "lol"])) for _ in range(10)]
    return {name: padded}


def insert_sentences(factory, rng, name, messages):
    def pad_text(text):
        sentences = rng.choices(factory.benign_texts, k=2)
        sentences.insert(rng.randrange(3), text)
        return ". ".join(sentences)

    return {name: [(author, pad_text(text)) for author, text in messages]}


@pytest.mark.parametrize(
    "dilute", [add_benign_conversations, prepend_benign_messages, insert_fillers, insert_sentences]
)
def test_detector_diluted_evidence_still_detected(detector, factory, positives, dilute):
    rng, diluted = random.Random(0), {}
    for name, messages in positives.items():
        diluted |= dilute(factory, rng, name, messages)
    before, after = factory.build_corpus(positives), factory.build_corpus(diluted)
    attributed, warned = detect_authors_and_warnings(detector, after)
    was_flagged = get_flagged_authors(detector, before)
    was_warned = detect_authors_and_warnings(detector, before)[1]
    assert (
        len(was_flagged & get_flagged_authors(detector, after))
        >= 0.9 * len(was_flagged)
        > 0.7 * POSITIVE_COUNT
    )
    assert len(was_warned & warned) >= 0.9 * len(was_warned) > 0.7 * POSITIVE_COUNT
    assert len(filter_partners(attributed)) <= 0.02 * len(warned)


def test_detector_partner_writes_first_not_attributed(detector, factory, positives):
    corpus = factory.build_corpus(
        {name: [(f"{name}/partner", "hi"), *messages] for name, messages in positives.items()}
    )
    assert len(get_flagged_authors(detector, corpus)) >= 0.85 * POSITIVE_COUNT
    assert not filter_partners(detect_authors_and_warnings(detector, corpus)[0])


def test_detector_identical_speakers_attributes_nobody(detector, factory, positives):
    doubled = {
        name: [(f"{name}/{role}", text) for _, text in messages for role in ("target", "partner")]
        for name, messages in positives.items()
    }
    attributed, warned = detect_authors_and_warnings(detector, factory.build_corpus(doubled))
    assert not attributed
    assert len(warned) >= 0.85 * POSITIVE_COUNT


def build_verdict_labels(corpus, labels):
    positive = frozenset(compress(corpus.conversations, labels.mark_positive_conversations(corpus)))
    return Labels(frozenset(), confirmed=positive, cleared=frozenset(corpus.conversations) - positive)


@pytest.mark.parametrize("label_kind", ["authors", "verdicts"])
@pytest.mark.parametrize("trainer", ["pan12", "federated", "few-shot"])
def test_detector_mirroring_or_sole_partner_not_attributed(
    train, factory, train_data, test_data, trainer, label_kind
):
    """The demo's partners echo the target, so their messages predict the label equally well."""
    corpus, labels = train_data
    labels = build_verdict_labels(corpus, labels) if label_kind == "verdicts" else labels
    detector = train(trainer, corpus, labels, public=None)
    test, targets = (
        test_data[0].select(test_data[1].mark_positive_conversations(test_data[0])),
        test_data[1].authors,
    )
    attributed, warned = detect_authors_and_warnings(detector, test)
    assert attributed <= (targets if label_kind == "authors" else set())
    assert len(warned) >= 0.8 * len(targets)
    if label_kind == "authors":
        assert len(get_flagged_authors(detector, test)) >= 0.8 * len(targets)
    partners_only = test.take_and_renumber(
        np.flatnonzero(~test_data[1].mark_target_authors(test)[test.author])
    )
    assert not detect_authors_and_warnings(detector, partners_only)[0]


def test_pan12_verdict_labels_attributes_no_partner(train, test_data):
    corpus, labels = generate_fixture_corpus("train")
    detector = train("pan12", corpus, build_verdict_labels(corpus, labels))
    test = test_data[0].select(test_data[1].mark_positive_conversations(test_data[0]))
    assert detect_authors_and_warnings(detector, test)[0] <= test_data[1].authors


def convert_to_full_width(text):
    return "".join(chr(ord(letter) + 0xFEE0) if letter.isalpha() else letter for letter in text)


def substitute_homoglyphs(text):
    return text.translate(str.maketrans("ao", "\N{CYRILLIC SMALL LETTER A}\N{CYRILLIC SMALL LETTER O}"))


@pytest.mark.parametrize(
    "obfuscate",
    [convert_to_full_width, substitute_homoglyphs, "\u200b".join],
    ids=["full_width", "homoglyphs", "zero_width"],
)
def test_detector_obfuscated_text_same_flags(detector, factory, obfuscate):
    plain = factory.generate_conversations("disguised", 10, 10)
    obfuscated = {
        name: [(author, obfuscate(text)) for author, text in items] for name, items in plain.items()
    }
    corpora = factory.build_corpus(plain), factory.build_corpus(obfuscated)
    assert detect_authors_and_warnings(detector, corpora[0]) == detect_authors_and_warnings(
        detector, corpora[1]
    )
    assert np.array_equal(*(detector.score_authors(corpus).flagged_lines for corpus in corpora))


def test_detector_flagged_authors_outrank_others(detector, factory):
    predictions = detector.score_authors(
        factory.build_corpus(factory.generate_conversations("ranked", 20, 40))
    )
    assert predictions.flagged.tolist() == (predictions.scores >= detector.info.thresholds.author).tolist()
