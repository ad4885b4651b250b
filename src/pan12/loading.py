"""Load a model directory of either preset."""

from pathlib import Path

from chatcore.detection.detector import Detector
from chatcore.detection.model_files import WEIGHTS_FILE, read_model_info, read_weights
from chatcore.errors import InputError
from chatcore.text.lexicon import LEXICON_DIRECTORY, Lexicon


def load_pan12_detector(directory: Path) -> Detector:
    """Load the model in `directory`. Raise `InputError` if it is damaged or of another family."""
    info = read_model_info(directory)
    if info.family != "pan12":
        raise InputError(f"{directory} is a model of the {info.family} family, not of pan12.")
    lexicon = None if info.lexicon is None else Lexicon.load(directory / LEXICON_DIRECTORY)
    if lexicon is not None and lexicon.fingerprint != info.lexicon:
        raise InputError(
            f"{directory / LEXICON_DIRECTORY} is not the lexicon that the model was trained with; "
            "restore it, or train again with --lexicon."
        )
    arrays = read_weights(directory)
    try:  # Imported lazily: each preset's imports take 0.1 s.
        if info.preset == "paper":
            from pan12.paper.detector import PaperDetector

            return PaperDetector.from_arrays(info, arrays, lexicon)
        from pan12.tuned.detector import TunedDetector

        return TunedDetector.from_arrays(info, arrays, lexicon)
    except KeyError, ValueError:
        raise InputError(f"{directory / WEIGHTS_FILE} is damaged, or belongs to another model.") from None
