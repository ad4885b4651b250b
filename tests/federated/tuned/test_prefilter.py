"""The prefilter skips the encoder for most messages, and almost never changes a warning."""

from dataclasses import replace

import numpy as np
import pytest
from fixture_corpus import generate_fixture_corpus

import groomwatch
from chatcore.detection.detector import compute_window_scores
from chatcore.pooled_model.detector import unpack_evidence

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tiny_encoder):
    public, labels = generate_fixture_corpus("train", 1_200)
    options = {"public": public, "public_authors": labels.authors, "mode": "warmup", "encoder": tiny_encoder}
    corpus, labels = generate_fixture_corpus("test", 20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("federated.tuned.detector._MIN_PREFILTER_TEXTS", 1_000)  # The demo has few texts.
        trained = groomwatch.train(corpus, authors=labels.authors, family="federated", **options)
    assert trained.detector.prefilter is not None
    return trained


def remove_prefilter(model):
    return replace(model, detector=replace(model.detector, prefilter=None))


def test_predict_with_prefilter_encodes_few_messages_and_keeps_warnings(model, monkeypatch):
    corpus, encoder, encoded = generate_fixture_corpus("test", 600)[0], model.detector.encoder, set()
    expected, embed = remove_prefilter(model).predict(corpus), encoder.embed_token_ids

    def record_spans(ids, offsets, engine):
        encoded.update(span.tobytes() for span in np.split(ids, offsets[1:-1]))
        return embed(ids, offsets, engine)

    monkeypatch.setattr(encoder, "embed_token_ids", record_spans)
    actual = model.predict(corpus)
    assert len(expected.warnings) > 25
    assert actual.warnings == expected.warnings
    assert actual.authors == expected.authors
    assert 0 < len(encoded) < 0.5 * len(set(corpus.text))


@pytest.mark.parametrize(
    "text",
    [
        "¿dónde queda la estación?",
        "где вокзал",
        "🙂🙂",
        "the zxqvv",
        "how was work today " * 3 + "qzx vvq xqq zzv qvx",
    ],
)
def test_digest_of_unknown_text_is_exact(model, text):
    detector = model.detector
    np.testing.assert_allclose(
        unpack_evidence(detector.digest_messages([text])), detector.compute_evidence([text]), atol=1e-6
    )


def test_digest_of_negative_message_is_estimate(model):
    (digest,) = model.detector.digest_messages([text := "how was work today?"])
    assert digest.endswith(text.encode())


def test_watch_scan_and_predict_give_same_warnings(model, test_data, tmp_path):
    corpus = test_data[0]
    model.save(tmp_path / "model")
    loaded = groomwatch.load(tmp_path / "model")
    expected, watcher = model.predict(corpus).warnings, loaded.watch()
    rows = zip(corpus.conversation.tolist(), corpus.author.tolist(), corpus.text, strict=True)
    alerts = (
        watcher.feed(corpus.conversations[index], corpus.authors[author], text)
        for index, author, text in rows
    )
    assert {alert.conversation: alert.message for alert in alerts if alert} == expected
    queue = loaded.scan(corpus, signals=False)
    assert {entry.conversation: entry.warning_message for entry in queue if entry.warning_message} == expected
    assert loaded.predict(corpus, task="early").warnings == expected


def test_window_score_near_threshold_is_exact(model, test_data):
    estimated, exact = (
        compute_window_scores(variant.detector, test_data[0]) for variant in (model, remove_prefilter(model))
    )
    near = np.abs(estimated - model.info.thresholds.window) < 0.5 * model.info.thresholds.window
    assert near.any()
    assert not np.allclose(estimated, exact, atol=1e-5)
    np.testing.assert_allclose(estimated[near], exact[near], atol=1e-5)


def test_training_with_little_public_text_has_no_prefilter(train_data, tiny_encoder):
    options = {"family": "federated", "mode": "central", "encoder": tiny_encoder}
    assert groomwatch.train(train_data[0], authors=train_data[1], **options).detector.prefilter is None
