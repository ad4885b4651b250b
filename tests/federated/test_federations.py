"""`--clients`, `--aggregation` and `--start`, tested through the Python API."""

from dataclasses import replace

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant

import groomwatch
from chatcore.detection.model_files import ModelInfo, PrivacyInfo, TrainingInfo
from chatcore.errors import InputError
from chatcore.pooled_model.gradients import EvidenceHeads, compute_example_logits
from chatcore.pooled_model.pooling import CONTEXT, HEAD_COUNT
from federated.config import FewShotConfig
from federated.privacy.composition import compose_guarantees
from federated.tuned.feature_transform import EncodedMessages
from federated.tuned.warm_start import WarmStart

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train(train_data, test_data, tiny_encoder):
    def train_model(**options):
        public = {"public": test_data[0], "public_authors": test_data[1]}
        if options.get("family") == "few-shot":
            public = {}
        options = {"family": "federated", "encoder": tiny_encoder} | public | options
        return groomwatch.train(train_data[0], authors=train_data[1], **options)

    return train_model


@pytest.fixture(scope="module")
def start_model(train, tmp_path_factory):
    """Return a privately trained detector and its directory."""
    model, directory = (
        train(dp="dpsgd", aggregation="secure", rounds=2),
        tmp_path_factory.mktemp("first") / "m",
    )
    model.save(directory)
    return model.trained_detector, directory


def test_secure_model_after_loading_states_trusted_parties(start_model):
    info = groomwatch.load(start_model[1]).trained_detector.info
    assert (info.privacy.mechanism, info.training.aggregation) == ("dpsgd", "secure")
    assert "the server or the helper is honest" in info.privacy.statement
    assert info.privacy.sample_rate == 1


def test_training_without_noise_is_same_for_organisations_and_devices(train):
    by_organisation, by_device = (
        train(dp="none", rounds=3, clients=clients).trained_detector for clients in (4, None)
    )
    assert by_organisation.info.training.clients == 4 < by_device.info.training.clients
    np.testing.assert_allclose(by_organisation.words.weights, by_device.words.weights, atol=1e-4)


def test_dpfedavg_with_clients_option_has_organisation_as_unit(train):
    privacy = train(dp="dpfedavg", rounds=2, clients=4).trained_detector.info.privacy
    assert privacy.unit.startswith("one organisation")
    assert "the number of users" in privacy.statement


def test_training_with_more_clients_than_devices_is_rejected(train):
    with pytest.raises(InputError, match="too few for 9,999 clients"):
        train(clients=9999)


def test_warm_start_in_new_transform_preserves_logits(start_model, train_data):
    (model, directory), (corpus, labels) = start_model, train_data
    start = WarmStart.from_config(FewShotConfig(start=directory), "demo")
    messages = EncodedMessages.from_corpus(corpus, start.encoder)
    transform = start.fit_feature_transform(messages)
    heads, examples = (
        EvidenceHeads.from_vector(start.compute_initial_weights(transform)),
        transform.build_examples(messages, labels),
    )
    evidence = model.compute_evidence(corpus.nonempty_messages.text)
    pooling = model.pooling
    whole_conversation_pooling = type(pooling)(
        pooling.bias, context=pooling.context._replace(recent_pseudo_count=np.inf)
    )
    logits = whole_conversation_pooling.compute_logits(
        evidence, corpus.nonempty_messages.author, examples.offsets[:-1], examples.offsets[1:]
    )
    np.testing.assert_allclose(compute_example_logits(heads, examples), logits, atol=1e-3)
    evidence[:, CONTEXT] -= pooling.context.centre
    np.testing.assert_allclose(heads.compute_evidence(examples), evidence[:, :HEAD_COUNT], atol=1e-3)


def compute_reference_epsilon(*runs):
    accountant = PLDAccountant()
    for noise, steps in runs:
        accountant.compose(GaussianDpEvent(noise), steps)
    return accountant.get_epsilon(1e-5)


