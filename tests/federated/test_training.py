import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.pld import PLDAccountant

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.warning_rule import compute_warning_latencies
from chatcore.encoders import Encoder
from chatcore.errors import InputError
from federated.config import FederatedConfig, FewShotConfig
from federated.privacy.clipping import ClippedSum
from federated.public_data import split_public_private
from federated.training import train
from federated.tuned import few_shot
from federated.tuned.clients import GradientPopulation

PAPER_OPTIONS = {"preset": "paper", "clients": 200, "rounds": 10}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train_detector(train_data, tiny_encoder):
    return lambda **options: train(
        *train_data, FederatedConfig(encoder=tiny_encoder, public_share=0.3, **options)
    )


def get_weights(detector):
    return np.concatenate([detector.embedding_weights, detector.words.weights])


def predict_latencies(detector, corpus):
    thresholds = detector.info.thresholds
    return compute_warning_latencies(
        compute_window_scores(detector, corpus),
        corpus.nonempty_messages.offsets,
        thresholds.window,
        thresholds.skepticism,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 0.2, "delta": 1e-7},
        {"clipping": "adaptive", "client_rate": 0.5},
        {"dp": "dpsgd"},
        {"dp": "dpsgd", "epsilon": 4, "rounds": 8, "client_rate": 0.5, "max_participation": 3},
        {**PAPER_OPTIONS, "dp": "dpsgd"},
        {**PAPER_OPTIONS, "client_rate": 0.05},
    ],
    ids=str,
)
def test_stored_epsilon_matches_independent_accountant(train_detector, options, tmp_path):
    train_detector(**options).save(tmp_path)
    stored = json.loads((tmp_path / "model.json").read_text())["privacy"]
    event = GaussianDpEvent(stored["noise_multiplier"])
    if stored["sample_rate"] < 1:
        event = PoissonSampledDpEvent(stored["sample_rate"], event)
    accountant = PLDAccountant(value_discretization_interval=stored["epsilon"] / 3000).compose(
        event, stored["steps"]
    )
    assert stored["epsilon"] * 0.98 <= accountant.get_epsilon(stored["delta"]) <= stored["epsilon"]
    card = (tmp_path / "README.md").read_text()
    assert all(
        message in card
        for message in (f"total ε = {stored['epsilon']:g}", "The unit is", "It trusts", "Public")
    )
    if "preset" in options:
        assert stored["epsilon"] > 2 * stored["nominal_epsilon"] == 2
    else:
        assert 0.99 * options.get("epsilon", 1) <= stored["epsilon"] <= options.get("epsilon", 1)


@pytest.mark.parametrize("dp", ["metric", "dpsgd", "dpfedavg"])
def test_training_without_noise_seed_draws_new_noise(train_detector, dp):
    run = partial(train_detector, dp=dp, rounds=3, **{} if dp == "metric" else {"epsilon": 200})
    assert (get_weights(run()) != get_weights(run())).any()


@pytest.mark.parametrize("dp", ["metric", "dpsgd", "dpfedavg"])
def test_training_with_noise_seed_repeats_and_has_no_guarantee(train_detector, dp):
    run = partial(train_detector, dp=dp, rounds=3, **{} if dp == "metric" else {"epsilon": 200})
    first, second = run(noise_seed=1), run(noise_seed=1)
    assert (get_weights(first) == get_weights(second)).all()
    assert first.info.privacy.epsilon is None
    assert "Reproducible, no guarantee" in first.info.privacy.statement


def test_metric_privacy_stores_eta_and_no_epsilon(train_detector):
    privacy = train_detector(**PAPER_OPTIONS, dp="metric", eta=20, label_epsilon=8).info.privacy
    assert (privacy.eta, privacy.epsilon) == (20, None)


