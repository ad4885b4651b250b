import json
import shutil
import tarfile
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

from chatcore.encoders import Encoder, files
from chatcore.errors import InputError
from federated.config import DEFAULT_ENCODERS, FederatedConfig
from federated.detector import load_federated_detector
from federated.training import train

pytestmark = pytest.mark.slow

COMMIT, NEWER_COMMIT = "a" * 40, "b" * 40
REQUIRED_FILES = ["config.json", "model.safetensors", "tokenizer.json"]


@pytest.fixture
def hub_snapshot(tiny_encoder, tmp_path, monkeypatch):
    """The snapshot directory of the tiny encoder in an offline Hub cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    root = tmp_path / "models--our--tiny"
    for commit in (COMMIT, NEWER_COMMIT):
        shutil.copytree(tiny_encoder, root / "snapshots" / commit)
        (root / ".no_exist" / commit).mkdir(parents=True)
        (root / ".no_exist" / commit / "modules.json").touch()
    (root / "refs").mkdir()
    (root / "refs/main").write_text(NEWER_COMMIT)
    return root / "snapshots" / COMMIT


def test_encoder_name_with_revision_selects_commit(hub_snapshot):
    assert Encoder("our/tiny", "mean").reference == f"our/tiny@{NEWER_COMMIT}"
    assert Encoder(f"our/tiny@{COMMIT}", "mean").id.revision == COMMIT


def test_default_encoders_are_pinned():
    assert set(DEFAULT_ENCODERS.values()) == set(files.PINNED_REVISIONS)


def test_pinned_encoder_uses_pinned_commit_unless_overridden(hub_snapshot, monkeypatch):
    monkeypatch.setitem(files.PINNED_REVISIONS, "our/tiny", COMMIT)
    assert Encoder("our/tiny", "mean").id.revision == COMMIT
    assert Encoder("our/tiny@main", "mean").id.revision == NEWER_COMMIT


def test_missing_tokenizer_is_downloaded_without_telemetry(hub_snapshot, tiny_encoder, monkeypatch):
    def download(name, revision, allow_patterns):
        assert constants.HF_HUB_DISABLE_TELEMETRY
        assert revision == COMMIT
        return shutil.copytree(tiny_encoder, hub_snapshot, dirs_exist_ok=True)

    (hub_snapshot / "tokenizer.json").unlink()
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with pytest.raises(InputError, match=r"no tokenizer|could not be downloaded"):
        Encoder(f"our/tiny@{COMMIT}", "mean")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    vectors = Encoder(f"our/tiny@{COMMIT}", "mean").embed(["work"])
    np.testing.assert_array_equal(vectors, Encoder(tiny_encoder, "mean").embed(["work"]))
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_download_with_huge_timeout_caps_it(hub_snapshot, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", str(10**10))
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *_, **__: str(constants.HF_HUB_ETAG_TIMEOUT)
    )
    assert files.hub._download("our/tiny", None, []).name == "86400"


def test_encoder_with_unknown_pooling_is_rejected(hub_snapshot):
    shutil.rmtree(hub_snapshot.parents[1] / ".no_exist")
    with pytest.raises(InputError, match=r"modules\.json"):
        Encoder("our/tiny", "mean")


def test_encoder_with_recorded_revision_needs_no_pooling_files(hub_snapshot):
    shutil.rmtree(hub_snapshot.parents[1] / ".no_exist")
    assert Encoder("our/tiny", "mean", revision=COMMIT).id.revision == COMMIT


@pytest.mark.parametrize("name", REQUIRED_FILES)
def test_encoder_with_truncated_file_is_rejected(tiny_encoder, tmp_path, name):
    shutil.copytree(tiny_encoder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(InputError, match=r"damaged|cannot be read"):
        Encoder(str(tmp_path), "mean").embed(["work"])


@pytest.mark.parametrize("name", REQUIRED_FILES)
def test_encoder_with_missing_file_is_rejected(tiny_encoder, tmp_path, name):
    shutil.copytree(tiny_encoder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match="not an encoder"):
        Encoder(str(tmp_path), "mean")


@pytest.fixture(scope="module")
def trained_detector(tiny_encoder, train_data, tmp_path_factory):
    directory = shutil.copytree(tiny_encoder, tmp_path_factory.mktemp("encoders") / "secret/tiny")
    return train(*train_data, FederatedConfig(mode="central", encoder=str(directory)))


@pytest.fixture
def model_directory(trained_detector, tmp_path, monkeypatch):
    """A saved model, as a process that has not opened its encoder finds it."""
    monkeypatch.setattr(files, "_opened_directories", {})
    (directory := tmp_path / "model").mkdir()
    trained_detector.save(directory)
    return directory


def test_save_stores_no_encoder_path(model_directory):
    assert not any(b"secret" in path.read_bytes() for path in model_directory.iterdir())


def test_load_finds_encoder_opened_by_this_process(trained_detector, model_directory):
    Encoder(trained_detector.encoder.reference, "mean")
    assert (
        load_federated_detector(model_directory).encoder.id.revision == trained_detector.info.encoder.revision
    )


def test_load_without_local_encoder_asks_for_option(model_directory):
    with pytest.raises(InputError, match=r"named tiny.*--encoder"):
        load_federated_detector(model_directory)


def test_load_with_hub_name_for_local_encoder_is_rejected(model_directory):
    with pytest.raises(InputError, match="not a directory"):
        load_federated_detector(model_directory, encoder="our/tiny")


def test_load_with_moved_encoder_gives_same_digest(trained_detector, model_directory, tiny_encoder, tmp_path):
    moved = shutil.copytree(tiny_encoder, tmp_path / "moved")
    assert load_federated_detector(model_directory, encoder=moved).digest_messages(
        ["work"]
    ) == trained_detector.digest_messages(["work"])


def test_load_finds_encoder_next_to_model(model_directory, tiny_encoder, tmp_path):
    sibling = shutil.copytree(tiny_encoder, tmp_path / "tiny")
    assert Path(load_federated_detector(model_directory).encoder.reference) == sibling


def test_load_with_modified_encoder_is_rejected(model_directory, tiny_encoder, tmp_path):
    config_file = shutil.copytree(tiny_encoder, tmp_path / "tiny") / "config.json"
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | {"layer_norm_eps": 1}))
    with pytest.raises(InputError, match="has changed"):
        load_federated_detector(model_directory, encoder=config_file.parent)


def test_load_released_model_accepts_override_or_stored_path(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[2] / "released/1e57372.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model, encoder = tmp_path / "models/federated-folder-encoder", tmp_path / "tiny-encoder"
    monkeypatch.setattr(files, "_opened_directories", {})
    with pytest.raises(InputError, match=r"named tiny\. .*--encoder"):
        load_federated_detector(model)
    with_override = load_federated_detector(model, encoder=encoder)
    monkeypatch.setattr(files, "_opened_directories", {})
    info = json.loads((model / "model.json").read_text())
    info["encoder"]["name"] = str(encoder)
    (model / "model.json").write_text(json.dumps(info))
    assert load_federated_detector(model).digest_messages(["hello"]) == with_override.digest_messages(
        ["hello"]
    )
