"""Tables of the differences between systems, and between the runs of one system."""

from chatcore.evaluation.reports import ReportData, SystemResult
from groomwatch.reporting import cells
from groomwatch.reporting.captions import SIGNIFICANCE_LEVEL, TASK_TITLES
from groomwatch.reporting.cells import (
    Cell,
    ReportColumn,
    ReportTable,
    build_number_cell,
    format_number,
)
from groomwatch.reporting.tables.columns import SUMMARY_COLUMNS, SYSTEM_COLUMN, MetricColumn, get_unit_name


def build_comparison_table(report: ReportData) -> ReportTable:
    rows = [
        [
            *map(Cell, (pair.system, pair.against, TASK_TITLES[pair.task])),
            Cell(cells.format_signed(pair.difference), strong=pair.p_holm < SIGNIFICANCE_LEVEL),
            Cell(cells.format_interval(pair.interval, cells.format_signed)),
            build_number_cell(pair.p, cells.format_p_value),
            build_number_cell(pair.p_holm, cells.format_p_value),
        ]
        for pair in report.comparisons
    ]
    columns = [SYSTEM_COLUMN, *(ReportColumn(title, numeric=False) for title in ("Against", "Figure"))]
    columns += [*map(ReportColumn, ("Difference", "95% interval", "p", "p (Holm)"))]
    caption = (
        "Both systems are scored on the same resamples. Holm's correction is applied within each figure."
    )
    return ReportTable(
        "Paired differences", caption, columns, rows, f"Bold marks a corrected p below {SIGNIFICANCE_LEVEL}."
    )


def build_disagreement_table(report: ReportData) -> ReportTable:
    item_names = {"authors": "Authors", "early": get_unit_name(report).capitalize()}
    titles = {
        "tp_only_system": "TP, only A",
        "tp_only_against": "TP, only B",
        "fn_both": "FN, both",
        "fp_only_system": "FP, only A",
        "fp_only_against": "FP, only B",
        "fp_both": "FP, both",
    }
    rows = [
        [
            *map(Cell, (pair.system, pair.against, item_names[pair.task])),
            *(Cell(format_number(getattr(pair, key))) for key in titles),
        ]
        for pair in report.disagreements
    ]
    columns = [ReportColumn(title, numeric=False) for title in ("System A", "System B", "Items")]
    caption = (
        "The positives and negatives that only one of two systems flags, and the errors that both make, in "
        "each system's first run. A benchmark's errors.csv, or evaluate --errors, lists their ids."
    )
    return ReportTable("Disagreements", caption, [*columns, *map(ReportColumn, titles.values())], rows)


def build_seed_table(report: ReportData) -> ReportTable:
    def build_spread_cell(row: SystemResult, metric: MetricColumn) -> Cell:
        mean, spread = metric.get_value(row), row.spread.get(metric.task, {}).get(metric.key)
        if mean is None or spread is None:
            return Cell()
        value_range = (
            f"({cells.format_range(row.by_seed[metric.task], metric.formatter)})"
            if metric.is_primary and spread
            else ""
        )
        return Cell(
            f"{metric.formatter(mean)} ± {metric.formatter(spread)}",
            cells.get_footnote_marks(row, metric.task),
            value_range,
        )

    metrics = [*SUMMARY_COLUMNS, MetricColumn("F-latency (oracle)", "oracle", "f_latency")]
    metrics.insert(1, MetricColumn("Lines F1", "lines", "f1"))
    rows = [
        [Cell(row.name), Cell(str(row.seeds)), *(build_spread_cell(row, metric) for metric in metrics)]
        for row in report.runs
        if row.seeds > 1
    ]
    caption = (
        "Mean ± standard deviation (lowest to highest) over training runs, each with another seed or fresh "
        "privacy noise. The intervals and p-values elsewhere do not include this spread."
    )
    columns = [
        SYSTEM_COLUMN,
        ReportColumn("Runs"),
        *(ReportColumn(metric.title, details=metric.is_primary) for metric in metrics),
    ]
    return ReportTable("Spread over runs", caption, columns, rows)
