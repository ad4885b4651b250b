"""Encoder speed compared with transformers and sentence-transformers, without an embedding cache.

Set GROOMWATCH_CACHE for the training, which is not timed.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from detection import read_split
from sentence_transformers import SentenceTransformer
from timing import print_comparison, time_call

from chatcore.arrays import compute_offsets, sigmoid
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.detection.windows import compute_window_starts
from chatcore.encoders import Encoder
from chatcore.encoders.memory_cache import MemoryCache
from federated.config import DEFAULT_ENCODERS, FederatedConfig
from federated.detector import load_federated_detector
from federated.training import train

RNG = np.random.default_rng(0)
ENCODED_CONVERSATION_COUNT = 600
TRAINING_CONVERSATION_COUNTS = 100, 500  # Positive and negative, for the paper preset.
SHORT_CONVERSATION_COUNTS = 8, 32  # Likewise. This oversamples the positives.
LONG_CONVERSATION_COUNT, TUNED_CONVERSATION_COUNT = 4, 60
PEER_WINDOW_COUNT = 40  # The peer encodes each window separately, so a sample's time scales linearly.


def sample_conversations(corpus, *groups):
    """Return a random sample of `count` conversations from each `(mask, count)` in `groups`."""
    is_selected = np.zeros(len(corpus.conversations), bool)
    for mask, count in groups:
        is_selected[RNG.choice(np.flatnonzero(mask), count, replace=False)] = True
    return corpus.select(is_selected).nonempty_messages


def reload_without_cache(detector):
    with tempfile.TemporaryDirectory() as directory:
        detector.save(Path(directory))
        detector = load_federated_detector(Path(directory), cache=False)
    detector.encoder.embed(["load the weights"])
    return detector


def compute_latencies(detector, corpus, scores):
    thresholds = detector.info.thresholds
    return compute_warning_latencies(scores, corpus.offsets, thresholds.window, thresholds.skepticism)


def predict_latencies(detector, corpus):
    for encoder in (detector.encoder, detector.encoder.exact):
        encoder.embedding_cache = MemoryCache()  # An earlier timing may have cached these texts.
    return compute_latencies(
        detector, corpus, compute_window_scores(detector, corpus, skip=detector.has_costly_windows)
    )


class TransformersBaseline:
    """The baseline: one float32 window at a time."""

    def __init__(self, detector):
        directory = detector.encoder.source.directory
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        self.model = transformers.AutoModel.from_pretrained(directory).eval()
        self.weights = detector.weights[0]

    @torch.inference_mode()
    def score_windows(self, corpus, windows):
        starts, logits = compute_window_starts(corpus.offsets), []
        for last in windows:
            text = " ".join(corpus.text[starts[last] : last + 1])
            tokens = self.tokenizer(text, truncation=True, max_length=512, return_tensors="pt")
            cls_state = self.model(**tokens).last_hidden_state[0, 0].numpy()
            logits.append(self.weights[0] + cls_state @ self.weights[1:])
        return sigmoid(np.array(logits))

    def estimate_seconds(self, corpus):
        """Time windows at evenly spaced quantiles of length, and scale to all windows of `corpus`."""
        character_offsets = compute_offsets(list(map(len, corpus.text)))
        order = np.argsort(character_offsets[1:] - character_offsets[compute_window_starts(corpus.offsets)])
        sample = order[((np.arange(PEER_WINDOW_COUNT) + 0.5) * len(order) / PEER_WINDOW_COUNT).astype(int)]
        return time_call(self.score_windows, corpus, sample)[0] * len(order) / len(sample)


def benchmark_message_encoding(corpus):
    """Time both encoders on the messages of random conversations, and compare their unit vectors."""
    texts = sample_conversations(corpus, (np.diff(corpus.offsets) > 0, ENCODED_CONVERSATION_COUNT)).text
    encoder, peer = Encoder(DEFAULT_ENCODERS["tuned"], "mean"), SentenceTransformer(DEFAULT_ENCODERS["tuned"])
    encoder.embed(["load the weights"])
    peer.encode(texts[:64])
    seconds, vectors = time_call(encoder.embed, texts)
    peer_seconds, peer_vectors = time_call(peer.encode, texts)
    similarities = np.vecdot(vectors.astype(np.float32), peer_vectors)
    note = f"Cosine similarity: mean {similarities.mean():.4f}, minimum {similarities.min():.4f}."
    print_comparison(f"Encoding {len(texts):,} messages", seconds, peer_seconds, 2, note)


def sample_by_class(corpus, labels, counts):
    positive = labels.mark_positive_conversations(corpus)
    return sample_conversations(corpus, *zip((positive, ~positive), counts, strict=True))


def main():
    transformers.logging.set_verbosity_error()
    (training, labels), (test, test_labels) = (read_split("comedy", part) for part in ("train", "test"))
    persuasion = read_split("persuasion", "test")[0].nonempty_messages
    benchmark_message_encoding(test)
    tuned = train(training, labels, FederatedConfig(mode="central"))

    training = sample_by_class(training, labels, TRAINING_CONVERSATION_COUNTS)
    paper = reload_without_cache(train(training, labels, FederatedConfig(preset="paper", mode="central")))
    paper.encoder.exact.embed(["load the weights"])
    peer = TransformersBaseline(paper)
    conversations = sample_by_class(test, test_labels, SHORT_CONVERSATION_COUNTS)
    peer.score_windows(conversations, range(3))
    seconds, latencies = time_call(predict_latencies, paper, conversations)
    peer_seconds, scores = time_call(peer.score_windows, conversations, range(len(conversations)))
    is_equal = latencies == compute_latencies(paper, conversations, scores)
    note = f"Equal latency in {is_equal.sum()} of {len(is_equal)}; {np.count_nonzero(latencies)} warned."
    print_comparison(f"Warnings with BERT, {len(is_equal)} comedy chats", seconds, peer_seconds, 5, note)

    is_long, count = np.diff(persuasion.offsets) >= 50, LONG_CONVERSATION_COUNT
    conversations = sample_conversations(persuasion, (is_long & (np.diff(persuasion.offsets) <= 70), count))
    seconds, latencies = time_call(predict_latencies, paper, conversations)
    unbatched_seconds = sum(
        time_call(predict_latencies, paper, conversations.select(np.arange(count) == index))[0]
        for index in range(count)
    )
    peer_seconds = peer.estimate_seconds(conversations)
    note = (
        f"{np.count_nonzero(latencies)} warned, after which we stop encoding. "
        f"The peer's time is scaled from {PEER_WINDOW_COUNT} of {len(conversations):,} windows."
    )
    print_comparison(
        f"Warnings with BERT, {count} chats of 50 to 70 messages", seconds, peer_seconds, 5, note
    )
    print_comparison("The same, one chat to a call", unbatched_seconds, peer_seconds, 5)

    conversations = sample_conversations(persuasion, (is_long, TUNED_CONVERSATION_COUNT))
    print_comparison(
        f"Warnings with the default encoder, {TUNED_CONVERSATION_COUNT} chats of 50 or more",
        time_call(predict_latencies, reload_without_cache(tuned), conversations)[0],
        peer.estimate_seconds(conversations),
        250,
        f"The peer's time is scaled from {PEER_WINDOW_COUNT} of {len(conversations):,} windows.",
    )


if __name__ == "__main__":
    main()
