"""DP-SGD: clients clip each record's gradient and add the noise themselves (the paper's section 4.2, 2)."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.options import PositiveFloat, PositiveInt
from federated.privacy.accounting import GaussianReleases, calibrate_noise_multiplier
from federated.privacy.clipping import compute_clip_factors
from federated.privacy.federation import Federation
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismName
from federated.privacy.mechanisms.noise_config import GaussianConfig, compute_participation_cap
from federated.privacy.randomness import SecureRandom


class DpSgd(Mechanism, frozen=True, kw_only=True, tag="dpsgd"):
    """The server knows who participated, so client sampling gives no amplification: every update counts."""

    clip: PositiveFloat = msgspec.field(name="clip")
    noise_multiplier: Annotated[float, msgspec.Meta(ge=0)] = msgspec.field(name="noise_multiplier")
    max_participation: PositiveInt = msgspec.field(name="max_participation")

    clips_records: ClassVar[bool] = True

    def compute_clip_factors(self, norms: Floats) -> Floats:
        return compute_clip_factors(norms, self.clip).astype(np.float32)

    def add_gradient_noise(self, gradients: Floats, rng: SecureRandom, clients: int = 1) -> Floats:
        noise_std = self.noise_multiplier * self.clip * math.sqrt(clients)
        return gradients + noise_std * rng.normal(*gradients.shape)

    def compute_sum_noise_std(self, bound: float) -> float:
        step_noise_std = self.noise_multiplier * self.clip * self.local.step_size
        return step_noise_std * math.sqrt(self.local.steps * self.clients / self.client_rate)

    @property
    def max_updates(self) -> int:
        return self.max_participation

    def get_releases(self) -> GaussianReleases:
        return self.get_record_releases()

    def get_record_releases(self, participations: Ints | None = None) -> GaussianReleases:
        update_count = (
            self.max_updates if participations is None else participations.sum(axis=0).max(initial=0)
        )
        return GaussianReleases(
            self.noise_multiplier, self.local.batch_rate, int(update_count) * self.local.steps
        )


@dataclass(frozen=True, kw_only=True)
class DpSgdConfig(GaussianConfig):
    max_participation: PositiveInt | None = None

    name: ClassVar[MechanismName] = "dpsgd"

    def build(self, federation: Federation) -> DpSgd:
        rounds, local = federation.rounds, federation.local
        if federation.nominal_budget:
            cap, accounted_rounds = rounds, 1
        else:
            cap = accounted_rounds = compute_participation_cap(federation, self.max_participation)
        noise_multiplier = calibrate_noise_multiplier(
            *self.get_budget(), local.batch_rate, accounted_rounds * local.steps
        )
        clip = self.clip or federation.record_clip
        # In units of the clip norm.
        noise_norm = noise_multiplier * math.sqrt(federation.parameter_count) / local.batch_rate
        return DpSgd(
            **federation.get_schedule_fields(),
            # Allows twice the expected noise norm, so the server almost never clips an honest update.
            update_bound=local.compute_max_update_norm(clip * (federation.client_size + 2 * noise_norm)),
            clip=clip,
            noise_multiplier=noise_multiplier,
            max_participation=cap,
        )
