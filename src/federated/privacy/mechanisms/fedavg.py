"""Plain FedAvg, which has no guarantee. The other mechanisms override its hooks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, cast

import msgspec
import numpy as np

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import PrivacyInfo
from chatcore.options import Options, PositiveFloat, PositiveInt, Rate
from federated.privacy.accounting import DEFAULT_DELTA, GaussianReleases
from federated.privacy.clipping import ClippedSum
from federated.privacy.federation import Federation, GuaranteeScope, LocalTraining
from federated.privacy.randomness import SecureRandom

MechanismName = Literal["none", "metric", "dpsgd", "dpfedavg"]


class Mechanism(msgspec.Struct, frozen=True, kw_only=True, tag="none", tag_field="mechanism"):
    """Samples clients independently and weights them equally. Adds no noise."""

    clients: PositiveInt = msgspec.field(name="clients")
    rounds: PositiveInt = msgspec.field(name="rounds")
    client_rate: Rate = msgspec.field(name="client_rate")
    local: LocalTraining = msgspec.field(name="local")
    # The server clips updates to this L2 norm, so that one client cannot dominate the model:
    update_bound: PositiveFloat = msgspec.field(name="update_bound")

    # Whether `compute_clip_factors` clips, which makes the privacy unit a record instead of a client.
    clips_records: ClassVar[bool] = False
    # Whether a client's data is noised. The client must then reuse the result, because the noise of repeated
    # draws could be averaged out.
    noises_data: ClassVar[bool] = False

    @property
    def name(self) -> MechanismName:
        return cast(MechanismName, self.__struct_config__.tag)

    def protect_labels(self, corpus: Corpus, labels: Labels, rng: SecureRandom) -> Labels:
        """Return the labels to train on. Runs once, on the client.

        Under a privacy mechanism, a conversation's labels must depend on no other conversation.
        """
        return labels if self.name == "none" else labels.isolate_conversations()

    def add_vector_noise(self, vectors: Floats, record_index: Ints, rng: SecureRandom) -> Floats:
        """Return the vectors to train on. Runs once, on the client.

        `record_index` gives the record that each vector belongs to.
        """
        return vectors

    def compute_clip_factors(self, norms: Floats) -> Floats:
        """Return the scale factor for each record's gradient norm. Runs on the client, at each step."""
        return np.ones_like(norms)

    def add_gradient_noise(self, gradients: Floats, rng: SecureRandom, clients: int = 1) -> Floats:
        """Return the summed gradient to apply. Runs on the client at each step, even with no records.

        A simulator may pass the sum over several `clients`, to draw their combined noise at once.
        """
        return gradients

    def clip_outgoing_update(self, updates: Floats, bound: float) -> Floats:
        """Return a deployed node's `[1, ...]` update, without what a server with `bound` does not need."""
        return updates

    def sample_clients(self, rng: SecureRandom, participations: Ints) -> Ints:
        """Return this round's clients, given each client's participation count. Runs on the server."""
        return np.flatnonzero(
            rng.bernoulli(self.client_rate, self.clients) & (participations < self.max_updates)
        )

    def aggregate(
        self, sums: Iterable[ClippedSum], shape: tuple[int, ...], bound: float, rng: SecureRandom
    ) -> tuple[Floats, float]:
        """Return the mean of updates clipped to `bound`, and the next bound. Runs on the server."""
        total, norms = ClippedSum.merge(sums, shape)
        return total / max(len(norms), 1), bound

    def compute_sum_noise_std(self, bound: float) -> float:
        """Return the per-coordinate noise standard deviation of a typical mean update times `clients`."""
        return 0.0

    @property
    def max_updates(self) -> int:
        """The maximum number of updates that one client sends in the run."""
        return self.rounds

    @property
    def spent_eta(self) -> float:
        """The metric privacy budget that the run consumes."""
        return 0.0

    def get_releases(self) -> GaussianReleases | None:
        """Return the run's Gaussian releases for the worst-case unit that is held by a single client."""
        return None

    def get_record_releases(self, participations: Ints | None = None) -> GaussianReleases | None:
        """Return the run's Gaussian releases for one record.

        Its clients participate with or without the record, so client sampling gives no amplification.

        Args:
            participations: For each round, the number of participating clients that hold a copy of the
                record, optionally with one column per record. None means one client that sends `max_updates`
                updates.
        """
        return None

    def to_training_metadata(self) -> dict[str, Any]:
        """Return the mechanism's parameters, for the model's training metadata."""
        return msgspec.to_builtins(self) | msgspec.to_builtins(self.local)


@dataclass(frozen=True, kw_only=True)
class MechanismConfig(Options):
    """The user's options for a mechanism. Its fields are the options that apply to it."""

    name: ClassVar[MechanismName] = "none"
    # Whether it gives a guarantee, and therefore needs data that is declared public.
    is_private: ClassVar[bool] = False
    is_accounted: ClassVar[bool] = False  # Whether it consumes ε.

    def select_by_unit[T](self, *, client: T, record: T) -> T:
        """Return `client` or `record`, according to the mechanism's privacy unit."""
        return record

    def resolve_budget(self, *, clients: int, records: int) -> Self:
        """Return a copy with δ resolved and the budget validated. Both counts must be public."""
        return self

    def get_budget(self) -> tuple[float, float]:
        """Return the ε and δ that the run may consume."""
        return 0.0, DEFAULT_DELTA

    def create_rng(self, seed: int) -> SecureRandom:
        """Create the run's random stream. `seed` is used only if the mechanism gives no guarantee."""
        return SecureRandom(seed)

    def build(self, federation: Federation) -> Mechanism:
        return Mechanism(**federation.get_schedule_fields(), update_bound=federation.max_update_norm)

    def build_guarantee(
        self, mechanism: Mechanism, scope: GuaranteeScope, overlap_releases: GaussianReleases | None = None
    ) -> PrivacyInfo:
        """Return a finished run's guarantee.

        `overlap_releases` are a record's releases if several clients hold copies of it.
        """
        return PrivacyInfo(
            statement=f"{PrivacyInfo().statement} Shared with the server or other clients: {scope.public}."
        )
