import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from scipy.special import expit

from federated.paper.baselines import fit_baseline
from federated.paper.local_training import train_cohort
from federated.paper.rows import FeatureRows
from federated.privacy.mechanisms import DpSgd, LocalTraining, Mechanism
from federated.privacy.randomness import SecureRandom

LOCAL_TRAINING = LocalTraining(steps=4, learning_rate=0.3, nominal_size=5)
COMMON_FIELDS = {"clients": 12, "rounds": 1, "client_rate": 1, "local": LOCAL_TRAINING, "update_bound": 1e6}
FEDAVG = Mechanism(**COMMON_FIELDS)
NOISELESS_DPSGD = DpSgd(**COMMON_FIELDS, clip=0.8, noise_multiplier=0, max_participation=1)

pytestmark = pytest.mark.slow


def make_initial_weights():
    return np.random.default_rng(1).normal(size=(1, 9)).astype(np.float32)


@pytest.mark.parametrize("mechanism", [FEDAVG, NOISELESS_DPSGD])
def test_train_cohort_in_batch_equals_sequential_training(make_population, mechanism):
    clients, rng = make_population(), SecureRandom(0)
    batched = train_cohort(make_initial_weights(), clients.get_padded_rows(np.arange(12)), mechanism, rng)
    sequential = [
        train_cohort(make_initial_weights(), clients.get_padded_rows(np.array([c])), mechanism, rng)[0]
        for c in range(12)
    ]
    np.testing.assert_allclose(batched, sequential, atol=1e-6)
    assert not batched[0].any()
    assert batched[1:].any(axis=(1, 2)).all()


@pytest.mark.parametrize("mechanism", [FEDAVG, NOISELESS_DPSGD])
def test_train_cohort_updates_match_torch_and_opacus(make_population, mechanism):
    clients = make_population()
    updates = train_cohort(
        make_initial_weights(), clients.get_padded_rows(np.arange(12)), mechanism, SecureRandom(0)
    )
    for client in range(1, 12):
        rows = clients.get_padded_rows(np.array([client]))
        model = torch.nn.Linear(9, 1, bias=False)
        model.weight.data = torch.tensor(make_initial_weights())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.3 / 5)
        if mechanism is NOISELESS_DPSGD:
            model = GradSampleModule(model, loss_reduction="sum")
            optimizer = DPOptimizer(
                optimizer, noise_multiplier=0, max_grad_norm=0.8, expected_batch_size=5, loss_reduction="sum"
            )
        for _ in range(4):
            optimizer.zero_grad()
            scores = model(torch.tensor(rows.features[0], requires_grad=True))[:, 0]
            torch.nn.functional.binary_cross_entropy_with_logits(
                scores, torch.tensor(rows.label[0]), reduction="sum"
            ).backward()
            optimizer.step()
        np.testing.assert_allclose(
            make_initial_weights() + updates[client], next(model.parameters()).detach(), atol=1e-5
        )


def test_train_cohort_with_empty_client_adds_noise(make_population):
    mechanism = DpSgd(**COMMON_FIELDS, clip=0.8, noise_multiplier=2, max_participation=1)
    updates = train_cohort(
        make_initial_weights(),
        make_population().get_padded_rows(np.zeros(2000, int)),
        mechanism,
        SecureRandom(0),
    )
    assert updates.std() == pytest.approx(0.3 / 5 * 2 * 0.8 * 4**0.5, rel=0.03)


def test_train_cohort_with_batch_rate_samples_rows_at_that_rate():
    mechanism = Mechanism(**{**COMMON_FIELDS, "local": LocalTraining(batch_rate=0.25)})
    ones = np.ones((1, 2000), np.float32)
    cohort = FeatureRows(np.eye(2000, dtype=np.float32)[None], ones, ones, np.arange(2000)[None])
    is_sampled = train_cohort(np.zeros((1, 2000), np.float32), cohort, mechanism, SecureRandom(0))[0, 0] != 0
    assert is_sampled.mean() == pytest.approx(0.25, abs=0.03)


@pytest.fixture(scope="module")
def imbalanced_rows():
    rng = np.random.default_rng(0)
    features = np.insert(rng.normal(size=(6000, 3)), 0, 1, axis=1).astype(np.float32)
    label = (rng.random(6000) < expit(features @ [-4.5, 1, 0, -0.5])).astype(np.float32)
    return FeatureRows(features, label, np.ones_like(label), np.arange(6000))


def test_baseline_with_rare_positives_recovers_weights(imbalanced_rows):
    np.testing.assert_allclose(fit_baseline(imbalanced_rows), [[-4.5, 1, 0, -0.5]], atol=0.25)


def test_baseline_with_too_few_positives_for_two_folds_is_finite(imbalanced_rows):
    label = imbalanced_rows.label
    assert np.isfinite(fit_baseline(imbalanced_rows[(label == 0) | (np.cumsum(label) == 1)])).all()
