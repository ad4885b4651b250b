"""The server operator's settings for a run, and the checkpoint that they identify."""

from dataclasses import dataclass
from pathlib import Path

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.model_files import read_model_info
from chatcore.errors import InputError
from federated.config import FederatedConfig
from federated.deployment import legacy_checkpoint, tuned_adapter, wire
from federated.deployment.checkpoint import Checkpoint, load_checkpoint
from federated.public_data import PublicData

_PUBLIC_DATA_DESCRIPTION = "the public corpus, and any copy of its conversations on a node"


def _serialize_options(config: FederatedConfig) -> dict[str, object]:
    """Return the options that identify a run. The rounds do not depend on `cache`, `engine` or `max_fpr`."""
    return {
        "preset": config.preset,
        "mode": config.mode,
        "encoder": config.encoder,
        "start": config.start,
        "dp": config.dp,
        "aggregation": config.aggregation,
        "epsilon": config.epsilon,
        "delta": config.delta,
        "clip": config.clip,
        "clipping": config.clipping,
        "max_participation": config.max_participation,
        "eta": config.eta,
        "label_epsilon": config.label_epsilon,
        "rounds": config.rounds,
        "client_rate": config.client_rate,
        "clients": config.clients,
        "search": config.search,
        "public_share": config.public_share,
        "paper_split": config.paper_split,
        "public_seed": config.public_seed,
        "seed": config.seed,
        "noise_seed": config.noise_seed,
    }


@dataclass(frozen=True)
class DeploymentConfig:
    public: tuple[Corpus, Labels]
    config: FederatedConfig
    conversations_per_node: float  # A public estimate: a node never reports its conversation count.
    round_timeout: float = 60
    connect_timeout: float = 600  # Seconds to wait for nodes to connect.
    quorum: float = 0.5  # The fraction of nodes that a round requires.

    def __post_init__(self) -> None:
        if not 0 < self.quorum <= 1:
            raise InputError(f"--quorum must be above 0 and at most 1, not {self.quorum:g}.")

    @property
    def needs_helper(self) -> bool:
        return self.config.aggregation == "secure"

    def load_or_create_checkpoint(
        self, directory: Path, node_names: list[str], helper_key: str | None = None
    ) -> Checkpoint | legacy_checkpoint.LegacyRun:
        """Return the unfinished run in `directory` that has these settings, or else a new run."""
        corpus, labels = self.public
        public, conversations_per_node = (
            PublicData.from_corpus(corpus, labels, self.config.seed, _PUBLIC_DATA_DESCRIPTION),
            self.conversations_per_node,
        )
        public.check_max_fpr(self.config.max_fpr)
        config = self.config.resolve_budget(
            clients=len(node_names), records=max(1, round(len(node_names) * conversations_per_node))
        )
        source = tuned_adapter.JobSource(public, config, len(node_names), conversations_per_node)
        paths = [
            directory / f"run-{identity[:16]}.safetensors"
            for identity in self._compute_identities(node_names, helper_key)
        ]
        for path in paths:
            if path.exists():
                return load_checkpoint(path, source)
        job = source.begin()
        if job.server.mechanism.rounds > wire.MAX_ROUNDS:
            raise InputError(f"--rounds must be at most {wire.MAX_ROUNDS:,}; nodes refuse longer runs.")
        return Checkpoint.begin(paths[0], job, helper_key)

    def _compute_identities(self, node_names: list[str], helper_key: str | None = None) -> list[str]:
        """Return the run's current identity, then its format 1 identity.

        Only non-default options count, by name, so adding or reordering an option does not orphan a run that
        nodes were charged for.
        """
        corpus, labels = self.public
        defaults = _serialize_options(FederatedConfig())
        explicit_options = {
            key: value for key, value in _serialize_options(self.config).items() if value != defaults[key]
        }
        if self.config.start is not None:  # By content, since the new model inherits its guarantee.
            explicit_options["start"] = wire.compute_digest(read_model_info(Path(self.config.start)))
        if helper_key is not None:
            explicit_options["helper"] = helper_key
        conversations_per_node = float(self.conversations_per_node)
        return [
            wire.compute_digest(
                sorted(explicit_options.items()),
                corpus.fingerprint,
                sorted(labels.authors),
                conversations_per_node,
                node_names,
            ),
            legacy_checkpoint.compute_legacy_identity(
                explicit_options, corpus, labels, conversations_per_node, node_names
            ),
        ]
