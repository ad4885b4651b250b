"""Train, predict and evaluate every system of a plan, resuming from completed steps."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from chatcore.detection.model_files import read_json
from chatcore.errors import InputError
from chatcore.evaluation.folds import pool_folds
from chatcore.evaluation.runs import RunData
from chatcore.storage.outputs import IncrementalOutputDirectory, write_directory_atomically
from federated.config import FederatedConfig
from groomwatch.api import runs
from groomwatch.api.evaluation import Report, evaluate
from groomwatch.benchmark.data import PlanData, read_plan_data
from groomwatch.benchmark.exposure import describe_public_exposure
from groomwatch.benchmark.messages import adapt_messages
from groomwatch.benchmark.paper_statistics import build_paper_statistics
from groomwatch.benchmark.plan import Plan
from groomwatch.benchmark.preflight import check_encoder, check_model_files, log_encoding_estimates
from groomwatch.benchmark.steps import INVERSION_FILE, StepRunner, TrainingTask
from groomwatch.benchmark.systems import SystemVariant, convert_to_keywords, expand_variants, prefix_errors
from groomwatch.reporting import FORMATS, render_files
from groomwatch.reporting.serialization import render_errors_csv

MARKER_FILE = "benchmark.json"
ERRORS_FILE = "errors.csv"
FIGURES_DIRECTORY = "figures"
_INVERSION_STEP = "Inversion"
_STATISTICS_STEP = "Statistics"

log = logging.getLogger(__name__)


class _Marker(msgspec.Struct):
    """Identifies an output directory by the title of its plan."""

    plan: str


@adapt_messages()
def run_benchmark(
    plan: Plan, path: Path, *, force: bool = False, cache: bool | None = None, only: Collection[str] = ()
) -> Report:
    """Write a plan's models, runs and reports to a directory, and return the report.

    If a system fails, the others still run and are reported, and its exception is raised afterwards.

    Args:
        plan: The data and the systems to compare.
        path: The output directory.
        force: Repeat the steps that are already complete.
        cache: Store embeddings in the user's cache directory (True) or nowhere (False). With None they are
            stored in `path`, unless GROOMWATCH_CACHE is set.
        only: The names of the systems to run. By default, all but the optional ones.
    """
    variants, attack_options = expand_variants(plan, only), convert_to_keywords(plan.inversion or {})
    has_inversion = plan.inversion is not None and not only
    with prefix_errors(_INVERSION_STEP):
        attack = FederatedConfig.from_options(**attack_options)
        if has_inversion:
            check_encoder(attack.encoder_name)
    output = _open_output_directory(path, plan, force)
    check_model_files(variants)
    data = read_plan_data(plan)
    if has_inversion and data.train is None:
        raise InputError("[inversion] needs `train` under [data].")
    external_runs = _load_external_runs(variants, plan, data)
    log_encoding_estimates(variants, data.scored.corpus)
    steps = StepRunner(plan, output, force, cache)
    failures: dict[str, Exception] = {}

    def generate_runs() -> Iterator[Iterable[RunData]]:
        """Yield each system's runs lazily, so that nothing is written until the slices are validated."""
        output.write(MARKER_FILE, msgspec.json.encode(_Marker(plan.title)) + b"\n")
        for subdirectory in ("models", "runs"):
            (path / subdirectory).mkdir(0o700, exist_ok=True)
        for variant in variants:
            with _record_failure(variant.name, failures):
                yield external_runs.get(variant.name) or _run_variant(variant, steps, data)
        if len(failures) == len(variants):
            _raise_failures(failures)

    report = _evaluate_runs(generate_runs(), plan, data)
    if has_inversion and data.train:
        with _record_failure(_INVERSION_STEP, failures):
            report.inversion = steps.run_inversion(attack, attack_options, data.train)
            report.inverted = [variant.name for variant in variants if _uses_same_encoder(variant, attack)]
    finished_variants = [variant for variant in variants if variant.name not in failures]
    with _record_failure(_STATISTICS_STEP, failures):
        report.statistics = build_paper_statistics(finished_variants, steps, data, report)
    origin = data.scored.corpus.origin
    report.title = plan.title
    report.published = [table for table in plan.published if table.corpus in (None, origin)]
    report.notes = [*plan.notes, *data.notes, *describe_public_exposure(plan, variants, data), *report.notes]
    if failures:
        report.notes.insert(0, f"This report is incomplete. These failed: {'; '.join(failures)}.")
    if cache is not False and sum(bool(row.model and row.model.encoder) for row in report.runs) > 1:
        report.notes.append(
            "Embeddings are cached, so a system's times include encoding only if it was first to need them."
        )
    _write_report(output, report)
    if failures:
        log.info("The report of the systems that finished is %s", path / "report.html")
        _raise_failures(failures)
    return report


