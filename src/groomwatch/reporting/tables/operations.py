"""Tables for planning a deployment: alert volume, false positives by slice, and running time."""

from chatcore.evaluation.reports import ReportData, Scores
from groomwatch.reporting import cells
from groomwatch.reporting.cells import (
    Cell,
    ReportColumn,
    ReportTable,
    build_number_cell,
    format_number,
    format_percent,
)
from groomwatch.reporting.tables.columns import (
    SYSTEM_COLUMN,
    MetricColumn,
    build_system_table,
    build_value_cells,
    get_unit_name,
)


def build_operator_table(report: ReportData) -> ReportTable:
    settings = report.settings
    metrics = [
        MetricColumn(f"Recall at {settings.at_fpr * 100:g}% FPR (oracle)", "oracle", "recall"),
        MetricColumn("False alerts in 10,000", "early", "false_alerts_per_10000", "{:,.0f}".format),
        MetricColumn("Median messages", "early", "median_latency", format_number),
        MetricColumn("90th percentile", "early", "p90_latency", format_number),
        MetricColumn("Precision", "early", "precision_at_prevalence"),
        MetricColumn("At worst", "early", "precision_at_fpr_bound"),
    ]
    caption = (
        f"False alerts are in 10,000 negative {get_unit_name(report)}. "
        "Messages are counted up to a true warning. "
        f"Precision is for a prevalence of {settings.prevalence * 100:g}%; at worst, with the FPR at its 95% "
        "upper bound."
    )
    return build_system_table("For operators", caption, [row for row in report.runs if row.early], metrics)


def build_slice_table(report: ReportData) -> ReportTable:
    def build_rate_cells(scores: Scores, task: str, mark: str) -> list[Cell]:
        false_positives, negatives = scores.get(f"{task}_fp"), scores.get(f"{task}_negatives")
        if false_positives is None or not negatives:
            return [Cell()] * 3
        metrics = [MetricColumn("", task, f"{task}_{key}", format_percent) for key in ("fpr", "fpr_bound")]
        return [
            Cell(f"{format_number(false_positives)} of {format_number(negatives)}"),
            *build_value_cells(scores, metrics, mark),
        ]

    rows = [
        [Cell(name), Cell(row.name)]
        + [
            cell
            for task in ("early", "authors")
            for cell in build_rate_cells(row.slices[name], task, cells.get_footnote_marks(row, task))
        ]
        for name in (report.runs[0].slices if report.runs else ())
        for row in report.runs
    ]
    titles = [
        f"{get_unit_name(report).capitalize()} warned",
        "FPR",
        "At most",
        "Authors flagged",
        "FPR",
        "At most",
    ]
    caption = "Only each slice's negatives count. The bounds are one-sided, at 95% (Clopper-Pearson)."
    columns = [ReportColumn("Slice", numeric=False), SYSTEM_COLUMN, *map(ReportColumn, titles)]
    return ReportTable("False positives by slice", caption, columns, rows)


def build_timing_table(report: ReportData) -> ReportTable:
    titles = {"train": "Training", "authors": "Scoring authors", "early": "Scoring windows"}
    rows = [
        [Cell(row.name), *(build_number_cell(row.timings.get(key), cells.format_duration) for key in titles)]
        for row in report.runs
        if row.timings
    ]
    return ReportTable(
        "Time", "Wall-clock time of one run.", [SYSTEM_COLUMN, *map(ReportColumn, titles.values())], rows
    )
