"""The columns, cells and one-row-per-system layout that the report's tables share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from chatcore.evaluation.reports import PRIMARY_METRICS, ReportData, Scores, SystemResult
from groomwatch.reporting import cells
from groomwatch.reporting.captions import TASK_TITLES
from groomwatch.reporting.cells import (
    Cell,
    Formatter,
    ReportColumn,
    ReportTable,
    build_number_cell,
    format_number,
    format_percent,
    format_score,
)

SYSTEM_COLUMN = ReportColumn("System", numeric=False)
PRIVACY_COLUMNS = [
    ReportColumn("Privacy", numeric=False),
    ReportColumn("Total ε", numeric=False, details=True),
]
WARNING_RULE_COLUMNS = [ReportColumn("Threshold", details=True), ReportColumn("Skepticism")]
COUNT_METRICS = ("tp", "fp", "fn")


@dataclass(frozen=True)
class MetricColumn:
    title: str
    task: str
    key: str
    formatter: Formatter = format_score

    @property
    def is_primary(self) -> bool:
        return PRIMARY_METRICS.get(self.task) == self.key

    def build_cell(self, row: SystemResult, rows: Sequence[SystemResult]) -> Cell:
        value = self.get_value(row)
        if value is None:
            return Cell()
        if self.key in COUNT_METRICS:
            return Cell(self.formatter(value))
        peer_values = [other for peer in rows if (other := self.get_value(peer)) is not None]
        lowest, highest = (
            self.formatter(min(peer_values)),
            self.formatter(max(peer_values)),
        )  # Equal as printed is a tie.
        is_best = self.is_primary and lowest != highest == self.formatter(value)
        bounds = row.intervals.get(self.task, {}).get(self.key)
        cell = Cell(
            self.formatter(value),
            cells.get_footnote_marks(row, self.task),
            cells.format_interval(bounds, self.formatter),
            is_best,
        )
        if self.is_primary and len(set(map(self.formatter, row.by_seed[self.task]))) > 1:
            return replace(cell, runs=f"runs {cells.format_range(row.by_seed[self.task], self.formatter)}")
        return cell

    def get_value(self, row: SystemResult) -> float | None:
        return (getattr(row, self.task) or {}).get(self.key)


def build_metric_columns(task: str, *keys: str) -> list[MetricColumn]:
    titles = {"f05": "F0.5", "f_latency": "F-latency", "fpr": "FPR", "tp": "TP", "fp": "FP", "fn": "FN"}
    formatters = {"fpr": format_percent, "partners_flagged": format_percent} | dict.fromkeys(
        COUNT_METRICS, format_number
    )
    return [
        MetricColumn(
            titles.get(key, key.replace("_", " ").capitalize()), task, key, formatters.get(key, format_score)
        )
        for key in keys
    ]


EARLY_METRICS = ("f1", "recall", "precision", "speed", "f_latency", "fpr")  # The federated paper's order.
SUMMARY_COLUMNS = [
    *(MetricColumn(TASK_TITLES[task], task, key) for task, key in PRIMARY_METRICS.items()),
    *build_metric_columns("early", "fpr"),
]


def get_unit_name(report: ReportData) -> str:
    return "segments" if report.segmented else "conversations"


def build_system_table(
    title: str, caption: str, rows: Sequence[SystemResult], metrics: Sequence[MetricColumn]
) -> ReportTable:
    columns = [SYSTEM_COLUMN, *(ReportColumn(metric.title, details=metric.is_primary) for metric in metrics)]
    body = [
        [cells.build_system_cell(row), *(metric.build_cell(row, rows) for metric in metrics)] for row in rows
    ]
    bold = "Bold is the best in its column." if any(cell.strong for row in body for cell in row) else ""
    return ReportTable(title, caption, columns, body, bold)


def insert_columns(
    table: ReportTable, index: int, columns: Sequence[ReportColumn], values: Iterable[Sequence[Cell]]
) -> ReportTable:
    """Return `table` with `columns` inserted at `index`. `values` holds each row's new cells."""
    rows = [
        [*row[:index], *new_cells, *row[index:]] for row, new_cells in zip(table.rows, values, strict=True)
    ]
    return replace(table, columns=[*table.columns[:index], *columns, *table.columns[index:]], rows=rows)


def build_value_cells(scores: Scores, metrics: Sequence[MetricColumn], mark: str = "") -> list[Cell]:
    return [
        replace(build_number_cell(scores.get(metric.key), metric.formatter), mark=mark) for metric in metrics
    ]


def build_warning_rule_cells(row: SystemResult) -> list[Cell]:
    return [cells.build_threshold_cell(row), cells.build_skepticism_cell(row)]


def build_privacy_cells(row: SystemResult) -> list[Cell]:
    return [cells.build_mechanism_cell(row), cells.build_guarantee_cell(row)]