@contextmanager
def _record_failure(name: str, failures: dict[str, Exception]) -> Iterator[None]:
    """Suppress an exception and store it as `failures[name]`."""
    try:
        yield
    except Exception as error:
        failures[name] = error
        log.error("%s: failed (%s)", name, type(error).__name__)


def _raise_failures(failures: Mapping[str, Exception]) -> NoReturn:
    """Raise the first unexpected exception, or else one InputError with every message."""
    for error in failures.values():
        if not isinstance(error, InputError):
            raise error
    raise InputError(" ".join(map(str, failures.values())))


def _load_external_runs(
    variants: Sequence[SystemVariant], plan: Plan, data: PlanData
) -> dict[str, list[RunData]]:
    """Load and evaluate the external runs, so that one from another corpus is rejected before training."""
    external_runs: dict[str, list[RunData]] = {
        variant.name: [replace(runs.Run.load(variant.system.run), name=variant.name)]
        for variant in variants
        if variant.system.run
    }
    if external_runs:
        _evaluate_runs(external_runs.values(), plan, data)
    return external_runs


def _run_variant(variant: SystemVariant, steps: StepRunner, data: PlanData) -> list[RunData]:
    """Return one run per seed and, if training adds privacy noise, per noise draw."""
    plan, system = steps.plan, variant.system
    seeds = system.seeds or plan.seeds
    seed_runs = [_run_folds(TrainingTask(variant, seed), steps, data) for seed in seeds]
    privacy = seed_runs[0].info.privacy
    if privacy is None or privacy.mechanism == "none" or "noise_seed" in variant.options:
        return seed_runs
    draw_count = math.ceil((system.noise_draws or plan.noise_draws) / len(seeds))
    return seed_runs + [
        _run_folds(TrainingTask(variant, seed, draw), steps, data)
        for draw in range(2, draw_count + 1)
        for seed in seeds
    ]


def _run_folds(training: TrainingTask, steps: StepRunner, data: PlanData) -> RunData:
    """Train and predict on each fold, and pool the runs if there are several."""
    assert data.source is not None
    fold_runs = [
        (steps.train_and_predict(task, fold, data.source), fold.test.corpus)
        for task, fold in zip(training.split_by_fold(len(data.folds)), data.folds, strict=True)
    ]
    if len(fold_runs) == 1:
        return fold_runs[0][0]
    return pool_folds(training.variant.name, data.scored.corpus, fold_runs)


def _evaluate_runs(systems: Iterable[Iterable[RunData]], plan: Plan, data: PlanData) -> Report:
    return evaluate(
        systems,
        data.scored.corpus,
        authors=data.scored.labels,
        slices=data.slices,
        author_slices=data.author_slices,
        stand_in=plan.stand_in,
        **msgspec.structs.asdict(plan.evaluation),
    )


def _uses_same_encoder(variant: SystemVariant, attack: FederatedConfig) -> bool:
    config = variant.build_config(0) if variant.system.command else None
    if not isinstance(config, FederatedConfig):
        return False
    return (config.preset, config.encoder_name) == (attack.preset, attack.encoder_name)


def _open_output_directory(path: Path, plan: Plan, force: bool) -> IncrementalOutputDirectory:
    """Return the output directory, after checking that the benchmark would overwrite no user file."""
    output = IncrementalOutputDirectory(path, MARKER_FILE)
    for name in (INVERSION_FILE, ERRORS_FILE, *(f"report.{extension}" for extension, _ in FORMATS.values())):
        output.check_writable(name)
    marker_path = path / MARKER_FILE
    if force:
        output.reject_foreign_files(exclude=path / "embeddings")
    elif marker_path.exists() and (title := read_json(marker_path, _Marker).plan) != plan.title:
        raise InputError(f"{path} holds the results of another plan ({title}); pass --force to replace them.")
    return output


def _write_report(output: IncrementalOutputDirectory, report: Report) -> None:
    output.write(ERRORS_FILE, render_errors_csv(report).encode())
    with write_directory_atomically(output.path / FIGURES_DIRECTORY, "captions.txt", force=True) as figures:
        for name, content in render_files(report).items():
            if name.startswith(f"{FIGURES_DIRECTORY}/"):
                (figures / Path(name).name).write_bytes(content)
            else:
                output.write(name, content)
