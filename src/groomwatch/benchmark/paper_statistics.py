"""Select the statistics tables that a plan's `statistics` key requests, and that its systems can provide."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from chatcore.evaluation.corpus_statistics import build_author_statistics, build_segment_statistics
from chatcore.evaluation.reports import ReportData, StatisticsTable
from federated.config import FederatedConfig
from groomwatch.benchmark import espd_tables, peersman_tables
from groomwatch.benchmark.data import PlanData
from groomwatch.benchmark.steps import StepRunner, TrainingTask
from groomwatch.benchmark.systems import SystemVariant
from pan12.config import Pan12Config
from pan12.loading import load_pan12_detector
from pan12.paper.detector import PaperDetector


def build_paper_statistics(
    variants: Sequence[SystemVariant], steps: StepRunner, data: PlanData, report: ReportData
) -> list[StatisticsTable]:
    """Return the tables of the paper that the plan names. `variants` are the systems that finished."""
    if steps.plan.statistics is None or data.source is None:
        return []
    trainings = [
        TrainingTask(variant, (variant.system.seeds or steps.plan.seeds)[0])
        for variant in variants
        if variant.system.command
    ]
    tables = (
        _build_peersman_tables(trainings, steps, data)
        if steps.plan.statistics == "peersman"
        else _build_espd_tables(trainings, steps, data, report)
    )
    # A notice marks a demo or stand-in corpus. Neither it nor a sample is compared with a published figure.
    is_paper_data = not report.notice and not steps.plan.sample
    return [replace(table, is_comparable=table.is_comparable and is_paper_data) for table in tables]


def _build_peersman_tables(
    trainings: Sequence[TrainingTask], steps: StepRunner, data: PlanData
) -> Iterator[StatisticsTable]:
    assert data.source is not None
    yield build_author_statistics(data.source.corpus, data.source.labels)
    if not steps.plan.is_scored_on_training_set:
        return
    tables = [peersman_tables.build_split_table(data.folds)]
    for training in trainings:
        config = training.variant.build_config(training.seed)
        if isinstance(config, Pan12Config) and config.preset == "paper":
            detectors = [
                detector
                for task in training.split_by_fold(len(data.folds))
                if isinstance(detector := load_pan12_detector(steps.get_model_directory(task)), PaperDetector)
            ]
            tables.append(peersman_tables.build_post_table(training.variant.name, data.folds, detectors))
            if (lexicon := detectors[0].lexicon) is not None:
                tables.append(peersman_tables.build_filter_table(training.variant.name, data.folds, lexicon))
            break
    is_comparable = (
        data.source.corpus.origin == "pan12-train"
        and not steps.plan.folds
        and len(data.folds) == peersman_tables.PUBLISHED_SPLIT_COUNT
    )
    yield from (replace(table, is_comparable=is_comparable) for table in tables)


def _build_espd_tables(
    trainings: Sequence[TrainingTask], steps: StepRunner, data: PlanData, report: ReportData
) -> Iterator[StatisticsTable]:
    assert data.source is not None
    yield build_segment_statistics(data.source.corpus, data.source.labels, "train")
    if steps.plan.is_scored_on_training_set:
        return
    yield build_segment_statistics(data.scored.corpus, data.scored.labels, "test")
    tables = []
    for training in trainings:
        config = training.variant.build_config(training.seed)
        has_paper_clients = (
            isinstance(config, FederatedConfig)
            and (config.preset, config.mode, config.mechanism_name) == ("paper", "federated", "none")
            and training.variant.options.keys().isdisjoint({"public", "verdicts"})
        )
        if has_paper_clients:
            tables.append(espd_tables.build_client_table(training.variant.name, data.folds[0].train, config))
            break
    if report.inversion:
        tables.append(espd_tables.build_inversion_table(report))
    yield from (replace(table, is_comparable=data.source.corpus.origin == "panc") for table in tables)
