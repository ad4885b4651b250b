"""The contract of the `Detector` protocol, checked for every family and preset."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import federated.training
import pan12.training
from chatcore.corpus.corpus import Corpus
from chatcore.detection.calibration import calibrate_detector
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies, compute_warning_levels
from chatcore.detection.windows import apply_length_penalty
from chatcore.errors import InputError
from chatcore.evaluation.prediction import predict
from federated.config import FederatedConfig
from groomwatch.model_loading import load_detector
from pan12.config import Pan12Config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["pan12 paper", "pan12 tuned", "federated paper", "federated tuned"])
def detector(request, train_data, tiny_encoder):
    family, preset = request.param.split()
    if family == "pan12":
        return pan12.training.train_pan12_detector(*train_data, Pan12Config(preset=preset))
    return federated.training.train(
        *train_data, FederatedConfig(preset=preset, mode="central", encoder=tiny_encoder)
    )


@pytest.fixture(scope="module")
def model_directory(detector, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    detector.save(directory)
    return directory


@pytest.fixture(scope="module")
def corpus(test_data):
    """A long three-author conversation, unusual texts, a single message, an empty one, and demo data."""
    demo = test_data[0]
    unusual_texts = ["", "🙂" * 300, "9" * 3000, "[SEP] <b>", "très bien", "\u200b", "word " * 900, "ok"]
    rows = [("long", "abc"[i % 3], text) for i, text in enumerate(demo.text[:70])]
    rows += [("odd", "de"[i % 2], text) for i, text in enumerate(unusual_texts)] + [
        ("lone", "f", "hi"),
        ("silent", "g", ""),
    ]
    rows += [
        (demo.conversations[demo.conversation[i]], demo.authors[demo.author[i]], demo.text[i])
        for i in range(300)
    ]
    return Corpus.from_columns(*zip(*rows, strict=True))


def select_messages(corpus, mask):
    rows = np.flatnonzero(mask)
    columns = (
        [corpus.conversations[c] for c in corpus.conversation[rows]],
        [corpus.authors[a] for a in corpus.author[rows]],
    )
    return Corpus.from_columns(*columns, [corpus.text[i] for i in rows])


def test_detector_scores_every_message_and_author(detector, corpus):
    windows, predictions = compute_window_scores(detector, corpus), detector.score_authors(corpus)
    assert windows.shape == (len(corpus) - 2,)
    assert predictions.scores.shape == predictions.flagged.shape == (len(corpus.authors),)
    assert predictions.line_scores.shape == predictions.flagged_lines.shape == (len(corpus),)
    assert all(((scores >= 0) & (scores <= 1)).all() for scores in (windows, predictions.scores))


def test_score_authors_flagged_lines_belong_to_flagged_authors(detector, corpus):
    predictions = detector.score_authors(corpus)
    assert predictions.flagged[corpus.author[predictions.flagged_lines]].all()


def test_score_authors_only_empty_messages_not_flagged(detector, corpus):
    assert not detector.score_authors(corpus).flagged[corpus.authors.index("g")]


def test_attributed_author_participates_in_conversation(detector, test_data):
    corpus = test_data[0]
    attributed_authors = detector.score_authors(corpus).attributed_authors
    is_participant = (
        np.bincount(corpus.conversation, corpus.author == attributed_authors[corpus.conversation]) > 0
    )
    assert is_participant.tolist() == (attributed_authors >= 0).tolist()


def test_predict_only_empty_messages_flags_nobody(detector):
    run = predict(detector, Corpus.from_columns(["chat"], ["ann"], [""]))
    assert (run.authors, run.lines, run.windows["chat"].size) == (frozenset(), frozenset(), 0)


def test_loaded_model_matches_original(detector, model_directory, corpus):
    loaded = load_detector(model_directory)
    np.testing.assert_allclose(
        compute_window_scores(loaded, corpus), compute_window_scores(detector, corpus), atol=1e-6
    )
    np.testing.assert_allclose(
        loaded.score_authors(corpus).scores, detector.score_authors(corpus).scores, atol=1e-6
    )
    assert loaded.info.thresholds == detector.info.thresholds


def test_save_writes_only_data_files(model_directory):
    assert {path.suffix for path in model_directory.rglob("*") if path.is_file()} <= {
        ".json",
        ".safetensors",
        ".md",
        ".txt",
    }


def test_save_demo_model_card_has_notice(model_directory):
    assert "Demo model" in (model_directory / "README.md").read_text()


@pytest.mark.parametrize("message_count", [1, 7, 55])
def test_window_scores_independent_of_later_messages(detector, corpus, message_count):
    is_early = corpus.line <= message_count
    expected = compute_window_scores(detector, corpus)[is_early[corpus.is_nonempty]]
    np.testing.assert_allclose(
        compute_window_scores(detector, select_messages(corpus, is_early)), expected, atol=1e-5
    )


def test_score_windows_depends_only_on_window(detector, corpus):
    """This holds before the length penalty, which can only lower the score."""
    speakers = corpus.author[:70]
    in_context = detector.score_windows(
        detector.digest_messages(corpus.text[:70]), speakers, np.array([20]), np.array([70])
    )
    isolated = detector.score_windows(
        detector.digest_messages(corpus.text[20:70]), speakers[20:] + 9, np.array([0]), np.array([50])
    )
    assert isolated == pytest.approx(in_context, abs=1e-5)
    penalized = apply_length_penalty(isolated, np.array([70]), detector.info.thresholds)
    assert compute_window_scores(detector, corpus)[69:70] == pytest.approx(penalized, abs=1e-5)
    assert penalized <= isolated


def test_window_scores_skipping_keeps_warnings(detector, corpus):
    thresholds = detector.info.thresholds
    full, skipped = (
        compute_warning_latencies(
            compute_window_scores(detector, corpus, skip=skip),
            corpus.nonempty_messages.offsets,
            thresholds.window,
            thresholds.skepticism,
        )
        for skip in (False, True)
    )
    assert full.tolist() == skipped.tolist()


def test_score_authors_targets_outscore_others(detector, test_data):
    corpus, labels = test_data
    scores, is_target = detector.score_authors(corpus).scores, labels.mark_target_authors(corpus)
    partners = np.setdiff1d(
        corpus.author[labels.mark_positive_conversations(corpus)[corpus.conversation]],
        np.flatnonzero(is_target),
    )
    assert scores[is_target].mean() > scores[~is_target].mean()
    if (detector.info.family, detector.info.preset) != ("federated", "paper"):  # It has no author labels.
        assert scores[is_target].mean() > scores[partners].mean()


def test_calibrate_keeps_false_positive_rate(detector, test_data):
    corpus, labels = test_data[0].select(np.arange(150) < 70), test_data[1]
    thresholds = calibrate_detector(detector, corpus, labels, 0.1).info.thresholds
    levels = compute_warning_levels(
        compute_window_scores(detector, corpus), corpus.nonempty_messages.offsets, thresholds.skepticism
    )
    assert np.mean(levels[~labels.mark_positive_conversations(corpus)] >= thresholds.window) <= 0.05


def test_window_scores_by_segment_restart_at_segment(detector, corpus):
    segmented = replace(corpus, segment=(corpus.line > 20) * 1)
    isolated = compute_window_scores(
        detector, select_messages(corpus, (corpus.conversation == 0) & (corpus.line > 20))
    )
    np.testing.assert_allclose(
        compute_window_scores(detector, segmented, by_segment=True)[20:70], isolated, atol=1e-5
    )


def test_load_detector_damaged_weights_raises(model_directory, tmp_path):
    copy = shutil.copytree(model_directory, tmp_path / "model")
    (copy / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        load_detector(copy)


def test_load_detector_newer_format_raises(model_directory, tmp_path):
    copy = shutil.copytree(model_directory, tmp_path / "model")
    (copy / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        load_detector(copy)
