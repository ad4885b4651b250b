import json

import numpy as np
import pytest

from chatcore.detection.model_files import ModelInfo, read_model_info, read_weights, write_model
from chatcore.errors import InputError

INFO = ModelInfo(family="pan12", preset="tuned")


def write_test_model(directory, value=1.0):
    (directory / "encoder").mkdir(parents=True)
    (directory / "encoder/config.json").write_text(str(value))
    write_model(directory, INFO, {"weights": np.full(3, value)}, "A method.")
    return directory


def edit_model_json(directory, **changes):
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["weights.safetensors", "encoder/config.json"])
def test_read_weights_file_from_other_model_raises(tmp_path, name):
    model, other_model = write_test_model(tmp_path / "ours"), write_test_model(tmp_path / "other", 2.0)
    (model / name).write_bytes((other_model / name).read_bytes())
    with pytest.raises(InputError, match=f"{name} is damaged: its checksum"):
        read_weights(model)


def test_write_model_round_trips(tmp_path):
    write_test_model(tmp_path)
    assert (read_model_info(tmp_path), read_weights(tmp_path)["weights"].tolist()) == (INFO, [1, 1, 1])


def test_read_weights_nan_raises(tmp_path):
    with pytest.raises(InputError, match="not a number"):
        read_weights(write_test_model(tmp_path, np.nan))


@pytest.mark.parametrize(
    "thresholds", [{"window": 40}, {"author": -0.1}, {"skepticism": 0}, {"skepticism": 11}]
)
def test_read_info_threshold_out_of_range_raises(tmp_path, thresholds):
    edit_model_json(write_test_model(tmp_path), thresholds=thresholds)
    with pytest.raises(InputError, match=f"damaged.*{next(iter(thresholds))}"):
        read_model_info(tmp_path)


def test_read_model_edited_card_and_threshold_loads(tmp_path):
    edit_model_json(write_test_model(tmp_path), thresholds={"window": 0.9})
    (tmp_path / "README.md").write_text("Our notes.")
    assert (read_model_info(tmp_path).thresholds.window, len(read_weights(tmp_path))) == (0.9, 1)
