"""The sensitivity and noise of the sums that the tuned preset releases."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from chatcore.corpus.corpus import Labels
from chatcore.pooled_model.gradients import compute_clipped_gradients, count_weights
from chatcore.pooled_model.optimizer import fit_weights
from chatcore.pooled_model.pooling import HEAD_COUNT
from federated.config import FederatedConfig
from federated.privacy.federation import LocalTraining
from federated.privacy.mechanisms import DpFedAvg, DpSgd, Mechanism, MetricPrivacy
from federated.privacy.randomness import SecureRandom
from federated.public_data import PublicData
from federated.simulation.simulator import simulate_rounds
from federated.tuned import clients as clients_module
from federated.tuned.clients import GradientPopulation, build_private_examples, compute_conversation_means
from federated.tuned.feature_transform import EncodedMessages, FeatureTransform
from federated.tuned.job import TrainingJob, TunedServer
from federated.tuned.public_pretraining import PublicPretraining
from federated.tuned.warm_start import WarmStart

CONVERSATION_COUNT, CLIENT_COUNT, CLIP_NORM = 24, 9, 0.7
# Client 0 holds half of the conversations, client 7 an unreviewed one, and client 8 none.
OWNER = np.array([0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 1, 0, 2, 0, 3, 0, 1, 0, 1])
SCHEDULE = {"clients": CLIENT_COUNT, "rounds": 4, "client_rate": 1.0, "local": LocalTraining()}
FEDAVG = Mechanism(**SCHEDULE, update_bound=1e6)
DPFEDAVG = DpFedAvg(**SCHEDULE, update_bound=CLIP_NORM, noise_multiplier=0)
DPSGD = DpSgd(**SCHEDULE, update_bound=1e6, clip=CLIP_NORM, noise_multiplier=0, max_participation=4)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pretraining(test_data, tiny_encoder):
    config = FederatedConfig(encoder=tiny_encoder)
    return PublicPretraining.fit(
        PublicData.from_corpus(*test_data, 0), config, WarmStart.from_config(config, "")
    )


@pytest.fixture(scope="module")
def messages(train_data, pretraining):
    """Return encoded messages. Every third conversation is split into segments of five messages."""
    corpus = train_data[0].select(np.arange(400) < CONVERSATION_COUNT)
    corpus = replace(corpus, segment=np.where(corpus.conversation % 3 == 0, corpus.line // 5, 0))
    return EncodedMessages.from_corpus(corpus, pretraining.encoder)


@pytest.fixture(scope="module")
def labels(messages):
    corpus_messages = messages.corpus
    authors = frozenset(
        corpus_messages.authors[corpus_messages.author[first]] for first in corpus_messages.offsets[:4]
    )
    return Labels(
        authors,
        confirmed=frozenset(corpus_messages.conversations[:13]),
        cleared=frozenset(corpus_messages.conversations[14:]),
    )


@pytest.fixture(scope="module")
def examples(pretraining, messages, labels):
    return pretraining.transform.build_examples(messages, labels)


@pytest.fixture(params=[10**6, 60], ids=["one shard", "many shards"])
def shard_size(request, monkeypatch):
    monkeypatch.setattr(clients_module, "_MESSAGES_PER_SHARD", request.param)


def sum_updates(population, weights, mechanism, clients=None, bound=None):
    clients = np.arange(len(population)) if clients is None else np.array(clients)
    total, norms, rng = np.zeros(len(weights)), {}, SecureRandom(0)
    for cohort in population.split_cohorts(clients):
        part = population.compute_clipped_sum(
            weights, cohort, mechanism, bound or mechanism.update_bound, rng
        )
        total += part.total
        norms |= zip(cohort.tolist(), part.norms, strict=True)
    return total, np.array([norms[client] for client in clients])


def clip_vector(vector, bound):
    return vector * bound / max(np.linalg.norm(vector), bound)


def compute_reference_update(examples, weights, client, record_clip):
    """Compute a client's update one example at a time, as a reference."""
    update = np.zeros(len(weights))
    for conversation in np.flatnonzero(client == OWNER):
        single_examples = (
            examples.take(np.array([e])) for e in np.flatnonzero(examples.conversation == conversation)
        )
        update += clip_vector(
            sum(
                (compute_clipped_gradients(weights, e)[0].sum_examples() for e in single_examples), 0 * update
            ),
            record_clip,
        )
    return update


