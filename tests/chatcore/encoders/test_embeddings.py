import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, DistilBertConfig, DistilBertModel

from chatcore.encoders import Encoder, text_encoding
from chatcore.encoders.torch_network import load_model

pytestmark = pytest.mark.slow


def encode_with_transformers(directory, texts, pooling):
    """Return the reference embeddings, computed one text at a time."""
    tokenizer, model = (
        AutoTokenizer.from_pretrained(directory),
        AutoModel.from_pretrained(directory, use_kernels=False).eval(),
    )
    with torch.no_grad():
        states = [
            model(tokenizer(text, return_tensors="pt").input_ids).last_hidden_state[0] for text in texts
        ]
    return np.array([s[0] if pooling == "cls" else s.mean(0) / s.mean(0).norm() for s in states])


@pytest.fixture(scope="module")
def texts(test_data):
    return list(test_data[0].text[:40])


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embed_with_bert_graph_equals_transformers(tiny_encoder, texts, pooling):
    expected = encode_with_transformers(tiny_encoder, texts, pooling)
    np.testing.assert_allclose(Encoder(tiny_encoder, pooling, exact=True).embed(texts), expected, atol=3e-3)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embed_with_int8_approximates_transformers(tiny_encoder, texts, pooling):
    expected = encode_with_transformers(tiny_encoder, texts, pooling)
    error = Encoder(tiny_encoder, pooling).embed(texts) - expected
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected - expected.mean(axis=0))


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embed_with_other_architecture_uses_torch_backend(tiny_encoder, texts, pooling, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_encoder)
    tokenizer.save_pretrained(tmp_path)
    DistilBertModel(
        DistilBertConfig(vocab_size=len(tokenizer), dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    ).save_pretrained(tmp_path)
    encoder = Encoder(str(tmp_path), pooling, exact=True)
    assert encoder.backend == "torch"
    np.testing.assert_allclose(
        encoder.embed(texts), encode_with_transformers(tmp_path, texts, pooling), atol=3e-3
    )


def test_load_model_ignores_kernel_named_in_config(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = shutil.copytree(tiny_encoder, tmp_path, dirs_exist_ok=True) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "our/kernel"}))
    model = load_model(Encoder(str(tmp_path), "cls").source).train()
    assert model.config._attn_implementation == "sdpa"
    assert not model.use_kernels


def test_backend_with_gpu_is_torch_only_for_windows(tiny_encoder, monkeypatch):
    monkeypatch.setattr("chatcore.encoders.is_gpu_available", lambda: True)
    assert [Encoder(tiny_encoder, pooling).backend for pooling in ("mean", "cls")] == ["int8", "torch"]


def test_embed_is_independent_of_batch(tiny_encoder, texts):
    batched, unbatched = Encoder(tiny_encoder, "mean"), Encoder(tiny_encoder, "mean")
    np.testing.assert_allclose(
        batched.embed(texts), [unbatched.embed([text])[0] for text in texts], atol=1e-4
    )


@pytest.mark.parametrize(("pooling", "uses_end"), [("mean", True), ("cls-newest", True), ("cls", False)])
def test_embed_long_text_ignores_end_only_with_cls_pooling(tiny_encoder, pooling, uses_end):
    first, second = Encoder(tiny_encoder, pooling).embed(
        ["work " * 600 + end for end in ("passport", "garden")]
    )
    assert (first != second).any() == uses_end


@pytest.mark.parametrize("pooling", ["cls", "cls-newest"])
def test_embed_with_character_limit_equals_full_tokenization(tiny_encoder, texts, pooling, monkeypatch):
    words = " ".join(texts * 10)
    long_texts = [words, "x" * 9000 + " " + words, words + " " + "x" * 9000, "!?" * 9000, "x" * 9000]
    shortened = Encoder(tiny_encoder, pooling).embed(long_texts)
    monkeypatch.setattr(text_encoding, "_MAX_CHARACTERS_PER_TOKEN", 10**6)
    np.testing.assert_array_equal(shortened, Encoder(tiny_encoder, pooling).embed(long_texts))


def test_embed_repeated_segment_is_encoded_once(tiny_encoder):
    encoder, received = Encoder(tiny_encoder, "mean"), []
    network = encoder._network
    encoder._network = lambda segments: received.extend(segments) or network(segments)
    repeated, segment = encoder.embed(["work " * 126 * 500, "work " * 126])
    assert len(received) == 1
    np.testing.assert_allclose(repeated, segment, atol=1e-3)


def test_embed_with_sampled_segments_approximates_full_mean(tiny_encoder, test_data, monkeypatch):
    encoder, received, long_text = Encoder(tiny_encoder, "mean"), [], " ".join(test_data[0].text)
    network = encoder._network
    encoder._network = lambda segments: received.append(len(segments)) or network(segments)
    sampled = encoder._encode([long_text])[0]
    monkeypatch.setattr(text_encoding, "_MAX_SEGMENTS", 10**6)
    full, prefix = encoder._encode([long_text, long_text[:500]])
    assert received[0] == 64
    assert received[1] > 200
    assert np.linalg.norm(sampled - full) < 0.2 * np.linalg.norm(prefix - full)


@pytest.mark.parametrize("uses_disk", [False, True])
def test_embed_texts_with_same_truncation_run_network_once(tiny_encoder, texts, tmp_path, uses_disk):
    long_text, encoder = " ".join(texts), Encoder(tiny_encoder, "cls", cache=uses_disk and str(tmp_path))
    later_texts = [texts[0], f"{long_text} {texts[1]}", f"{texts[1]} {long_text}"]
    expected = Encoder(tiny_encoder, "cls")._network(encoder.tokenizer.encode(later_texts))
    encoder.embed([long_text])
    network, batch_sizes = encoder._network, []
    encoder._network = lambda sequences: batch_sizes.append(len(sequences)) or network(sequences)
    np.testing.assert_array_equal(encoder.embed(later_texts), expected.astype(np.float16))
    assert batch_sizes == [2]
