"""Which models a bundle can hold. Every user of an app can read its bundle."""

from chatcore.detection.model_files import ModelInfo
from chatcore.errors import InputError
from federated.tuned.detector import TunedEmbeddingDetector
from groomwatch.api.model import Model

_RETRAIN = "Retrain with `groomwatch fl train --preset tuned`, and export that model."


def check_model_type(name: str, info: ModelInfo) -> None:
    """Raise `InputError` unless `info` describes a tuned federated model that holds no training text."""
    if info.family == "pan12" or info.training.mode == "few-shot":
        kind = "pan12" if info.family == "pan12" else "few-shot"
        raise InputError(
            f"{name} is a {kind} model, which holds words of its training text, and every user of an app can "
            f"read its bundle. {_RETRAIN}"
        )
    if info.preset == "paper" or info.training.finetuned:
        raise InputError(f"{name} encodes whole windows, so its state would be their text. {_RETRAIN}")


def require_exportable_detector(model: Model, allow_unprotected: bool) -> TunedEmbeddingDetector:
    """Return the model's detector, or raise `InputError` with the reason that it cannot be exported."""
    info, detector = model.info, model.trained_detector
    check_model_type(model.name, info)
    if not (isinstance(detector, TunedEmbeddingDetector) and detector.pooling.has_spans):
        raise InputError(
            f"{model.name} has the word features of format versions 1 and 2, which an ONNX graph cannot "
            f"compute. {_RETRAIN}"
        )
    model.check_demo_usage(["any conversation"])
    if info.privacy.epsilon is None and info.training.mode != "warmup" and not allow_unprotected:
        raise InputError(
            f"{model.name} was trained without differential privacy, so its weights can reveal words of its "
            "training text to every user of an app. Retrain with --dp dpsgd or, if that text is public, pass "
            "--allow-unprotected (in Python, allow_unprotected=True)."
        )
    return detector