@pytest.mark.parametrize(
    ("mechanism", "bound"), [(FEDAVG, 1e6), (DPFEDAVG, CLIP_NORM), (DPSGD, 1e6), (DPSGD, 1.0)], ids=range(4)
)
def test_clipped_sum_matches_per_example_reference(examples, pretraining, shard_size, mechanism, bound):
    weights, clients = pretraining.weights, [0, 1, 3, 6, 7, 8]
    updates = [
        compute_reference_update(examples, weights, c, CLIP_NORM if mechanism is DPSGD else 1e6)
        for c in clients
    ]
    total, norms = sum_updates(
        GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT), weights, mechanism, clients, bound
    )
    np.testing.assert_allclose(total, sum(clip_vector(update, bound) for update in updates), atol=1e-5)
    np.testing.assert_allclose(norms, np.linalg.norm(updates, axis=1), rtol=1e-4)
    assert norms[0] > 1
    assert not norms[-2:].any()


def test_select_preserves_updates_of_selected_clients(examples, pretraining, shard_size):
    population, clients = (
        GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT),
        np.array([5, 8, 0, 2]),
    )
    selected = population.select(clients)
    expected = sum_updates(population, pretraining.weights, DPFEDAVG, clients)
    for actual_values, expected_values in zip(
        sum_updates(selected, pretraining.weights, DPFEDAVG), expected, strict=True
    ):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-5)
    conversations = np.concatenate([shard.examples.conversation for shard in selected.shards])
    assert set(OWNER[conversations]) == {0, 2, 5}


def measure_sensitivities(transform, messages, labels, weights, mechanism):
    """Return the L2 change of the sum for the removal of each privacy unit."""
    unit = np.arange(CONVERSATION_COUNT) if mechanism is DPSGD else OWNER

    def sum_without(absent):
        keep = unit != absent
        is_kept_message = keep[messages.corpus.conversation]
        rows = np.flatnonzero(is_kept_message.repeat(messages.span_counts))
        remaining = EncodedMessages(
            messages.corpus.select(keep),
            messages.embeddings[rows],
            messages.words.take(rows),
            messages.span_counts[is_kept_message],
        )
        with np.errstate(all="ignore"):
            examples = build_private_examples(transform, remaining, labels, mechanism, SecureRandom(0))
            return sum_updates(
                GradientPopulation.from_examples(examples, OWNER[keep], CLIENT_COUNT), weights, mechanism
            )[0]

    full_sum = sum_without(-1)
    return np.array([np.linalg.norm(full_sum - sum_without(absent)) for absent in np.unique(unit)])


@pytest.mark.parametrize("mechanism", [DPSGD, DPFEDAVG], ids=["dpsgd", "dpfedavg"])
class TestSensitivity:
    @pytest.mark.parametrize("scale", [0, 1, 1e3, 1e12, 1e37, np.nan])
    def test_sum_with_any_weights_changes_by_at_most_clip_norm(
        self, pretraining, messages, labels, mechanism, scale
    ):
        weights = scale * np.random.default_rng(0).normal(size=len(pretraining.weights)).astype(np.float32)
        sensitivities = measure_sensitivities(pretraining.transform, messages, labels, weights, mechanism)
        assert sensitivities.max() <= CLIP_NORM * 1.001
        assert sensitivities[13 if mechanism is DPSGD else 7] < 1e-5  # The unreviewed conversation.
        if scale == 0:
            assert sensitivities.max() == pytest.approx(CLIP_NORM, rel=1e-3)

    def test_sum_with_overflowing_weights_changes_by_at_most_clip_norm(
        self, pretraining, messages, labels, mechanism
    ):
        weights = pretraining.weights.copy()
        weights[HEAD_COUNT * (len(pretraining.transform.centre) + messages.words.items[0]) :][:HEAD_COUNT] = (
            3e38
        )
        assert (
            measure_sensitivities(pretraining.transform, messages, labels, weights, mechanism).max()
            <= CLIP_NORM * 1.001
        )

    @pytest.mark.parametrize("craft", ["huge", "overflowing", "one word", "cancelling"])
    def test_sum_with_crafted_transform_changes_by_at_most_clip_norm(
        self, pretraining, messages, labels, mechanism, craft
    ):
        transform, weights = pretraining.transform, np.zeros_like(pretraining.weights)
        identity = np.eye(len(transform.centre), dtype=np.float32)
        if craft == "huge":
            transform = replace(transform, whitening=1e15 * transform.whitening)
        elif craft == "overflowing":
            transform = replace(transform, whitening=3e38 * np.sign(transform.whitening))
        elif craft == "one word":
            transform = replace(transform, idf=transform.idf.copy())
            transform.idf[messages.words.items[0]] = 3e38
        # One conversation's features are huge and sum to 0: its gradient is small, but rounds away the
        # others.
        else:
            embeddings, (first, end) = messages.embeddings.astype(np.float32), messages.corpus.offsets[4:6]
            embeddings[:, :8] = 0
            embeddings[first:end, :8] = np.resize([1, -1], end - first)[:, None]
            messages = replace(messages, embeddings=1e-12 * embeddings)
            messages.embeddings[:, :8] += embeddings[:, :8] + 1e-12 * (embeddings[:, :8] == 0)
            transform = replace(transform, centre=0 * transform.centre, whitening=2.0**40 * identity)
        assert (
            measure_sensitivities(transform, messages, labels, weights, mechanism).max() <= CLIP_NORM * 1.001
        )


