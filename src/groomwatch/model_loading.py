"""Loading of a model directory of either family."""

from pathlib import Path

from chatcore.detection.detector import Detector
from chatcore.detection.model_files import read_model_info


def load_detector(
    directory: Path, *, cache: bool | str | None = False, encoder: str | None = None
) -> Detector:
    """Load a detector. `cache` and `encoder`, as in `groomwatch.load`, apply to a model with an encoder."""
    if read_model_info(directory).family == "pan12":
        import pan12.loading

        return pan12.loading.load_pan12_detector(directory)
    import federated.detector

    return federated.detector.load_federated_detector(directory, cache=cache, encoder=encoder)
