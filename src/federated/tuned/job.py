"""The server side of a federated run of the tuned preset."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chatcore.arrays import Floats
from chatcore.evaluation.metrics import compute_rate_upper_bound
from chatcore.pooled_model.optimizer import (
    DEFAULT_ROUND_COUNT,
    NesterovOptimizer,
    count_required_positives,
    sum_clipped_gradients,
)
from federated.privacy.federation import CONVERSATION_UNIT, Federation, GuaranteeScope
from federated.privacy.mechanisms import Mechanism
from federated.public_data import count_conversations_by_class
from federated.simulation.server import Server, ServerState
from federated.tuned.clients import compute_conversation_means
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.public_pretraining import PublicPretraining

SIMULATED_CLIENT = "one user's device, with every conversation that this user opened"
SIMULATED_ORGANISATION = "one organisation, with all its conversations"

_log = logging.getLogger(__name__)
_DEFAULT_PREVALENCE = 0.01  # Used if the public data has no positive conversation.


class TunedServer(Server):
    """Descends on the clients' gradients plus the public gradient. Without noise this is central training."""

    def __init__(self, mechanism: Mechanism, pretraining: PublicPretraining) -> None:
        super().__init__(mechanism, pretraining.weights)
        self._public_examples, self._optimizer = (
            pretraining.examples,
            NesterovOptimizer.from_weights(pretraining.weights),
        )
        self._reliability = 1.0
        if mechanism.noises_data:
            means = compute_conversation_means(pretraining.examples[0])[0]
            signal, noise = float(means.var(axis=0).sum()), (means.shape[1] / mechanism.spent_eta) ** 2
            self._reliability = signal / (signal + noise)

    def apply_update(self, mean_update: Floats) -> Floats:
        mechanism, optimizer = self.mechanism, self._optimizer
        gradient = mean_update * mechanism.clients + sum_clipped_gradients(
            optimizer.weights, self._public_examples
        )
        optimizer.step(
            gradient, mechanism.rounds, mechanism.compute_sum_noise_std(self.state.bound), self._reliability
        )
        return optimizer.weights

    @property
    def model(self) -> Floats:
        return self._optimizer.averaged_weights

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the state needed to resume, under the keys that checkpoints store."""
        state, optimizer = self.state, self._optimizer
        values = {
            "round": state.round,
            "weights": state.weights,
            "bound": state.bound,
            "participations": state.participations,
            "velocity": optimizer.velocity,
            "gradient": optimizer.gradient,
            "model": optimizer.averaged_weights,
            "positives": optimizer.mean_positive_count,
            "mass": optimizer.mean_relative_norm_sum,
            "damping": optimizer.damping,
        }
        return {key: np.asarray(value) for key, value in values.items()}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.state = ServerState(
            round=arrays["round"].item(),
            weights=arrays["weights"],
            bound=arrays["bound"].item(),
            participations=arrays["participations"],
        )
        self._optimizer = NesterovOptimizer(
            weights=arrays["weights"],
            velocity=arrays["velocity"],
            gradient=arrays["gradient"],
            averaged_weights=arrays["model"],
            mean_positive_count=arrays["positives"].item(),
            mean_relative_norm_sum=arrays["mass"].item(),
            damping=arrays["damping"].item(),
            round=arrays["round"].item(),
        )


@dataclass(frozen=True)
class TrainingJob:
    """One run. Clients need the feature transform, the server's `mechanism` and each round's weights."""

    pretraining: PublicPretraining
    server: TunedServer

    @classmethod
    def prepare(cls, pretraining: PublicPretraining, clients: int, client_size: float) -> TrainingJob:
        """Build the mechanism and server. `client_size`, the conversations per client, must be public."""
        config, public = pretraining.config, pretraining.public
        negatives, positives = count_conversations_by_class(public.corpus, public.labels)
        prevalence = positives / (negatives + positives) if positives else _DEFAULT_PREVALENCE
        positive_client_fraction = 1 - (1 - prevalence) ** client_size
        max_segments = max(np.bincount(part.conversation).max(initial=1) for part in pretraining.examples)
        federation = Federation(
            clients=clients,
            rounds=config.rounds or DEFAULT_ROUND_COUNT,
            client_rate=config.client_rate or 1.0,
            parameter_count=len(pretraining.weights),
            client_size=client_size,
            max_gradient_norm=float(max_segments),  # Each segment's gradient has a norm of at most 1.
            # Few of a client's conversations are positive, and their gradients are nearly orthogonal.
            update_clip=math.sqrt(max(1, prevalence * client_size)),
            # Nearly all clients are negative, so a bound at the median would clip away the signal of the few
            # positive ones.
            clip_quantile=max(0.5, 1 - positive_client_fraction / 2),
            embeddings=compute_conversation_means(pretraining.examples[0])[0],
            seed=config.seed,
        )
        mechanism = config.privacy.build(federation)
        # Few public positives give a rough prevalence, so the forecast uses its upper confidence bound.
        max_prevalence = (
            float(compute_rate_upper_bound(positives, negatives + positives)) if positives else prevalence
        )
        max_positive_units = clients * config.privacy.select_by_unit(
            client=1 - (1 - max_prevalence) ** client_size, record=max_prevalence * client_size
        )
        _warn_if_noise_dominates(
            mechanism,
            max_positive_units,
            bool(positives),
            config.privacy.select_by_unit(client="clients", record="conversations"),
        )
        return cls(pretraining, TunedServer(mechanism, pretraining))

    def build_detector(self, client: str = SIMULATED_CLIENT, also_public: str = "") -> TunedEmbeddingDetector:
        """Build the detector. `client` describes a client, and `also_public` any other unprotected input."""
        pretraining, mechanism = self.pretraining, self.server.mechanism
        public = "; ".join(filter(None, [pretraining.public.description, also_public]))
        scope = GuaranteeScope(client=client, record=CONVERSATION_UNIT, public=public)
        return pretraining.build_detector(
            self.server.model, pretraining.config.privacy.build_guarantee(mechanism, scope), mechanism
        )


def _warn_if_noise_dominates(
    mechanism: Mechanism, expected_positives: float, is_prevalence_measured: bool, unit_name: str
) -> None:
    """Log a warning, based on public values alone, if the noise will exceed the clients' signal."""
    required_positives = count_required_positives(
        mechanism.compute_sum_noise_std(mechanism.update_bound), mechanism.rounds
    )
    if required_positives <= expected_positives:
        return
    assumption = (
        "If positives are as rare as in the public data"
        if is_prevalence_measured
        else f"If {_DEFAULT_PREVALENCE:.0%} of the conversations are positive"
    )
    _log.warning(
        "This run's noise exceeds the signal of fewer than about %s positive %s. "
        "%s, there are at most about %s, and the model will be little better than one of the public "
        "data alone. More clients or a larger ε would help.",
        f"{required_positives:,.0f}",
        unit_name,
        assumption,
        f"{expected_positives:,.0f}",
    )