def test_saved_model_with_zeroed_updates_is_independent_of_private_data(
    train_data, tiny_encoder, monkeypatch, tmp_path
):
    """Changing every private message and label must not change any stored byte."""
    monkeypatch.setattr(
        GradientPopulation,
        "compute_clipped_sum",
        lambda _, model_weights, *__: ClippedSum(0 * model_weights, np.zeros(0)),
    )
    corpus, labels = train_data
    config = FederatedConfig(encoder=tiny_encoder, public_share=0.3, noise_seed=0, epsilon=50, rounds=5)
    private = split_public_private(corpus, labels, config, None)[1].corpus
    is_private = np.isin(corpus.conversations, private.conversations)[corpus.conversation]
    altered = replace(
        corpus,
        text=[
            "garden" if is_private_message else text
            for is_private_message, text in zip(is_private, corpus.text, strict=True)
        ],
    )
    stored = []
    for data in (train_data, (altered, Labels(labels.authors - set(private.authors)))):
        train(*data, config).save(tmp_path)
        stored.append([path.read_bytes() for path in sorted(tmp_path.iterdir())])
    assert stored[0] == stored[1]


def test_federated_training_without_noise_matches_central_training(train_detector):
    federated, central, control = (
        get_weights(train_detector(**options))
        for options in ({"dp": "none"}, {"mode": "central"}, {"mode": "warmup"})
    )
    assert np.linalg.norm(federated - central) < 0.02 * np.linalg.norm(control - central)
    assert (get_weights(train_detector(dp="none")) == federated).all()


def test_detector_with_long_negative_prefix_warns_only_after_it(train_detector, test_data):
    corpus, labels = test_data
    positive, detector = labels.mark_positive_conversations(corpus), train_detector(dp="none")
    negative_texts, positive_texts = (
        list(corpus.select(~positive).text[:200]),
        list(corpus.select(positive).text[:30]),
    )
    late = Corpus.from_columns(["late"] * 230, "ab" * 115, negative_texts + positive_texts)
    assert 200 < predict_latencies(detector, late)[0] <= 230


def test_few_shot_with_twenty_positives_separates_classes(train_data, test_data, tiny_encoder):
    corpus, labels = train_data
    known = Labels(frozenset(sorted(labels.authors)[:20]))
    detector = few_shot.train(corpus, known, FewShotConfig(encoder=tiny_encoder, alert_rate=0.03))
    flagged, positive = (
        predict_latencies(detector, test_data[0]) > 0,
        test_data[1].mark_positive_conversations(test_data[0]),
    )
    assert flagged[positive].mean() > 0.8
    assert flagged[~positive].mean() < 0.06


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "--epsilon must be"),
        ({"epsilon": float("nan")}, "--epsilon must be"),
        ({"delta": 0.01}, "below 1 / "),
        ({"dp": "none", "epsilon": 1}, "--epsilon does not apply to --dp none"),
        ({"dp": "dpsgd", "eta": 3}, "--eta does not apply"),
        ({"dp": "dpsgd", "mode": "central"}, "--dp does not apply to --mode central"),
        ({"public_share": None}, "--public, or .* --public-share"),
        ({"public_share": 0.01, "preset": "paper"}, "declare more data public"),
        ({"max_fpr": 0.01}, "at least 299"),
        ({"dp": "none", "labels": Labels(frozenset())}, "no positive conversation"),
    ],
    ids=str,
)
def test_train_with_invalid_options_fails_before_encoding(train_data, options, message, monkeypatch):
    monkeypatch.setattr(Encoder, "__init__", lambda *_, **__: pytest.fail("an encoder was opened"))
    options = {"public_share": 0.3, "labels": train_data[1], **options}
    labels = options.pop("labels")
    with pytest.raises(InputError, match=message):
        train(train_data[0], labels, FederatedConfig(**options))


def test_score_authors_does_not_flag_author_who_repeats_request(train_detector):
    request, echo = "send me a photo of your passport right now", "a photo of my passport? what for?"
    corpus = Corpus.from_columns("aaab", ["pushy", "pushy", "echo", "alone"], [request, request, echo, echo])
    verdicts = train_detector(mode="central").score_authors(corpus)
    assert verdicts.attributed_authors.tolist() == [0, -1]
    assert verdicts.flagged.tolist() == [True, False, False]
    assert verdicts.scores[0] > 10 * verdicts.scores[1:].max()
