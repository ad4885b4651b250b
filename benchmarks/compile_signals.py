"""Build the weights of the built-in signals from their written examples and the labels of real chat.

    python benchmarks/compile_signals.py CORPORA [--multilingual] [--steps N] [--resume]

CORPORA has `<corpus>.jsonl.gz` for each training corpus in `signal_labels/README.md`. This needs the extra
`torch`, and uses a GPU if there is one. The result holds weights, and no text.
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from signal_training.corpora import read_conversations
from signal_training.dataset import build_table
from signal_training.evaluation import find_firings
from signal_training.pipeline import Trainer
from torch import Tensor

from chatcore.encoders import Encoder
from groomwatch.signals import BUILTIN_WEIGHTS, DEFAULT_ENCODER, MULTILINGUAL_ENCODER
from groomwatch.signals.classifier import ClassifierMetadata, read_probe, save_classifier
from groomwatch.signals.definitions import hash_written_examples, load_builtin_definitions
from groomwatch.signals.finder import SignalFinder, detect_languages

MIN_BENIGN_RATE = 0.0001  # A lower rate cannot be measured on chitchat-train.
PREFILTER_STEPS = 10_000
PASS_RATE = 0.02  # The fraction of held-out tokens that the prefilter passes to the encoder.


def get_weights_path(multilingual: bool) -> Path:
    return BUILTIN_WEIGHTS / f"{'multilingual' if multilingual else 'english'}.safetensors"


def write_weights(
    tensors: dict[str, Tensor], encoder: Encoder, rates: dict[str, float], multilingual: bool
) -> None:
    rates = {name: max(rates.get(name, 0), MIN_BENIGN_RATE) for name in load_builtin_definitions()}
    metadata = ClassifierMetadata(
        rates, detect_languages(encoder), hash_written_examples(multilingual), read_probe(encoder)
    )
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    save_classifier(get_weights_path(multilingual), arrays, metadata)


def measure_benign_rates(directory: Path) -> dict[str, float]:
    """Return the fraction of chitchat-train's messages on which each English signal fires."""
    conversations = read_conversations("chitchat-train", directory)
    names, counts = np.unique(
        [name for *_, name in find_firings(SignalFinder(), conversations)], return_counts=True
    )
    rates = counts / sum(map(len, conversations.values()))
    return dict(zip(names.tolist(), rates.round(5).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--multilingual", action="store_true")
    parser.add_argument("--steps", type=int, default=6_000, help="of the classifier's optimizer")
    parser.add_argument("--resume", action="store_true", help="start from the built-in classifier")
    arguments = parser.parse_args()
    multilingual = arguments.multilingual
    encoder = Encoder(MULTILINGUAL_ENCODER if multilingual else DEFAULT_ENCODER, "mean")
    trainer = Trainer(build_table(arguments.corpora), encoder, multilingual=multilingual)
    if arguments.resume:
        trainer.classifier.load_tensors(load_file(get_weights_path(multilingual)))
    trainer.fit_prefilter(PREFILTER_STEPS)
    trainer.fit_classifier(arguments.steps)
    tensors = trainer.export_classifier()
    if not multilingual:  # The few foreign sentences cannot train a prefilter for their languages.
        tensors |= trainer.export_prefilter(PASS_RATE)
        write_weights(tensors, encoder, {}, multilingual)  # The rates are measured with these weights.
    write_weights(tensors, encoder, measure_benign_rates(arguments.corpora), multilingual)


if __name__ == "__main__":
    main()