def test_warm_started_model_reports_total_epsilon_of_all_runs(train, start_model, tmp_path):
    train(dp="dpsgd", aggregation="secure", rounds=2, start=start_model[1], encoder=None).save(tmp_path / "m")
    info = groomwatch.load(tmp_path / "m").trained_detector.info
    assert info.privacy.epsilon == pytest.approx(
        compute_reference_epsilon((info.privacy.noise_multiplier, 4)), rel=0.01
    )
    assert info.privacy.statement.startswith(
        f"Differential privacy with a total ε = {info.privacy.epsilon:g} "
    )
    assert info.training.continued


@pytest.mark.parametrize(
    "options", [{"family": "few-shot"}, {"mode": "central"}, {"dp": "none", "rounds": 1}]
)
def test_warm_start_preserves_weight_of_unused_bucket(train, start_model, tmp_path, options):
    """No training text hashes to this bucket, so only the start model can give it a weight."""
    model = train(**options).trained_detector
    bucket = np.flatnonzero(~model.words.weights.any(axis=1))[0]
    start_model[0].words.weights[bucket] = 3
    start_model[0].save(tmp_path)
    continued_model = train(start=tmp_path, **options).trained_detector
    np.testing.assert_allclose(continued_model.words.weights[bucket], 3, rtol=1e-5)
    assert continued_model.info.privacy.epsilon is None
    assert "No privacy guarantee" in continued_model.info.privacy.statement


def make_privacy(unit, noise, rate=1.0):
    return PrivacyInfo("dpfedavg", unit, 1.0, 1e-5, noise, rate, 10, statement="Its own words.")


def make_model_info(privacy, mode="federated"):
    return ModelInfo(family="federated", preset="tuned", privacy=privacy, training=TrainingInfo(mode=mode))


def test_composition_with_different_units_uses_conversation_as_unit():
    two_runs = compose_guarantees(
        make_model_info(make_privacy("a node", 30, 0.1)), make_privacy("one conversation", 20)
    )
    assert (two_runs.unit, two_runs.epsilon) == (
        "one conversation",
        pytest.approx(compute_reference_epsilon((15, 10), (20, 10)), rel=0.01),
    )
    three_runs = compose_guarantees(make_model_info(two_runs), make_privacy("a node", 50))
    assert three_runs.epsilon == pytest.approx(
        compute_reference_epsilon((15, 10), (20, 10), (25, 10)), rel=0.01
    )
    assert "over the 3 runs" in three_runs.statement


def test_composition_with_start_without_epsilon_claims_no_epsilon():
    current = make_privacy("a node", 30)
    for earlier in (PrivacyInfo(), PrivacyInfo("metric", "one conversation", eta=5.0)):
        composed = compose_guarantees(make_model_info(earlier), current)
        assert composed.epsilon is None
        assert composed.statement.startswith("No guarantee for the model as a whole")
        assert compose_guarantees(make_model_info(composed), current).epsilon is None


def test_composition_with_warmup_start_keeps_epsilon():
    current = make_privacy("a node", 30)
    assert compose_guarantees(make_model_info(PrivacyInfo(), "warmup"), current).epsilon == 1


def test_warm_start_from_incompatible_model_is_rejected(train, start_model, train_data, tmp_path):
    groomwatch.train(train_data[0], authors=train_data[1], lexicon="none").save(tmp_path / "svm")
    (tmp_path / "old").mkdir()
    replace(start_model[0], pair_bucket_count=0).save(
        tmp_path / "old"
    )  # as the migration of format 1 leaves it
    for options, message in [
        ({"start": tmp_path / "old"}, "an earlier Groomwatch"),
        ({"start": tmp_path / "svm"}, "is of the pan12 family"),
        ({"start": tmp_path}, "is not a model"),
        ({"start": start_model[1], "preset": "paper"}, "only to --preset tuned"),
        ({"start": start_model[1], "mode": "warmup"}, "--mode warmup"),
    ]:
        with pytest.raises(InputError, match=message):
            train(**options)


def test_warm_start_from_demo_model_on_other_data_is_rejected(start_model):
    with pytest.raises(InputError, match="is a demo model"):
        WarmStart.from_config(FewShotConfig(start=start_model[1]), "")
