import numpy as np
import pytest
from transformers import AutoTokenizer, MobileBertConfig, MobileBertModel

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.corpus.writers import write_jsonl
from chatcore.detection.detector import compute_window_scores
from chatcore.detection.model_files import ModelInfo, Thresholds
from chatcore.detection.truncation import count_truncated_windows
from chatcore.encoders import Encoder
from chatcore.execution.hardware import is_gpu_available
from federated.config import FederatedConfig
from federated.paper.clients import Segments, assign_segments, count_participations
from federated.paper.detector import WindowDetector
from federated.paper.local_training import RowPopulation
from federated.paper.protocol import build_mechanism, sample_hyperparameters, select_best_mechanism
from federated.paper.variants import Hyperparameters
from federated.privacy.mechanisms import DpFedAvg, DpSgd, LocalTraining
from groomwatch.model_loading import load_detector

pytestmark = pytest.mark.slow


def test_segments_with_oversampling_include_prefixes_of_positives():
    corpus = Corpus.from_columns("p" * 10 + "n" * 6 + "s" * 5, "a" * 10 + "b" * 11, "0123456789uvwxyzshort")
    segments = Segments.from_corpus(corpus, Labels(frozenset("a")), oversample=True)
    assert segments.texts == ["0 1 2 3 4 5 6 7 8 9", "u v w x y z", "0", "0 1", "0 1 2", "0 1 2 3"]
    assert segments.positive.tolist() == [True, False, True, True, True, True]


def test_segment_assignment_matches_table_1_of_paper():
    conversation = np.concatenate([np.arange(40), np.repeat([40, 41, 42], 8)])
    positive, warmup = conversation >= 40, np.arange(60) < 15
    segment_indices, offsets = assign_segments(conversation, positive, warmup, 200, seed=0)
    clients, labels = np.split(segment_indices, offsets[1:-1]), np.concatenate([positive, warmup])
    assert {(np.sum(~labels[rows]), np.sum(labels[rows])) for rows in clients} == {(21, 10), (10, 18)}
    assert all(len(set(rows)) == len(rows) for rows in clients)


def test_record_releases_with_overlapping_clients_count_every_copy():
    # Row 0 is in all three clients, and row 2, which is public, does not count.
    make_population = RowPopulation(None, np.array([0, 2, 0, 1, 2, 0, 2, 2]), np.array([0, 2, 5, 8]))
    history = [np.array([0, 1, 2]), np.array([1]), np.array([], int)]
    copies = count_participations(make_population, history, 2)
    common = {"clients": 3, "rounds": 3, "client_rate": 1, "update_bound": 1, "noise_multiplier": 4}
    sgd = DpSgd(**common, local=LocalTraining(steps=5), clip=1, max_participation=3)
    assert sgd.get_record_releases(copies) == (4, 1, 5 * (3 + 1))
    assert DpFedAvg(**common, local=LocalTraining()).get_record_releases(copies) == (2, 1, 9 + 1)


def test_mechanisms_by_default_have_published_settings(make_population):
    sgd, fedavg = (
        build_mechanism(config, sample_hyperparameters(config)[0], make_population().rows)
        for config in (FederatedConfig(preset="paper", dp="dpsgd"), FederatedConfig(preset="paper"))
    )
    assert (sgd.clients, sgd.client_rate, sgd.rounds, sgd.clip) == (10_000, 0.1, 100, 5)
    assert (sgd.local.learning_rate, sgd.local.steps, sgd.local.batch_rate) == (0.05, 10, 1)
    assert (fedavg.clients * fedavg.client_rate, fedavg.update_bound, fedavg.noise_multiplier) == (
        100,
        0.1,
        1.4,
    )


def test_search_candidates_keep_user_options():
    config = FederatedConfig(preset="paper", dp="none", clients=40, rounds=5, search=6)
    sampled = sample_hyperparameters(config)
    assert len(set(sampled)) > 4
    assert {choices.rounds for choices in sampled} == {5}


