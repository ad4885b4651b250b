"""A benchmark's cached steps. A step is skipped if its stored input hash matches its current inputs."""

import hashlib
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from chatcore.detection.model_files import MODEL_FILE, read_json, write_json
from chatcore.evaluation.reports import InversionRate
from chatcore.evaluation.run_files import write_run
from chatcore.evaluation.runs import RUN_FILE
from chatcore.storage.checksums import compute_checksums
from chatcore.storage.outputs import IncrementalOutputDirectory, write_directory_atomically
from chatcore.text.lexicon import Lexicon
from federated.config import FederatedConfig
from groomwatch.api.model import Model, load
from groomwatch.api.runs import Run
from groomwatch.api.training import train
from groomwatch.benchmark.data import Fold, LabelledCorpus
from groomwatch.benchmark.plan import DataSection, Plan
from groomwatch.benchmark.systems import SystemVariant, prefix_errors
from groomwatch.reading import resolve_labels

STEP_RECORD_FILE = "receipt.json"
INVERSION_FILE = "inversion.json"

log = logging.getLogger(__name__)


class _StepRecord(msgspec.Struct, omit_defaults=True):
    """Stored beside a completed step's output, with the hash of its inputs."""

    input_hash: str = msgspec.field(name="recipe")
    seconds: float = 0
    inversion: list[InversionRate] = []


@dataclass(frozen=True)
class TrainingTask:
    """One training run of a variant. `draw` and `fold` are None if there is only one."""

    variant: SystemVariant
    seed: int
    draw: int | None = None  # The one-based index of the noise draw.
    fold: int | None = None

    def split_by_fold(self, fold_count: int) -> list[TrainingTask]:
        """Return this task for each of `fold_count` folds."""
        return [self] if fold_count == 1 else [replace(self, fold=index + 1) for index in range(fold_count)]

    @property
    def label(self) -> str:
        return ", ".join([self.variant.name, *(f"{kind} {number}" for kind, number in self._indices)])

    @property
    def directory_name(self) -> str:
        return ".".join([self.variant.slug, *(f"{kind}{number}" for kind, number in self._indices)])

    @property
    def _indices(self) -> list[tuple[str, int]]:
        numbers = {"seed": self.seed, "draw": self.draw, "fold": self.fold}
        return [(kind, number) for kind, number in numbers.items() if number]


@dataclass(frozen=True)
class StepRunner:
    plan: Plan
    output: IncrementalOutputDirectory
    force: bool
    cache: bool | None

    def get_model_directory(self, training: TrainingTask) -> Path:
        return self.output.path / "models" / training.directory_name

    def train_and_predict(self, training: TrainingTask, fold: Fold, source: LabelledCorpus) -> Run:
        """Train on `fold.train` and predict on `fold.test`. `source` is the training set before splitting."""
        variant, system = training.variant, training.variant.system
        model_directory = self.get_model_directory(training)
        run_directory = self.output.path / "runs" / training.directory_name
        task = system.task or self.plan.task
        all_windows = self.plan.all_windows if system.all_windows is None else system.all_windows
        with prefix_errors(training.label):
            model = self._train_model(training, fold.train, source, model_directory)
            input_hash = _hash_inputs(
                _hash_content(model_directory), fold.test.corpus.fingerprint, task, all_windows
            )
            if not self._read_completed_step(run_directory / STEP_RECORD_FILE, input_hash):
                log.info("%s: scoring", training.label)
                with write_directory_atomically(run_directory, RUN_FILE, force=True) as temporary_path:
                    encoder, cache = variant.options.get("encoder"), self._resolve_cache(variant.options)
                    model = model or load(model_directory, encoder=encoder, cache=cache)
                    run = model.predict(fold.test.corpus, task=task, all_windows=all_windows)
                    run.info.timings["train"] = read_json(
                        model_directory / STEP_RECORD_FILE, _StepRecord
                    ).seconds
                    write_run(temporary_path, run)
                    write_json(temporary_path / STEP_RECORD_FILE, _StepRecord(input_hash))
            return replace(Run.load(run_directory), name=variant.name)

    def run_inversion(
        self, attack: FederatedConfig, options: Mapping[str, Any], data: LabelledCorpus
    ) -> list[InversionRate]:
        from federated.training import run_inversion_attack

        input_hash = _hash_inputs("inversion", _replace_paths_with_hashes(options), data.identity)
        if not (record := self._read_completed_step(self.output.path / INVERSION_FILE, input_hash)):
            log.info("Inversion: attacking noised embeddings")
            with prefix_errors("Inversion"):
                rates = run_inversion_attack(
                    data.corpus, replace(attack, cache=self._resolve_cache(options))
                ).rates
            record = _StepRecord(
                input_hash, inversion=[InversionRate(eta, rate) for eta, rate in rates.items()]
            )
            self.output.write(INVERSION_FILE, msgspec.json.encode(record))
        return record.inversion

    def _train_model(
        self, training: TrainingTask, data: LabelledCorpus, source: LabelledCorpus, directory: Path
    ) -> Model | None:
        """Train a model into `directory` and return it, or return None if it is up to date."""
        variant, config = training.variant, training.variant.build_config(training.seed)
        options, data_section = dict(variant.options), self.plan.data or DataSection()
        inputs = [variant.command, _replace_paths_with_hashes(options), training.seed, data.identity]
        if hasattr(config, "lexicon") and config.lexicon is None:
            inputs.append(Lexicon.load().fingerprint)
        if "public" in options:
            inputs += [data_section.columns, data_section.encoding]
        input_hash = _hash_inputs(*inputs)
        if self._read_completed_step(directory / STEP_RECORD_FILE, input_hash):
            log.info("%s: already trained", training.label)
            return None
        log.info("%s: training", training.label)
        if hasattr(config, "cache"):
            options["cache"] = self._resolve_cache(options)
        verdicts = options.pop("verdicts", None)
        labels = data.labels if verdicts is None else resolve_labels(source.corpus, verdicts=verdicts)
        with write_directory_atomically(directory, MODEL_FILE, force=True) as temporary_path:
            start_time = time.perf_counter()
            model = train(
                data.corpus,
                authors=labels,
                family=variant.command,
                columns=data_section.columns,
                encoding=data_section.encoding,
                seed=training.seed,
                **options,
            )
            model.trained_detector.save(temporary_path)
            write_json(
                temporary_path / STEP_RECORD_FILE, _StepRecord(input_hash, time.perf_counter() - start_time)
            )
        return model

    def _resolve_cache(self, options: Mapping[str, Any]) -> bool | str:
        """Return the cache setting: the command's, else the plan's, else the output directory."""
        setting = options.get("cache") if self.cache is None else self.cache
        if setting is None:
            return True if os.environ.get("GROOMWATCH_CACHE") else str(self.output.path)
        return setting

    def _read_completed_step(self, path: Path, input_hash: str) -> _StepRecord | None:
        record = read_json(path, _StepRecord) if path.is_file() and not self.force else None
        return record if record and record.input_hash == input_hash else None


def _hash_inputs(*inputs: object) -> str:
    return hashlib.sha256(msgspec.json.encode([version("groomwatch"), *inputs], order="sorted")).hexdigest()


def _replace_paths_with_hashes(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that affect a result, with each path replaced by the hash of its content."""
    paths = {name: Path(str(value)) for name, value in options.items() if name != "cache"}
    return {  # A plan's paths are absolute by now.
        name: _hash_content(path) if path.is_absolute() and path.exists() else options[name]
        for name, path in paths.items()
    }


def _hash_content(path: Path) -> str:
    return _hash_inputs(compute_checksums(path, [path, *path.rglob("*")]))
