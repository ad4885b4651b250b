"""The paper's training runs, with its settings and their actual total ε."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from chatcore.arrays import Floats, Ints
from chatcore.corpus.corpus import Labels
from chatcore.detection.model_files import ModelInfo, PrivacyInfo
from chatcore.encoders import Encoder
from chatcore.progress import create_progress_bar
from federated.config import FederatedConfig
from federated.paper.baselines import fit_baseline
from federated.paper.clients import (
    NOMINAL_CLIENT_SIZE,
    Segments,
    build_overlapping_clients,
    count_participations,
)
from federated.paper.detector import WindowDetector
from federated.paper.local_training import RowPopulation, protect_rows
from federated.paper.rows import FeatureRows
from federated.paper.validation import calibrate_thresholds
from federated.paper.variants import DEFAULT_CLIENT_COUNT, DEFAULT_ETA, VARIANTS, Hyperparameters
from federated.privacy.federation import Federation, GuaranteeScope, LocalTraining
from federated.privacy.mechanisms import Mechanism
from federated.privacy.randomness import SecureRandom
from federated.public_data import PrivateData, PublicData, select_reviewed
from federated.simulation.server import Server
from federated.simulation.simulator import simulate_rounds


def sample_hyperparameters(config: FederatedConfig) -> list[Hyperparameters]:
    """Return the paper's hyperparameters, then `--search` random draws. The user's options override all."""
    options = {"rounds": config.rounds, "client_rate": config.client_rate, "clip": config.clip}
    overrides = {name: value for name, value in options.items() if value}
    variant, rng = VARIANTS[config.mechanism_name], np.random.default_rng(config.seed)
    sampled = [
        {name: values[rng.integers(len(values))] for name, values in variant.grid.items()}
        for _ in range(config.search or 0)
    ]
    return [replace(variant.best, **{**choice, **overrides}) for choice in [{}, *sampled]]


def build_mechanism(
    config: FederatedConfig, hyperparameters: Hyperparameters, warmup: FeatureRows
) -> Mechanism:
    """Build the mechanism. As in the paper, `--epsilon` is per round (DP-SGD) or per client (DP-FedAvg)."""
    batch_rate = min(1.0, hyperparameters.batch / NOMINAL_CLIENT_SIZE)
    local = LocalTraining(
        steps=round(hyperparameters.epochs / batch_rate),
        learning_rate=hyperparameters.learning_rate,
        batch_rate=batch_rate,
        nominal_size=NOMINAL_CLIENT_SIZE,
    )
    federation = Federation(
        clients=config.clients or DEFAULT_CLIENT_COUNT,
        rounds=hyperparameters.rounds,
        client_rate=hyperparameters.client_rate,
        local=local,
        parameter_count=warmup.features.shape[1],
        client_size=NOMINAL_CLIENT_SIZE,
        max_gradient_norm=float(warmup.norms.max()),
        record_clip=hyperparameters.clip,
        update_clip=hyperparameters.clip,
        eta=None if config.encoder else DEFAULT_ETA,
        embeddings=warmup.features[:, 1:],
        nominal_budget=True,
        seed=config.seed,
    )
    mechanism, variant = config.privacy.build(federation), VARIANTS[config.mechanism_name]
    uses_published_schedule = (hyperparameters.rounds, hyperparameters.client_rate) == (
        variant.best.rounds,
        variant.best.client_rate,
    )
    if variant.noise_multiplier and uses_published_schedule and config.epsilon is None:
        return structs.replace(mechanism, noise_multiplier=variant.noise_multiplier)
    return mechanism


def _train_federated(
    mechanism: Mechanism,
    private: FeatureRows,
    warmup: FeatureRows,
    seed: int,
    rng: SecureRandom,
    engine: str | None = None,
) -> tuple[Floats, RowPopulation, list[Ints]]:
    population = build_overlapping_clients(
        protect_rows(private, mechanism, rng), warmup, mechanism.clients, seed
    )
    server = Server(mechanism, np.zeros((1, warmup.features.shape[1]), np.float32))
    history = simulate_rounds(server, population, rng, engine)
    return server.model, population, history


def select_best_mechanism(
    mechanisms: list[Mechanism], warmup: FeatureRows, validation: FeatureRows, seed: int
) -> Mechanism:
    """Return the mechanism with the lowest class-balanced validation loss.

    The warm-up users replace the private ones, so the search consumes no privacy budget.
    """
    positive_fraction = validation.label.mean()
    balanced = replace(
        validation, weight=np.where(validation.label > 0, 1 - positive_fraction, positive_fraction)
    )

    def compute_validation_loss(mechanism: Mechanism) -> float:
        weights = _train_federated(mechanism, warmup, warmup, seed, SecureRandom(seed))[0]
        return balanced.compute_loss(weights)

    return min(create_progress_bar("Searching", mechanisms, unit="trials"), key=compute_validation_loss)


def train(
    public: PublicData, private_data: PrivateData, labels: Labels, config: FederatedConfig
) -> WindowDetector:
    public, private = public.select_reviewed(), select_reviewed(private_data.corpus, labels)
    # Only the client count is public here, so it alone determines δ.
    config = config.resolve_budget(
        clients=config.clients or DEFAULT_CLIENT_COUNT, records=config.clients or DEFAULT_CLIENT_COUNT
    )
    encoder = Encoder(config.encoder_name, "cls", cache=config.cache)
    warmup = Segments.from_corpus(public.warmup, public.labels).to_rows(encoder, config.engine)
    metadata = {}
    if config.mode == "warmup":
        weights = fit_baseline(warmup)
        privacy = PrivacyInfo(statement=f"Trained on public data alone: {public.description}.")
    elif config.mode == "central":
        weights, privacy = (
            fit_baseline(warmup + Segments.from_corpus(private, labels).to_rows(encoder, config.engine)),
            PrivacyInfo(),
        )
    else:
        mechanisms = [
            build_mechanism(config, hyperparameters, warmup)
            for hyperparameters in sample_hyperparameters(config)
        ]
        mechanism, variant = mechanisms[0], VARIANTS[config.mechanism_name]
        if config.search:
            validation = Segments.from_corpus(public.validation, public.labels).to_rows(
                encoder, config.engine
            )
            mechanism = select_best_mechanism(mechanisms, warmup, validation, config.seed)
        rng = config.privacy.create_rng(config.seed)
        protected_labels = mechanism.protect_labels(private, labels, rng)
        rows = Segments.from_corpus(private, protected_labels, variant.oversample).to_rows(
            encoder, config.engine
        )
        weights, population, history = _train_federated(
            mechanism, rows, warmup, config.seed, rng, config.engine
        )
        scope = GuaranteeScope(
            client="the text of one user's conversation",
            record=variant.record,
            public=f"{public.description}; the labels, which decide how clients are made up",
        )
        overlap_releases = mechanism.get_record_releases(count_participations(population, history, len(rows)))
        privacy, metadata = (
            config.privacy.build_guarantee(mechanism, scope, overlap_releases),
            mechanism.to_training_metadata(),
        )
    info = ModelInfo(
        family="federated",
        preset="paper",
        trained_on=public.corpus.origin,
        encoder=encoder.id,
        privacy=privacy,
        training=config.to_training_metadata(**metadata),
    )
    return calibrate_thresholds(WindowDetector(info, encoder, weights), public, config.max_fpr)