def test_search_selects_mechanism_with_lowest_loss(make_population):
    config = FederatedConfig(preset="paper", dp="none", clients=40, rounds=5, search=6)
    warmup, validation = make_population(clients=40).rows, make_population(clients=40, seed=1).rows
    mechanisms = [
        build_mechanism(config, Hyperparameters(rate, rounds=5), warmup) for rate in (1e-6, 0.05, 1e-5)
    ]
    assert select_best_mechanism(mechanisms, warmup, validation, 0) is mechanisms[1]


@pytest.fixture(scope="module")
def labelled_file(train_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "chats.jsonl"
    write_jsonl(path, train_data[0].select(np.arange(400) < 250), train_data[1])
    return path


@pytest.mark.parametrize(
    "mode",
    [
        ("--mode", "central", "--epochs", 8),
        ("--rounds", 8, "--clients", 3, "--client-rate", 1, "--epochs", 2),
    ],
)
def test_finetuned_model_after_calibration_separates_classes(
    cli, labelled_file, tiny_encoder, test_data, mode, tmp_path
):
    cli(
        "fl",
        "finetune",
        labelled_file,
        "--encoder",
        tiny_encoder,
        "--learning-rate",
        0.0005,
        *mode,
        "-o",
        tmp_path / "m",
    )
    write_jsonl(tmp_path / "unseen.jsonl", *test_data)
    cli("calibrate", tmp_path / "m", tmp_path / "unseen.jsonl", "--max-fpr", 0.05, "-o", tmp_path / "c")
    corpus, labels = test_data
    final_scores = compute_window_scores(load_detector(tmp_path / "c"), corpus)[corpus.offsets[1:] - 1]
    positive = labels.mark_positive_conversations(corpus)
    assert np.median(final_scores[positive]) > np.quantile(final_scores[~positive], 0.9)


def test_finetune_with_mobilebert_gives_finite_scores(cli, labelled_file, tiny_encoder, test_data, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_encoder)
    tokenizer.save_pretrained(tmp_path / "mobile")
    sizes = dict.fromkeys(["hidden_size", "intermediate_size", "intra_bottleneck_size", "embedding_size"], 16)
    config = MobileBertConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, max_position_embeddings=64, **sizes
    )
    MobileBertModel(config).save_pretrained(tmp_path / "mobile")
    cli(
        "fl",
        "finetune",
        labelled_file,
        "--encoder",
        tmp_path / "mobile",
        "--rounds",
        1,
        "--public-share",
        0.4,
        "-o",
        tmp_path / "m",
    )
    assert np.isfinite(load_detector(tmp_path / "m").score_authors(test_data[0]).scores).all()


@pytest.mark.skipif(is_gpu_available(), reason="a GPU runs in 32 bits")
def test_window_scores_with_int8_encoder_give_same_decisions(tiny_encoder, test_data):
    corpus = test_data[0].select(np.arange(150) < 30)
    info, weights = (
        ModelInfo(family="federated", preset="paper"),
        np.random.default_rng(0).normal(size=(1, 65)) / 4,
    )
    exact = compute_window_scores(
        WindowDetector(info, Encoder(tiny_encoder, "cls", exact=True), weights), corpus
    )
    threshold = float(np.median(exact))
    info = ModelInfo(family="federated", preset="paper", thresholds=Thresholds(window=threshold))
    quantized = compute_window_scores(WindowDetector(info, Encoder(tiny_encoder, "cls"), weights), corpus)
    assert ((quantized >= threshold) == (exact >= threshold)).all()
    assert (quantized != exact).any()


def test_truncated_window_count_matches_token_limit(tiny_encoder):
    """The tiny encoder has 128 positions, of which [CLS] and [SEP] take two."""
    detector = WindowDetector(
        ModelInfo(family="federated", preset="paper"), Encoder(tiny_encoder, "cls"), None
    )
    digests = detector.digest_messages(["work " * 124, "today", "week", "long", "work " * 5000])
    starts, ends = np.array([0, 0, 0, 0, 1, 4]), np.array([1, 2, 3, 4, 4, 5])
    assert count_truncated_windows(detector, digests, starts, ends) == 2
