"""Metric privacy: each embedding is noised once, and training sees only that (the paper's section 4.2, 1)."""

from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

import msgspec
import numpy as np

from chatcore.arrays import Floats, Ints, sigmoid
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import PrivacyInfo
from chatcore.options import PositiveFloat
from federated.privacy.accounting import GaussianReleases
from federated.privacy.federation import Federation, GuaranteeScope
from federated.privacy.inversion import compute_critical_etas, compute_default_eta
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismName
from federated.privacy.mechanisms.noise_config import SEEDED_STATEMENT, NoisedConfig
from federated.privacy.randomness import SecureRandom


class MetricPrivacy(Mechanism, frozen=True, kw_only=True, tag="metric"):
    eta: PositiveFloat = msgspec.field(name="eta")
    # The ε of randomised response on each author's label, or on each verdict:
    label_epsilon: PositiveFloat | None = msgspec.field(default=None, name="label_epsilon")

    noises_data: ClassVar[bool] = True

    def protect_labels(self, corpus: Corpus, labels: Labels, rng: SecureRandom) -> Labels:
        labels = super().protect_labels(corpus, labels, rng)
        if self.label_epsilon is None:
            return labels
        flip_probability = float(sigmoid(np.array(-self.label_epsilon)))
        if labels.cleared is None and not labels.confirmed:
            # One draw per author, so that a label repeated in many conversations costs ε once.
            targets = labels.restrict_to(corpus).mark_target_authors(corpus) ^ rng.bernoulli(
                flip_probability, len(corpus.authors)
            )
            return Labels(frozenset(compress(corpus.authors, targets)))
        # A verdict's author would reveal that the verdict is "confirmed", so no author is reported.
        positive = labels.mark_positive_conversations(corpus)
        reviewed = positive | labels.mark_negative_conversations(corpus)
        positive ^= rng.bernoulli(flip_probability, len(positive))
        return Labels(
            frozenset(),
            confirmed=frozenset(compress(corpus.conversations, reviewed & positive)),
            cleared=frozenset(compress(corpus.conversations, reviewed & ~positive)),
        )

    def add_vector_noise(self, vectors: Floats, record_index: Ints, rng: SecureRandom) -> Floats:
        """Add multivariate Laplace noise, dividing η equally among the vectors of a record."""
        scale = (np.bincount(record_index)[record_index] / self.eta).astype(np.float32)
        return vectors + scale[:, None] * rng.multivariate_laplace(*vectors.shape)

    @property
    def spent_eta(self) -> float:
        return self.eta


@dataclass(frozen=True, kw_only=True)
class MetricConfig(NoisedConfig):
    eta: PositiveFloat | None = None
    label_epsilon: PositiveFloat | None = None

    name: ClassVar[MechanismName] = "metric"

    def build(self, federation: Federation) -> MetricPrivacy:
        embeddings = federation.embeddings
        eta = (
            self.eta
            or federation.eta
            or compute_default_eta(compute_critical_etas(embeddings, federation.seed))
        )
        # Gradient norms scale with the norms of the noised vectors.
        noise_norm = embeddings.shape[1] * federation.embeddings_per_record / eta
        growth = 1 + noise_norm / float(np.linalg.norm(embeddings, axis=1).mean())
        return MetricPrivacy(
            **federation.get_schedule_fields(),
            update_bound=federation.max_update_norm * growth,
            eta=eta,
            label_epsilon=self.label_epsilon,
        )

    def build_guarantee(
        self, mechanism: Mechanism, scope: GuaranteeScope, overlap_releases: GaussianReleases | None = None
    ) -> PrivacyInfo:
        eta, label_statement = mechanism.spent_eta, "Labels are not protected"
        if self.label_epsilon is not None:
            label_statement = (
                f"Each author's label, or each verdict, has randomised response at ε = {self.label_epsilon:g}"
            )
        statement = (
            f"Metric privacy with η = {eta:.4g}, which is not an ε. The unit is {scope.record}: moving its "
            "embeddings by an average distance d changes the odds of any outcome by at most exp(η d). "
            f"{label_statement}, and counts are in the clear. {self.format_assumptions(scope)}"
        )
        if self.noise_seed is not None:
            statement = SEEDED_STATEMENT
        return PrivacyInfo(self.name, scope.record, eta=eta, statement=statement)
