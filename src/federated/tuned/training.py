"""Train the tuned preset on one machine."""

from chatcore.corpus.corpus import Labels
from chatcore.detection.model_files import PrivacyInfo
from chatcore.errors import InputError
from chatcore.pooled_model.attribution_check import (
    RoleOutcomes,
    apply_attribution_check,
    mark_labelled_positives,
)
from chatcore.pooled_model.optimizer import fit_weights
from federated.config import FederatedConfig
from federated.public_data import PrivateData, PublicData, count_conversations_by_class
from federated.simulation.simulator import simulate_rounds
from federated.tuned.attribution import withhold_targets
from federated.tuned.clients import GradientPopulation, build_private_examples
from federated.tuned.detector import TunedEmbeddingDetector
from federated.tuned.job import SIMULATED_ORGANISATION, TrainingJob
from federated.tuned.public_pretraining import PublicPretraining
from federated.tuned.warm_start import WarmStart


def train(
    public: PublicData, private: PrivateData, labels: Labels, config: FederatedConfig
) -> TunedEmbeddingDetector:
    """Train a detector. Without privacy, private targets test its attribution if the public data has none."""
    if (
        config.mode == "warmup"
        or config.privacy.is_private
        or mark_labelled_positives(public.validation, public.labels).any()
    ):
        return _train_detector(public, private, labels, config)
    training_labels, withheld = withhold_targets(private.corpus, labels, config.seed)
    detector = _train_detector(public, private, training_labels, config)
    outcomes = RoleOutcomes.from_detector(detector, withheld, labels)
    return apply_attribution_check(detector, outcomes, detector)


def _train_detector(
    public: PublicData, private: PrivateData, labels: Labels, config: FederatedConfig
) -> TunedEmbeddingDetector:
    device_count = len(private.devices)
    client_count, record_count = config.clients or device_count, device_count * public.client_size
    if client_count > device_count:
        raise InputError(
            f"The corpus has {device_count:,} users' devices, which is too few for {client_count:,} clients."
        )
    config = config.resolve_budget(clients=client_count, records=round(record_count))
    if config.mode == "warmup" and not count_conversations_by_class(public.corpus, public.labels)[1]:
        raise InputError(
            "--mode warmup learns from the public data alone, which has no positive conversation."
        )
    pretraining = PublicPretraining.fit(public, config, WarmStart.from_config(config, public.corpus.origin))
    if config.mode == "warmup":
        privacy = PrivacyInfo(statement=f"Trained on public data alone: {public.description}.")
        return pretraining.build_detector(pretraining.weights, privacy)
    if config.mode == "central":
        examples = pretraining.transform.build_examples(
            pretraining.start.encode_messages(private.corpus, config.engine), labels
        )
        return pretraining.build_detector(
            fit_weights([*pretraining.examples, examples], pretraining.weights), PrivacyInfo()
        )
    job, rng = (
        TrainingJob.prepare(pretraining, client_count, record_count / client_count),
        config.privacy.create_rng(config.seed),
    )
    population = GradientPopulation.from_examples(
        build_private_examples(
            pretraining.transform,
            pretraining.start.encode_messages(private.corpus, config.engine),
            labels,
            job.server.mechanism,
            rng,
        ),
        private.devices.assign_nodes(client_count, config.seed)
        if config.clients
        else private.devices.device_index,
        client_count,
    )
    simulate_rounds(job.server, population, rng, config.engine)
    if config.clients:
        return job.build_detector(SIMULATED_ORGANISATION, also_public="the number of users")
    return job.build_detector()