@pytest.mark.parametrize("name", ["centre", "whitening", "subword_idf"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_transform_with_non_finite_value_is_rejected(pretraining, name, value):
    """With a non-finite IDF value, an update would be NaN if and only if that word occurs."""
    arrays = {key: array.astype(np.float64) for key, array in pretraining.transform.to_arrays().items()}
    arrays[name].flat[3] = value
    with pytest.raises(ValueError, match="feature transform"), np.errstate(all="ignore"):
        FeatureTransform.from_arrays(arrays, len(pretraining.transform.centre))


def prepare_job(pretraining, clients=CLIENT_COUNT, **options):
    return TrainingJob.prepare(
        replace(pretraining, config=replace(pretraining.config, **options)), clients, 1.0
    )


class RecordingServer(TunedServer):
    """Records each round's noised mean update."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.released = []

    def apply_update(self, mean_update):
        self.released.append(mean_update.copy())
        return super().apply_update(mean_update)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"client_rate": 0.5, "clip": 2},
        {"clipping": "adaptive"},
        {"dp": "dpsgd"},
        {"dp": "dpsgd", "clip": 2},
    ],
    ids=str,
)
def test_released_noise_has_accounted_std(pretraining, examples, shard_size, options):
    mechanism = prepare_job(pretraining, rounds=3, **options).server.mechanism
    server = RecordingServer(mechanism, pretraining)
    simulate_rounds(server, GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT), SecureRandom(0))
    multiplier = mechanism.get_releases().noise_multiplier
    if "dp" in options:
        accounted = multiplier * mechanism.clip * np.sqrt(CLIENT_COUNT)
    else:
        accounted = multiplier * mechanism.update_bound / mechanism.client_rate
    measured = CLIENT_COUNT * server.released[0].std()
    assert measured == pytest.approx(mechanism.compute_sum_noise_std(mechanism.update_bound), rel=0.015)
    assert 0.985 * accounted <= measured <= 1.05 * accounted
    assert len(server.released) == mechanism.get_releases().steps == 3
    assert abs(np.corrcoef(*server.released[:2])[0, 1]) < 0.02


@pytest.mark.parametrize("dp", ["dpfedavg", "dpsgd"])
def test_model_depends_only_on_released_sums(pretraining, examples, dp):
    mechanism = prepare_job(pretraining, dp=dp, epsilon=20, rounds=5).server.mechanism
    server, replaying_server = RecordingServer(mechanism, pretraining), TunedServer(mechanism, pretraining)
    simulate_rounds(server, GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT), SecureRandom(0))
    for mean in server.released:
        replaying_server.apply_update(mean)
    assert (replaying_server.model == server.model).all()
    assert (server.model != pretraining.weights).any()


def test_simulation_without_noise_matches_central_training(pretraining, examples, shard_size):
    mechanism = structs.replace(prepare_job(pretraining, dp="none").server.mechanism, update_bound=1e6)
    server = TunedServer(mechanism, pretraining)
    simulate_rounds(server, GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT), SecureRandom(0))
    central = fit_weights([*pretraining.examples, examples], pretraining.weights)
    assert np.linalg.norm(server.model - central) < 0.01 * np.linalg.norm(central - pretraining.weights)


def test_restored_server_matches_uninterrupted_server(pretraining):
    mechanism = prepare_job(pretraining, rounds=4, clipping="adaptive", epsilon=50).server.mechanism
    updates = np.abs(np.random.default_rng(0).normal(size=(4, 1, 2, len(pretraining.weights))))
    uninterrupted, restored = TunedServer(mechanism, pretraining), TunedServer(mechanism, pretraining)
    for round_index, batches in enumerate(updates):
        arrays, restored = restored.to_arrays(), TunedServer(mechanism, pretraining)
        restored.restore(arrays)
        for server in (uninterrupted, restored):
            server.run_round(batches, SecureRandom(round_index))
    assert (uninterrupted.model == restored.model).all()
    assert uninterrupted.state.bound == restored.state.bound


@pytest.mark.parametrize("options", [{"epsilon": 0.05}, {"dp": "dpsgd"}], ids=str)
def test_training_with_dominant_noise_warns_and_stays_near_initial_weights(
    pretraining, examples, options, caplog
):
    """Features have norm 1, so the noise in each weight is also that in a message's evidence."""
    with caplog.at_level(logging.WARNING):
        mechanism = prepare_job(pretraining, **options).server.mechanism
    assert "noise exceeds the signal" in caplog.text
    population, drifts = GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT), []
    for seed in range(5):
        simulate_rounds(server := TunedServer(mechanism, pretraining), population, SecureRandom(seed))
        drifts.append(np.std(server.model - pretraining.weights))
    assert np.median(drifts) < 0.05
    assert max(drifts) < 0.5


@pytest.mark.parametrize("options", [{"dp": "none"}, {"clients": 500_000}], ids=str)
def test_job_with_sufficient_signal_logs_no_warning(pretraining, options, caplog):
    prepare_job(pretraining, **options)
    assert not caplog.text


def test_simulation_with_client_rate_samples_at_that_rate(pretraining, examples):
    population = GradientPopulation.from_examples(examples, OWNER, 200)
    server = prepare_job(pretraining, 200, client_rate=0.3, rounds=10).server
    sizes = [len(clients) for clients in simulate_rounds(server, population, SecureRandom(0))]
    assert np.mean(sizes) == pytest.approx(60, abs=7)
    assert len(set(sizes)) > 3


def test_simulation_with_max_participation_respects_cap(pretraining, examples):
    population = GradientPopulation.from_examples(examples, OWNER, 200)
    server = prepare_job(pretraining, 200, dp="dpsgd", client_rate=0.5, rounds=10, max_participation=2).server
    assert np.bincount(np.concatenate(simulate_rounds(server, population, SecureRandom(0)))).max() == 2
    assert np.isfinite(server.model).all()


@pytest.mark.parametrize(("clip", "direction"), [(1e-4, 1), (1e3, -1)])
def test_adaptive_bound_moves_towards_update_norms(pretraining, examples, clip, direction):
    mechanism = structs.replace(DPFEDAVG, update_bound=clip, quantile=0.5)
    simulate_rounds(
        server := TunedServer(mechanism, pretraining),
        GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT),
        SecureRandom(0),
    )
    assert direction * np.log(server.state.bound / clip) > 0.1


