"""Load a saved detector of the federated family."""

from pathlib import Path

from chatcore.detection.detector import Detector
from chatcore.detection.model_files import read_model_info, read_weights
from chatcore.encoders import Encoder
from chatcore.encoders.cache import CacheOption
from chatcore.encoders.files import locate_encoder
from chatcore.errors import InputError
from federated.paper.detector import ENCODER_DIRECTORY, WindowDetector
from federated.tuned.detector import TunedEmbeddingDetector


def load_federated_detector(
    directory: Path, cache: CacheOption = False, encoder: str | Path | None = None
) -> Detector:
    """Load the detector saved in `directory`.

    Args:
        directory: The model's directory.
        cache: The embedding cache, as for `Encoder`.
        encoder: The encoder's location, if the model was trained with a local encoder directory.
    """
    info = read_model_info(directory)
    if info.family != "federated" or info.encoder is None:
        raise InputError(f"{directory} is not a model of the federated family.")
    if info.preset == "tuned":
        return TunedEmbeddingDetector.load(directory, cache, encoder)
    arrays = read_weights(directory)
    if info.training.finetuned:
        if not (directory / ENCODER_DIRECTORY).is_dir():
            raise InputError(f"{directory} is damaged: its {ENCODER_DIRECTORY} folder is missing.")
        loaded_encoder = Encoder(str(directory / ENCODER_DIRECTORY), "cls-newest", cache=cache)
    else:
        loaded_encoder = Encoder(
            locate_encoder(info.encoder, directory, encoder),
            "cls",
            revision=info.encoder.revision,
            cache=cache,
        )
    try:
        return WindowDetector(info, loaded_encoder, arrays["weights"])
    except KeyError, ValueError:
        raise InputError(f"{directory} is damaged: its weights are not this model's.") from None
