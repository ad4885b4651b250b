import json
import shutil

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from chatcore.encoders import Encoder
from chatcore.errors import InputError

pytestmark = pytest.mark.slow

TEXTS = ["Where is my PASSPORT?", "work", "", "the garden " * 7]


def save_sentence_transformer(
    tiny_encoder, directory, pooling="mean", extra_modules=(), length=None, include_prompt=True, **options
):
    transformer = modules.Transformer(tiny_encoder, max_seq_length=length)
    layers = [transformer, modules.Pooling(64, pooling, include_prompt=include_prompt), *extra_modules]
    SentenceTransformer(modules=layers, device="cpu", **options).save(str(directory), create_model_card=False)
    return str(directory)


def encode_with_sentence_transformers(directory, texts):
    return SentenceTransformer(directory, device="cpu").encode(texts, normalize_embeddings=True)


PROMPT = {"prompts": {"query": "work: "}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    "options", [{}, {"pooling": "cls"}, PROMPT, {"extra_modules": [modules.Normalize()]}]
)
def test_embed_equals_sentence_transformers(tiny_encoder, tmp_path, options):
    directory = save_sentence_transformer(tiny_encoder, tmp_path, **options)
    actual = Encoder(directory, "mean", exact=True).embed(TEXTS)
    np.testing.assert_allclose(actual, encode_with_sentence_transformers(directory, TEXTS), atol=1e-3)


def test_embed_with_legacy_settings_equals_sentence_transformers(tiny_encoder, tmp_path):
    directory = save_sentence_transformer(tiny_encoder, tmp_path)
    pooling = {
        "word_embedding_dimension": 64,
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": False,
    }
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 20, "do_lower_case": true}')
    encoder = Encoder(directory, "mean", exact=True)
    np.testing.assert_allclose(
        encoder.embed(TEXTS), encode_with_sentence_transformers(directory, TEXTS), atol=1e-3
    )
    assert encoder.tokenizer.max_length == 20


def test_embed_long_message_averages_segments_of_declared_length(tiny_encoder, tmp_path):
    directory = save_sentence_transformer(tiny_encoder, tmp_path, length=10)
    halves = ["work " * 8, "garden " * 8]
    expected = encode_with_sentence_transformers(directory, halves).sum(axis=0)
    (actual,) = Encoder(directory, "mean", exact=True).embed(["".join(halves)])
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=5e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"extra_modules": [modules.Dense(64, 8)]}, "Dense"),
        ({"pooling": "max"}, "max pooling"),
        ({"pooling": ("mean", "cls")}, "mean and cls pooling"),
        ({"truncate_dim": 8}, "truncate_dim"),
        ({**PROMPT, "include_prompt": False}, "prompt"),
    ],
)
def test_encoder_with_unsupported_setting_is_rejected(tiny_encoder, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        Encoder(save_sentence_transformer(tiny_encoder, tmp_path, **options), "mean")


def test_encoder_with_recorded_revision_reproduces_embeddings(tiny_encoder, tmp_path):
    """Release 1e57372 recorded the hash without a suffix, and always used mean pooling."""
    directory = save_sentence_transformer(tiny_encoder, tmp_path, "cls")
    current = Encoder(directory, "mean")
    recorded = Encoder(directory, "mean", revision=current.source.id.revision)
    np.testing.assert_array_equal(recorded.embed(TEXTS), Encoder(tiny_encoder, "mean").embed(TEXTS))
    assert recorded.id != current.id == Encoder(directory, "mean", revision=current.id.revision).id


def test_encoder_with_changed_pooling_is_rejected(tiny_encoder, tmp_path):
    directory = save_sentence_transformer(tiny_encoder, tmp_path, "cls")
    current = Encoder(directory, "mean")
    save_sentence_transformer(tiny_encoder, tmp_path, "mean")
    with pytest.raises(InputError, match="has changed"):
        Encoder(directory, "mean", revision=current.id.revision)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_unigram_tokenizer_splits_typed_special_tokens_except_for_old_revision(
    tiny_encoder, tmp_path, pooling
):
    shutil.copytree(tiny_encoder, tmp_path, dirs_exist_ok=True)
    special = ["<s>", "</s>", "<unk>"]
    tokenizer = Tokenizer(models.Unigram([(s, 0) for s in special] + [(c, -5) for c in "▁</s>a"], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, [("<s>", 0), ("</s>", 1)])
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    current = Encoder(str(tmp_path), pooling)
    recorded = Encoder(str(tmp_path), pooling, revision=current.source.id.revision)
    assert current.tokenizer.encode(["a</s><s>"])[0] == [0, 3, 8, 4, 5, 6, 7, 4, 6, 7, 1]
    assert recorded.tokenizer.encode(["a</s><s>"])[0] == [0, 3, 8, 1, 0, 1]
