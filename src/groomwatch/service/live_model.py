"""The model that raises warnings."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from chatcore.detection.detector import Detector
from chatcore.storage.checksums import compute_checksums
from chatcore.streaming.conversation_state import InMemoryStateStore
from groomwatch.api.model import Model, get_encoder_directory, load
from groomwatch.service.synchronized_detector import SynchronizedDetector

# Change this only when a detector's digests change. `watch --state` keeps no text from which to recompute
# them, so a new value empties the windows of its open conversations.
_DIGEST_FORMAT = "0.1.0"


@dataclass(frozen=True)
class LiveModel:
    model: Model
    detector: Detector | None  # The model's detector, made thread-safe.
    checksum: str  # Of the model's files.

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the model and digest format. Stored digests are valid only under the same one."""
        return f"{self.checksum}/{_DIGEST_FORMAT}"

    @classmethod
    def load(
        cls, directory: Path | None, *, encoder: Path | str | None = None, allow_demo: bool = False
    ) -> LiveModel:
        model = load(directory, encoder=get_encoder_directory(encoder), allow_demo=allow_demo)
        if directory is None:
            return cls(model, None, "none")
        return cls.from_model(model, directory)

    @classmethod
    def from_model(cls, model: Model, directory: Path) -> LiveModel:
        detector = model.trained_detector
        InMemoryStateStore(
            detector, 1, 1
        )  # Triggers JIT compilation now, so that the first message does not.
        if model.info.encoder is not None:
            detector = SynchronizedDetector(detector)
        files = compute_checksums(directory, filter(Path.is_file, directory.rglob("*")))
        return cls(model, detector, hashlib.sha256(ascii(files).encode()).hexdigest()[:12])
