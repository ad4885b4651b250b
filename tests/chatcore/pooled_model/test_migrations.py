"""Migrated tuned models against reference implementations of the first release's formulas."""

import re
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import expit

from chatcore.corpus.corpus import Corpus
from chatcore.detection.detector import compute_window_scores
from chatcore.text.tokenization import tokenize
from groomwatch.model_loading import load_detector

ARCHIVE = Path(__file__).parents[2] / "released" / "1e57372.tar.xz"


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def conversation(test_data):
    """A three-author conversation, longer than a window, with positive messages in the middle."""
    corpus, labels = test_data
    positive_texts = corpus.select(labels.mark_positive_conversations(corpus)).text[:30]
    texts = [*corpus.text[:60], *positive_texts, "?!", "a word never seen", *corpus.text[60:90]]
    return Corpus.from_columns(["chat"] * 122, np.random.default_rng(0).choice(list("aabbc"), 122), texts)


def list_windows(conversation):
    return [np.arange(max(0, end - 50), end) for end in range(1, len(conversation) + 1)]


def compute_pan12_reference(arrays, conversation, _detector):
    tokens, posts = tokenize(conversation.text), []
    for ids in np.split(tokens.ids, tokens.offsets[1:-1]):
        words = [zlib.crc32(tokens.words[i].encode()) for i in ids]
        pairs = [((a * 1_000_003 + b) >> 8) % 2**19 for a, b in zip([0, *words], words, strict=False)]
        sums = arrays["posts.table"][list({w % 2**17 for w in words} | {2**17 + p for p in pairs})].sum(
            axis=0
        )
        posts.append(arrays["posts.bias"] + sums[1:] / np.sqrt(sums[0]))
    by_target, in_positive_chat, _ = np.transpose(posts)
    for rows in list_windows(conversation):
        decay_weights, extra_pseudo_count = 0.5 ** ((rows[-1] - rows) / 8), 0.1 * max(len(rows) - 10, 0)
        speaker_weights = [
            decay_weights * (conversation.author[rows] == author) for author in set(conversation.author[rows])
        ]
        speaker = max(
            weights @ by_target[rows] / (weights.sum() + 1 + extra_pseudo_count / 2)
            for weights in speaker_weights
        )
        context = decay_weights @ in_positive_chat[rows] / (decay_weights.sum() + 2 + extra_pseudo_count)
        yield expit(arrays["windows"] @ [speaker, context, 1])


def compute_federated_reference(arrays, conversation, detector):
    words = np.zeros((len(conversation), 2048))
    for row, text in zip(words, conversation.text, strict=True):
        buckets = list({zlib.crc32(word.encode()) % 2**16 for word in re.findall(r"\w+", text.lower())})
        for bucket in buckets:
            sign = -1 if bucket & 2048 else 1
            row[bucket % 2048] += sign * arrays["rarity"][bucket] / np.linalg.norm(arrays["rarity"][buckets])
    whitened = (detector.encoder.embed(conversation.text) - arrays["centre"]) @ arrays["whitening"]
    features = np.hstack([whitened, (words - arrays["word_centre"]) * arrays["word_scale"]])
    bias, evidence = 0.5 * arrays["weights"][0, 0], features @ arrays["weights"][0, 1:]
    for rows in list_windows(conversation):
        suffix_means = [evidence[rows[-count:]].sum() / (count + 12) for count in range(1, len(rows))]
        yield expit(bias + max([evidence[rows].sum() / (len(rows) + 3), *suffix_means]))


@pytest.mark.parametrize(
    ("name", "formula"),
    [("pan12-tuned", compute_pan12_reference), ("federated-folder-encoder", compute_federated_reference)],
)
def test_window_scores_migrated_and_resaved_model_match_released_formula(
    release_directory, conversation, name, formula, tmp_path
):
    model, encoder = release_directory / "models" / name, str(release_directory / "tiny-encoder")
    detector = load_detector(model, encoder=encoder)
    expected = np.array(list(formula(load_file(model / "weights.safetensors"), conversation, detector)))
    assert expected.min() < detector.info.thresholds.window < expected.max()
    detector.save(tmp_path)
    for candidate in (detector, load_detector(tmp_path, encoder=encoder)):
        np.testing.assert_allclose(compute_window_scores(candidate, conversation), expected, rtol=1e-4)
