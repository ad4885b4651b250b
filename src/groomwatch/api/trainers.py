"""The trainer registry. A trainer in `TRAINERS` is available to `train` and to benchmark plans."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from chatcore.corpus.corpus import Corpus, Labels
from chatcore.detection.detector import Detector
from chatcore.detection.provenance import record_training_run
from chatcore.errors import InputError


@dataclass(frozen=True)
class Trainer:
    """A training function and its options, named as `module:name` and imported on first use.

    Attributes:
        command: The CLI command that runs it.
        config: An `Options` class, whose fields are the command's options.
        function: Takes the corpus, its labels, the config and, if the user supplies it, the public data.
        data_options: Which of `verdicts` and `public` it accepts.
    """

    command: str
    config: str
    function: str
    data_options: tuple[str, ...] = ()

    def build_config(self, options: Mapping[str, Any]) -> Any:
        """Validate `options`, and return an instance of the config class."""
        return resolve_name(self.config).from_options(**options)

    def validate_data_options(self, *, verdicts: object, public: object, public_authors: object) -> None:
        """Raise an `InputError` if a data option is unsupported, or lacks one that it requires."""
        for name, value in (("verdicts", verdicts), ("public", public)):
            if value is not None and name not in self.data_options:
                raise InputError(f"`{self.command}` has no option `{name}`.")
        if public_authors is not None and public is None:
            raise InputError("--public-authors needs --public.")

    def fit(
        self, corpus: Corpus, labels: Labels, config: Any, public: tuple[Corpus, Labels] | None
    ) -> Detector:
        """Train a detector. `public` is the public corpus and its labels, or None."""
        arguments = (corpus, labels, config) if public is None else (corpus, labels, config, public)
        return record_training_run(resolve_name(self.function)(*arguments), config, corpus)


TRAINERS = {
    "pan12": Trainer(
        "pan12 train", "pan12.config:Pan12Config", "pan12.training:train_pan12_detector", ("verdicts",)
    ),
    "federated": Trainer(
        "fl train", "federated.config:FederatedConfig", "federated.training:train", ("verdicts", "public")
    ),
    "few-shot": Trainer(
        "fl few-shot", "federated.config:FewShotConfig", "federated.tuned.few_shot:train", ("verdicts",)
    ),
    "finetune": Trainer("fl finetune", "federated.config:FinetuneConfig", "federated.paper.finetuning:train"),
}


def get_trainer(family: str) -> Trainer:
    """Return the trainer whose name or command is `family`. A trailing " train" is optional."""
    for name, trainer in TRAINERS.items():
        if family in (name, trainer.command, trainer.command.removesuffix(" train")):
            return trainer
    raise InputError(f"There is no trainer {family!r}; choose one of {', '.join(TRAINERS)}.")
