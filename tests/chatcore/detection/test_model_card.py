from importlib.metadata import version

import pytest

import groomwatch

pytestmark = pytest.mark.slow


@pytest.fixture
def train_and_save(tmp_path, train_data):
    def train(**options):
        groomwatch.train(train_data[0], authors=train_data[1], **options).save(tmp_path / "model")
        return {name: (tmp_path / "model" / name).read_text() for name in ("README.md", "model.json")}

    return train


def test_model_card_without_privacy_names_corpus_options_and_version(train_and_save, train_data):
    card = train_and_save(lexicon="none", seed=3)["README.md"]
    assert f"- Groomwatch version: {version('groomwatch')}\n" in card
    assert "- Options: `--preset paper --lexicon none --solver builtin --seed 3`\n" in card
    assert f"- Corpus fingerprint: `{train_data[0].fingerprint}`\n" in card


@pytest.mark.parametrize("options", [{"dp": "dpfedavg", "rounds": 2}, {"mode": "warmup"}])
def test_model_files_of_private_corpus_omit_its_fingerprint(
    train_and_save, train_data, tiny_encoder, options
):
    files = train_and_save(family="federated", encoder=tiny_encoder, public_share=0.5, **options)
    assert "Corpus fingerprint: not recorded" in files["README.md"]
    assert train_data[0].fingerprint[:12] not in "".join(files.values())


def test_model_files_omit_noise_seed_and_local_paths(train_and_save, tiny_encoder, tmp_path_factory):
    files = train_and_save(
        family="federated", encoder=tiny_encoder, public_share=0.5, rounds=2, noise_seed=7654321
    )
    assert "7654321" not in "".join(files.values())
    assert str(tmp_path_factory.getbasetemp()) not in "".join(files.values())


def test_train_central_mode_declares_nothing_public(train_and_save, tiny_encoder, caplog):
    with caplog.at_level("INFO", "chatcore"):
        train_and_save(family="federated", encoder=tiny_encoder, mode="central")
    assert "Used for warm-up and validation" in caplog.text
    assert "Declared public" not in caplog.text
