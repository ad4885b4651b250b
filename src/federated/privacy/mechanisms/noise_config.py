"""Base configs for the mechanisms that add noise."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from chatcore.detection.model_files import PrivacyInfo
from chatcore.options import PositiveFloat
from federated.privacy.accounting import (
    DEFAULT_DELTA,
    DEFAULT_EPSILON,
    GaussianReleases,
    check_budget,
    compute_default_delta,
    compute_total_epsilon,
    round_up_epsilon,
)
from federated.privacy.federation import Federation, GuaranteeScope
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismConfig
from federated.privacy.randomness import SecureRandom

SEEDED_STATEMENT = "Reproducible, no guarantee: whoever knows the noise seed can remove the noise."


def compute_participation_cap(federation: Federation, requested_cap: int | None) -> int:
    """Return the maximum rounds per client, where each is accounted. The default is the expected count."""
    return min(requested_cap or math.ceil(federation.rounds * federation.client_rate), federation.rounds)


@dataclass(frozen=True, kw_only=True)
class NoisedConfig(MechanismConfig):
    noise_seed: int | None = None

    is_private: ClassVar[bool] = True
    trust_statement: ClassVar[str] = (
        "It trusts only the device that holds the data: the noise is added there."
    )

    def create_rng(self, seed: int) -> SecureRandom:
        return SecureRandom(self.noise_seed)

    def format_assumptions(self, scope: GuaranteeScope) -> str:
        """Return the last part of every guarantee: the trusted parties and the unprotected data."""
        return (
            f"{self.trust_statement} Public, and so not protected: {scope.public}; and the number of clients."
        )


@dataclass(frozen=True, kw_only=True)
class GaussianConfig(NoisedConfig):
    """Clipping and Gaussian noise. The noise multiplier is calibrated to the requested ε."""

    epsilon: PositiveFloat | None = None
    delta: PositiveFloat | None = None
    clip: PositiveFloat | None = None

    is_accounted: ClassVar[bool] = True

    def resolve_budget(self, *, clients: int, records: int) -> Self:
        unit_count = self.select_by_unit(client=clients, record=records)
        resolved = replace(self, delta=self.delta or compute_default_delta(unit_count))
        check_budget(*resolved.get_budget(), unit_count)
        return resolved

    def get_budget(self) -> tuple[float, float]:
        return self.epsilon or DEFAULT_EPSILON, self.delta or DEFAULT_DELTA

    def build_guarantee(
        self, mechanism: Mechanism, scope: GuaranteeScope, overlap_releases: GaussianReleases | None = None
    ) -> PrivacyInfo:
        releases, unit = (
            overlap_releases or mechanism.get_releases(),
            self.select_by_unit(client=scope.client, record=scope.record),
        )
        assert releases is not None
        if self.noise_seed is not None:
            return PrivacyInfo(self.name, unit, None, None, *releases, statement=SEEDED_STATEMENT)
        if not releases.noise_multiplier:
            reason = "No guarantee: the noise was switched off."
            return PrivacyInfo(self.name, unit, None, None, *releases, statement=reason)
        requested_epsilon, delta = self.get_budget()
        epsilon = round_up_epsilon(compute_total_epsilon([releases], delta))
        statement = (
            f"Differential privacy with a total ε = {epsilon:g} and δ = {delta:g} over the whole run. "
            f"The unit is {unit}. {self.format_assumptions(scope)}"
        )
        if overlap_releases is None:
            return PrivacyInfo(self.name, unit, epsilon, delta, *releases, statement=statement)
        statement += (
            f" The paper would call this run ε = {requested_epsilon:g}. The total counts "
            "every round, and every client that holds a copy of the same data."
        )
        return PrivacyInfo(
            self.name, unit, epsilon, delta, *releases, nominal_epsilon=requested_epsilon, statement=statement
        )
