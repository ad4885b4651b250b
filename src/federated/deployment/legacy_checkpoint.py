"""Reads format 1 checkpoints: their file names, and the model that they contain."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import structs

from chatcore.arrays import Floats
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.pooled_model.attribution_check import RoleOutcomes, apply_attribution_check
from federated.deployment.tuned_adapter import Arrays, JobSource
from federated.deployment.wire import JobSpec, compute_digest
from federated.privacy.federation import CONVERSATION_UNIT, GuaranteeScope
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.public_pretraining import build_model_info, calibrate_thresholds

# Format 1 derived the file name from these config fields, in this order and with these defaults.
_LEGACY_DEFAULTS = {
    "preset": "tuned",
    "mode": "federated",
    **dict.fromkeys(["encoder", "dp", "epsilon", "delta", "clip", "clipping", "max_participation", "eta"]),
    **dict.fromkeys(["label_epsilon", "rounds", "client_rate", "clients", "search", "engine"]),
    **dict.fromkeys(["public_share", "max_fpr"]),
    "seed": 0,
    "noise_seed": None,
    "cache": False,
}


def compute_legacy_identity(
    explicit_options: dict[str, object],
    corpus: Corpus,
    labels: Labels,
    chats_per_node: float,
    nodes: list[str],
) -> str:
    """Return a run's format 1 identity. `explicit_options` has its non-default options, by name."""
    fields = _LEGACY_DEFAULTS | explicit_options
    mechanism = fields["dp"] or "dpfedavg"
    if fields["delta"] is None and mechanism in ("dpsgd", "dpfedavg"):  # δ was resolved before hashing.
        unit_count = max(1, round(len(nodes) * chats_per_node)) if mechanism == "dpsgd" else len(nodes)
        fields["delta"] = 10.0 ** -max(5, len(str(unit_count)))
    return compute_digest(fields, corpus.fingerprint, sorted(labels.authors), float(chats_per_node), nodes)


@dataclass(frozen=True)
class LegacyRun:
    """A format 1 run. Current nodes train a different model, so it ends with its completed rounds."""

    path: Path
    source: JobSource
    job: JobSpec
    rounds_done: int
    weights: Floats

    @classmethod
    def from_state(cls, path: Path, source: JobSource, job: JobSpec, state: Arrays) -> LegacyRun:
        weights = state["model"].astype(np.float32)
        if "basis" in job.arrays:  # a private run trained in fewer directions
            weights = np.einsum("hk,hfk->hf", weights, job.arrays["basis"])
        return cls(path, source, job, int(state["round"]), weights)

    def build_uncalibrated_detector(self, client: str) -> TunedEmbeddingDetector:
        """Return the detector, with the guarantee of all planned rounds, which nodes were charged for."""
        public, config, plan = self.source.public, self.source.config, self.job.plan
        encoder = self.source.load_start(self.job.encoder_revision).encoder
        scope = GuaranteeScope(client=client, record=CONVERSATION_UNIT, public=public.description)
        completed_plan = structs.replace(plan, rounds=self.rounds_done)
        info = build_model_info(
            public, config, encoder, config.privacy.build_guarantee(plan, scope), completed_plan
        )
        return TunedEmbeddingDetector.from_arrays(info, encoder, self.job.arrays | {"weights": self.weights})

    def finish(self, client: str) -> TunedEmbeddingDetector:
        public = self.source.public
        detector = calibrate_thresholds(self.build_uncalibrated_detector(client), public)
        return apply_attribution_check(
            detector, RoleOutcomes.from_detector(detector, public.validation, public.labels)
        )
