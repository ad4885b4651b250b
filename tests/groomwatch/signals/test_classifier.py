"""The built-in classifier and its parts, against torch and scikit-learn."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from chatcore.encoders import Encoder
from groomwatch.signals import BUILTIN_WEIGHTS, DEFAULT_ENCODER
from groomwatch.signals.classifier import find_builtin_classifier, read_metadata
from groomwatch.signals.compiling import solve_squared_hinge
from groomwatch.signals.definitions import hash_written_examples, load_definitions
from groomwatch.signals.finder import SIGNAL_THRESHOLD, SignalFinder
from groomwatch.signals.token_sequences import MAX_TOKENS, TokenSequences

pytestmark = pytest.mark.slow

SENTENCES = [
    "how old are you?",
    "hi",
    "we've had snow, hail and drizzle",
    "déjà vu",
    "send a selfie",
    "so " * 90 + "a",
]


@pytest.fixture(scope="module")
def encoder():
    return Encoder(DEFAULT_ENCODER, "mean")


@pytest.fixture(scope="module")
def tokens(encoder):
    return TokenSequences.from_sentences(SENTENCES, encoder.tokenizer)


@pytest.fixture(scope="module")
def tensors():
    torch = pytest.importorskip("torch")
    arrays = load_file(BUILTIN_WEIGHTS / "english.safetensors")
    return {name: torch.tensor(array).float() for name, array in arrays.items()}


@pytest.mark.parametrize(("name", "multilingual"), [("english", False), ("multilingual", True)])
def test_builtin_weights_match_builtin_examples(name, multilingual):
    metadata = read_metadata(BUILTIN_WEIGHTS / f"{name}.safetensors")
    assert metadata.examples_hash == hash_written_examples(multilingual)
    assert list(metadata.benign_rates) == list(load_definitions())


def test_token_sequences_equal_tokenizer_output(encoder, tokens):
    assert tokens.to_lists() == [ids[:MAX_TOKENS] for ids in encoder.tokenizer.encode_content(SENTENCES)]


def test_classifier_logits_match_transformers(encoder, tokens, tensors):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(encoder.source.directory).requires_grad_(False)
    for name, weight in model.named_parameters():
        if f"{(layer := 'lora.' + name.removesuffix('.weight'))}.up" in tensors:
            weight += tensors[f"{layer}.up"] @ tensors[f"{layer}.down"]
    states = [
        model(torch.tensor([[101, *ids, 102]])).last_hidden_state[0].mean(0) for ids in tokens.to_lists()
    ]
    expected = (
        torch.nn.functional.normalize(torch.stack(states)) @ tensors["output.weight"].T
        + tensors["output.bias"]
    )
    np.testing.assert_allclose(find_builtin_classifier(encoder).compute_logits(tokens), expected, atol=0.6)


def test_prefilter_margins_match_torch_convolutions(encoder, tokens, tensors):
    from torch.nn.functional import conv1d, linear

    def get_layer(name):
        return tensors[f"prefilter.{name}.weight"], tensors[f"prefilter.{name}.bias"]

    expected = []
    for ids in tokens.to_lists():
        embeddings = tensors["prefilter.embedding.weight"][ids].T
        states = conv1d(embeddings, *get_layer("convolutions.0"), padding=1).relu()
        states = states + conv1d(states, *get_layer("convolutions.1"), padding=2, dilation=2).relu()
        logits = linear(linear(states.amax(1), *get_layer("hidden")).relu(), *get_layer("output"))
        expected.append(logits.numpy() - np.log(len(ids) + 2))
    margins = find_builtin_classifier(encoder).prefilter.compute_margins(tokens)
    np.testing.assert_allclose(margins, expected, atol=1e-3)


def test_solve_squared_hinge_matches_linear_svc():
    from sklearn.svm import LinearSVC

    generator = np.random.default_rng(0)
    features = generator.normal(size=(80, 5))
    signs = np.sign(features[:, 0] + generator.normal(size=80))
    expected = LinearSVC(fit_intercept=False, tol=1e-10).fit(features, signs).coef_[0]
    duals = solve_squared_hinge(features @ features.T, signs, signs, np.full(80, 0.5))
    np.testing.assert_allclose(features.T @ duals, expected, atol=1e-4)


def test_find_builtin_classifier_other_encoder_returns_none(tiny_encoder):
    assert find_builtin_classifier(Encoder(tiny_encoder, "mean")) is None


def test_finder_flood_of_sentences_keeps_signal():
    flood = " ".join(f"how old is bridge number {index}?" for index in range(300))
    finder = SignalFinder()
    (scores,) = finder.score_texts([f"{flood} where do you live? {flood}"])
    assert [
        signal.name for signal, score in zip(finder.signals, scores, strict=True) if score >= SIGNAL_THRESHOLD
    ] == ["asks_location"]


@pytest.mark.parametrize("texts", [[], [""], ["123", ":)"]])
def test_finder_texts_without_sentences_score_zero(texts):
    assert np.array_equal(SignalFinder().score_texts(texts), np.zeros((len(texts), 12)))
