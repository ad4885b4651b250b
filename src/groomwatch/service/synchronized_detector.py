"""Makes a detector thread-safe."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus
from chatcore.detection import truncation
from chatcore.detection.detector import AuthorPredictions, Detector
from chatcore.detection.model_files import ModelInfo


@dataclass(frozen=True)
class SynchronizedDetector:
    """Serializes the calls to `detector`, since an encoder's tokenizer is not thread-safe."""

    detector: Detector
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def info(self) -> ModelInfo:
        return self.detector.info

    @property
    def has_costly_windows(self) -> bool:
        return self.detector.has_costly_windows

    @property
    def rates_whole_authors(self) -> bool:
        return self.detector.rates_whole_authors

    def score_authors(self, corpus: Corpus, ratings: Floats | None = None) -> AuthorPredictions:
        with self.lock:
            return self.detector.score_authors(corpus, ratings)

    def digest_messages(self, texts: Sequence[str]) -> Sequence[bytes]:
        with self.lock:
            return self.detector.digest_messages(texts)

    def score_windows(
        self,
        digests: Sequence[bytes],
        speakers: Ints,
        starts: Ints,
        ends: Ints,
        penalties: Floats | float = 0.0,
    ) -> Floats:
        with self.lock:
            return self.detector.score_windows(digests, speakers, starts, ends, penalties)

    def count_truncated_windows(self, digests: Sequence[bytes], starts: Ints, ends: Ints) -> int:
        with self.lock:
            return truncation.count_truncated_windows(self.detector, digests, starts, ends)

    def save(self, directory: Path, /) -> None:
        self.detector.save(directory)
