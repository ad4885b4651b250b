"""DP-FedAvg and DP-SGD under secure aggregation: clients only clip, and two aggregators noise the sum.

`federated.privacy.secure` implements the protocol for deployed nodes. The simulator samples its output
distribution directly.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.errors import InputError
from chatcore.options import PositiveFloat, PositiveInt
from federated.privacy.accounting import GaussianReleases, calibrate_noise_multiplier
from federated.privacy.clipping import ClippedSum, clip_updates, compute_clip_factors
from federated.privacy.federation import Federation
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismName
from federated.privacy.mechanisms.noise_config import GaussianConfig, compute_participation_cap
from federated.privacy.randomness import SecureRandom
from federated.privacy.secure.shares import MAX_NOISE_MULTIPLIER, RoundParameters

_AGGREGATOR_COUNT = 2
_NOISE_MARGIN_STDS = 8.0  # Above the expected noise norm. Exceeded at most once in 10¹³ rounds.
# Only a client with more than this multiple of the typical record count can be clipped.
_MAX_CLIENT_SIZE_FACTOR = 4


class SecureMechanism(Mechanism, frozen=True, kw_only=True, tag="secure"):
    """Both aggregators know who participated, so client sampling gives no amplification.

    `noise_multiplier` applies to each aggregator's noise. The guarantee counts only one of the two, since
    either aggregator may be dishonest.
    """

    noise_multiplier: Annotated[float, msgspec.Meta(ge=0, le=MAX_NOISE_MULTIPLIER)] = msgspec.field(
        name="noise_multiplier"
    )
    max_participation: PositiveInt = msgspec.field(name="max_participation")

    @property
    def sensitivity(self) -> float:
        """The maximum L2 change that one unit causes in a round's sum."""
        return self.update_bound

    def build_round_parameters(self, run: str, round_index: int, length: int) -> RoundParameters:
        return RoundParameters(
            run=run,
            round=round_index,
            clip=self.sensitivity,
            noise_multiplier=self.noise_multiplier,
            length=length,
        )

    def clip_outgoing_update(self, updates: Floats, bound: float) -> Floats:
        """Clip to `update_bound`, to which the noise is calibrated. The server's `bound` is ignored."""
        return clip_updates(updates, self.update_bound)[0]

    def aggregate(
        self, sums: Iterable[ClippedSum], shape: tuple[int, ...], bound: float, rng: SecureRandom
    ) -> tuple[Floats, float]:
        return self._compute_mean(
            ClippedSum.merge(sums, shape).total + self._noise_std * rng.normal(*shape)
        ), bound

    def compute_validated_mean(self, noised_sum: Floats, sender_count: int) -> Floats | None:
        """Return the mean update on a deployed server, or None if the norm exceeds any honest sum's."""
        noise = self._noise_std * (math.sqrt(noised_sum.size) + _NOISE_MARGIN_STDS)
        max_norm = 1.001 * sender_count * self.update_bound + noise  # Clipping in float32 is inexact.
        return self._compute_mean(noised_sum) if np.linalg.norm(noised_sum) <= max_norm else None

    def _compute_mean(self, noised_sum: Floats) -> Floats:
        return noised_sum / (self.client_rate * self.clients)

    @property
    def _noise_std(self) -> float:
        return math.sqrt(_AGGREGATOR_COUNT) * self.noise_multiplier * self.sensitivity

    def compute_sum_noise_std(self, bound: float) -> float:
        return self._noise_std / self.client_rate

    @property
    def max_updates(self) -> int:
        return self.max_participation

    def get_releases(self) -> GaussianReleases:
        return GaussianReleases(self.noise_multiplier, 1.0, self.max_updates)

    def to_training_metadata(self) -> dict[str, Any]:
        return super().to_training_metadata() | {"aggregation": "secure"}


class SecureFedAvg(SecureMechanism, frozen=True, kw_only=True, tag="secure-dpfedavg"):
    """A client clips its whole update to `update_bound`."""

    @property
    def name(self) -> MechanismName:
        return "dpfedavg"

    def get_record_releases(self, participations: Ints | None = None) -> GaussianReleases:
        assert participations is None  # Only the paper preset's clients overlap.
        return self.get_releases().to_record_level()


class SecureDpSgd(SecureMechanism, frozen=True, kw_only=True, tag="secure-dpsgd"):
    """A client clips each record's gradient. Clipping their sum to `update_bound` adds no sensitivity."""

    clip: PositiveFloat = msgspec.field(name="clip")

    clips_records: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.local.steps != 1:  # A second step would depend on the first, which is not yet noised.
            raise ValueError(f"secure DP-SGD takes one step a round, but local.steps is {self.local.steps}")

    @property
    def name(self) -> MechanismName:
        return "dpsgd"

    @property
    def sensitivity(self) -> float:
        return self.clip * self.local.step_size

    def compute_clip_factors(self, norms: Floats) -> Floats:
        return compute_clip_factors(norms, self.clip).astype(np.float32)

    def get_releases(self) -> GaussianReleases:
        return GaussianReleases(self.noise_multiplier, self.local.batch_rate, self.max_updates)

    def get_record_releases(self, participations: Ints | None = None) -> GaussianReleases:
        assert participations is None
        return self.get_releases()


@dataclass(frozen=True, kw_only=True)
class _SecureConfig(GaussianConfig):
    max_participation: PositiveInt | None = None

    trust_statement: ClassVar[str] = (
        "With secure aggregation, it trusts that the server or the helper is honest: "
        "each adds the full noise, and only together could they see an update."
    )

    def _build_common_fields(self, federation: Federation, batch_rate: float) -> dict[str, Any]:
        cap = compute_participation_cap(federation, self.max_participation)
        noise = calibrate_noise_multiplier(*self.get_budget(), batch_rate, cap)
        return federation.get_schedule_fields() | {"noise_multiplier": noise, "max_participation": cap}


@dataclass(frozen=True, kw_only=True)
class SecureFedAvgConfig(_SecureConfig):
    clipping: Literal["fixed", "adaptive"] = "fixed"

    name: ClassVar[MechanismName] = "dpfedavg"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clipping == "adaptive":
            raise InputError(
                "--clipping adaptive does not apply to --aggregation secure, which hides each update."
            )

    def select_by_unit[T](self, *, client: T, record: T) -> T:
        return client

    def build(self, federation: Federation) -> SecureFedAvg:
        return SecureFedAvg(
            **self._build_common_fields(federation, 1.0), update_bound=self.clip or federation.update_clip
        )


@dataclass(frozen=True, kw_only=True)
class SecureDpSgdConfig(_SecureConfig):
    name: ClassVar[MechanismName] = "dpsgd"

    def build(self, federation: Federation) -> SecureDpSgd:
        clip, local = self.clip or federation.record_clip, federation.local
        return SecureDpSgd(
            **self._build_common_fields(federation, local.batch_rate),
            update_bound=local.compute_max_update_norm(
                clip * _MAX_CLIENT_SIZE_FACTOR * max(1, federation.client_size)
            ),
            clip=clip,
        )
