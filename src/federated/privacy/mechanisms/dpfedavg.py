"""DP-FedAvg: the server clips each client's update, and noises their sum (the paper's section 4.2, 3)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.options import Rate
from federated.privacy.accounting import GaussianReleases, calibrate_noise_multiplier
from federated.privacy.clipping import ClippedSum, clip_updates
from federated.privacy.federation import Federation
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismName
from federated.privacy.mechanisms.noise_config import GaussianConfig
from federated.privacy.randomness import SecureRandom

_COUNT_BUDGET_FRACTION = (
    0.04  # Of each round's budget, measured as 1 / z². Raises the sum's noise by only 2%.
)
_BOUND_LEARNING_RATE = 0.2  # For the logarithm of the bound, from Andrew et al.
_VOTE_WEIGHT = 0.5  # The sensitivity of the count to one client.
# Lets adaptive clipping detect that an update exceeded the bound, but not by how much.
_CLIP_SLACK_FACTOR = 1.001


class DpFedAvg(Mechanism, frozen=True, kw_only=True, tag="dpfedavg"):
    """DP-FedAvg, with `update_bound` as the clip norm.

    If `quantile` is set, the clip norm tracks that quantile of the update norms (Andrew et al.,
    arXiv:1905.03871). The count of unclipped updates is then released too, and `noise_multiplier` covers both
    releases together.
    """

    noise_multiplier: Annotated[float, msgspec.Meta(ge=0)] = msgspec.field(name="noise_multiplier")
    quantile: Rate | None = msgspec.field(default=None, name="quantile")

    def clip_outgoing_update(self, updates: Floats, bound: float) -> Floats:
        return clip_updates(updates, _CLIP_SLACK_FACTOR * bound)[0]

    def aggregate(
        self, sums: Iterable[ClippedSum], shape: tuple[int, ...], bound: float, rng: SecureRandom
    ) -> tuple[Floats, float]:
        total, norms = ClippedSum.merge(sums, shape)
        expected_client_count = self.client_rate * self.clients  # Never the actual count, which is private.
        total += self._compute_noise_std(bound) * rng.normal(*shape)
        if self.quantile is not None:
            # A client without data abstains. If it voted "unclipped", its data could change the count by 1.
            votes = np.sum(np.where(norms[norms > 0] <= bound, _VOTE_WEIGHT, -_VOTE_WEIGHT))
            votes += (
                self.noise_multiplier / math.sqrt(_COUNT_BUDGET_FRACTION) * _VOTE_WEIGHT * rng.normal(1)[0]
            )
            unclipped_fraction = np.clip(0.5 + votes / expected_client_count, 0, 1)
            bound *= math.exp(-_BOUND_LEARNING_RATE * (unclipped_fraction - self.quantile))
        return total / expected_client_count, bound

    def _compute_noise_std(self, bound: float) -> float:
        count_fraction = 0 if self.quantile is None else _COUNT_BUDGET_FRACTION
        return self.noise_multiplier / math.sqrt(1 - count_fraction) * bound

    def compute_sum_noise_std(self, bound: float) -> float:
        return self._compute_noise_std(bound) / self.client_rate

    def get_releases(self) -> GaussianReleases:
        return GaussianReleases(self.noise_multiplier, self.client_rate, self.rounds)

    def get_record_releases(self, participations: Ints | None = None) -> GaussianReleases:
        """Count m copies of a record in one round as m² releases: they multiply the sensitivity by m."""
        steps = (
            self.rounds if participations is None else np.square(participations).sum(axis=0).max(initial=0)
        )
        return self.get_releases().to_record_level()._replace(steps=int(steps))

    def to_training_metadata(self) -> dict[str, Any]:
        return super().to_training_metadata() | {"clipping": "fixed" if self.quantile is None else "adaptive"}


@dataclass(frozen=True, kw_only=True)
class DpFedAvgConfig(GaussianConfig):
    clipping: Literal["fixed", "adaptive"] = "fixed"

    name: ClassVar[MechanismName] = "dpfedavg"
    trust_statement: ClassVar[str] = (
        "It trusts the server, which sees updates before the noise, "
        "and must keep them and who sent them secret."
    )

    def select_by_unit[T](self, *, client: T, record: T) -> T:
        return client

    def build(self, federation: Federation) -> DpFedAvg:
        return DpFedAvg(
            **federation.get_schedule_fields(),
            update_bound=self.clip or federation.update_clip,
            noise_multiplier=calibrate_noise_multiplier(
                *self.get_budget(), federation.client_rate, federation.rounds
            ),
            quantile=federation.clip_quantile if self.clipping == "adaptive" else None,
        )