def test_private_examples_with_metric_privacy_have_one_vector_per_conversation(
    pretraining, messages, labels, examples
):
    eta, dimension = 40.0, examples.dense.shape[1]
    mechanism = MetricPrivacy(**SCHEDULE, update_bound=1, eta=eta)
    noised = build_private_examples(pretraining.transform, messages, labels, mechanism, SecureRandom(0))
    conversation = examples.conversation[examples.example_indices]
    span_conversation = conversation.repeat(examples.span_counts)
    means = np.array([examples.dense[span_conversation == c].mean(axis=0) for c in np.unique(conversation)])
    np.testing.assert_allclose(compute_conversation_means(examples)[0], means, atol=1e-5)
    vectors = np.array([np.unique(noised.dense[conversation == c], axis=0) for c in np.unique(conversation)])
    assert vectors.shape == (CONVERSATION_COUNT - 1, 1, dimension)
    assert noised.sparse.nnz == 0
    assert np.linalg.norm(vectors[:, 0] - means, axis=1).mean() == pytest.approx(dimension / eta, rel=0.08)


def test_clipped_sum_with_other_local_training_is_rejected(pretraining, examples):
    mechanism = structs.replace(DPSGD, local=LocalTraining(batch_rate=0.01))
    with pytest.raises(ValueError, match="one step a round"):
        sum_updates(
            GradientPopulation.from_examples(examples, OWNER, CLIENT_COUNT),
            np.zeros(count_weights(pretraining.transform.feature_count)),
            mechanism,
        )
