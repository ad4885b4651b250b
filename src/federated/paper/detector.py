"""The paper's detector: a logistic regression on the [CLS] vector of each window's joined text."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from chatcore.arrays import Floats, Ints, sigmoid
from chatcore.corpus.corpus import Corpus
from chatcore.corpus.line_breaks import fold_lines
from chatcore.detection.detector import AuthorPredictions, find_sole_flagged_authors
from chatcore.detection.model_files import ModelInfo, write_model
from chatcore.encoders import Encoder
from federated.paper.truncation import count_truncated_joins

ENCODER_DIRECTORY = "encoder"  # The subdirectory of a fine-tuned model.
_BATCH_SIZE = 20_000
_QUANTIZATION_MARGIN = (
    0.15  # About three standard deviations of a feature's relative int8 quantization error.
)


@dataclass(frozen=True)
class WindowDetector:
    info: ModelInfo
    encoder: Encoder
    weights: Floats

    has_costly_windows = rates_whole_authors = True

    def save(self, directory: Path) -> None:
        assert self.info.encoder is not None
        finetuned = self.info.training.finetuned
        method = (
            f"The messages of a window, or of an author, are joined and encoded with {self.info.encoder.name}"
            f"{', fine-tuned' if finetuned else ''}. A logistic regression scores the [CLS] vector."
        )
        if finetuned and not (directory / ENCODER_DIRECTORY).exists():
            shutil.copytree(self.encoder.source.directory, directory / ENCODER_DIRECTORY)
        write_model(directory, self.info, {"weights": self.weights}, method)

    def _score_texts(self, texts: Iterable[str], threshold: float) -> Floats:
        """Score `texts`, in float32 wherever int8 error could move a score across `threshold`."""
        bias, weights = self.weights[0, 0], self.weights[0, 1:].astype(np.float64)
        remaining = iter(texts)
        parts: list[Floats] = [np.zeros(0)]
        while batch := list(islice(remaining, _BATCH_SIZE)):
            vectors = self.encoder.embed(batch).astype(np.float32)
            logits = bias + vectors @ weights
            if self.encoder.backend == "int8":
                margin = _QUANTIZATION_MARGIN * np.linalg.norm(weights) * vectors.std(axis=1)
                is_near_threshold = (sigmoid(logits - margin) < threshold) & (
                    sigmoid(logits + margin) >= threshold
                )
                if is_near_threshold.any():
                    logits[is_near_threshold] = (
                        bias + self.encoder.exact.embed(list(compress(batch, is_near_threshold))) @ weights
                    )
            parts.append(sigmoid(logits))
        return np.concatenate(parts)

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        return [fold_lines(text).encode() for text in texts]

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        texts = (b" ".join(digests[start:end]).decode() for start, end in zip(starts, ends, strict=True))
        return self._score_texts(texts, self.info.thresholds.window)

    def count_truncated_windows(self, digests: Sequence[bytes], starts: Ints, ends: Ints) -> int:
        return count_truncated_joins(self.encoder, [digest.decode() for digest in digests], starts, ends)

    def score_authors(self, corpus: Corpus, ratings: Floats | None = None) -> AuthorPredictions:
        """Score each author on their own messages only, and score the lines of flagged authors."""
        threshold, line_scores = self.info.thresholds.author, np.zeros(len(corpus))
        scores = self._compute_author_scores(corpus.nonempty_messages) if ratings is None else ratings[:, 0]
        flagged = scores >= threshold
        lines = flagged[corpus.author] & corpus.is_nonempty
        line_scores[lines] = self._score_texts(compress(corpus.text, lines), threshold)
        return AuthorPredictions(
            scores,
            flagged,
            line_scores,
            lines & (line_scores >= threshold),
            find_sole_flagged_authors(corpus, flagged),
            scores[:, None],
        )

    def _compute_author_scores(self, messages: Corpus) -> Floats:
        texts_by_author: dict[int, list[str]] = {}
        for author, text in zip(messages.author.tolist(), messages.text, strict=True):
            texts_by_author.setdefault(author, []).append(text)
        scores = np.zeros(len(messages.authors))
        scores[list(texts_by_author)] = self._score_texts(
            map(" ".join, texts_by_author.values()), self.info.thresholds.author
        )
        return scores
