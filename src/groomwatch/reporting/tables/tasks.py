"""Tables of the systems' scores: the summary, and one for each task."""

from dataclasses import replace

from chatcore.evaluation.reports import ReportData
from groomwatch.reporting import cells
from groomwatch.reporting.captions import describe_leads
from groomwatch.reporting.cells import (
    Cell,
    ReportColumn,
    ReportTable,
)
from groomwatch.reporting.tables.columns import (
    EARLY_METRICS,
    PRIVACY_COLUMNS,
    SUMMARY_COLUMNS,
    SYSTEM_COLUMN,
    WARNING_RULE_COLUMNS,
    MetricColumn,
    build_metric_columns,
    build_privacy_cells,
    build_system_table,
    build_value_cells,
    build_warning_rule_cells,
    get_unit_name,
    insert_columns,
)


def build_summary_table(report: ReportData) -> ReportTable:
    caption = "Each system at its own thresholds."
    if any(row.early for row in report.runs):
        caption += " FPR, threshold and skepticism are the early warning's."
    table = build_system_table(
        "Summary", caption + cells.describe_privacy_units(report.runs), report.runs, SUMMARY_COLUMNS
    )
    columns = [
        replace(SYSTEM_COLUMN, details=True),
        *(ReportColumn(metric.title) for metric in SUMMARY_COLUMNS),
    ]
    table = replace(table, columns=columns, findings=list(describe_leads(report)))
    new_cells = ([*build_privacy_cells(row), *build_warning_rule_cells(row)] for row in report.runs)
    return insert_columns(table, len(columns), [*PRIVACY_COLUMNS, *WARNING_RULE_COLUMNS], new_cells)


def build_author_table(report: ReportData) -> ReportTable:
    caption = (
        f"{report.corpus['target_authors']:,} targets among {report.corpus['authors']:,} authors. "
        "Partners are the other people in the targets' conversations."
    )
    metrics = build_metric_columns(
        "authors", "tp", "fp", "fn", "precision", "recall", "f1", "f05", "partners_flagged"
    )
    return build_system_table(
        "Authors (PAN problem 1)", caption, [row for row in report.runs if row.authors], metrics
    )


def build_step_table(report: ReportData) -> ReportTable:
    metrics = build_metric_columns("authors", "tp", "fn", "fp", "precision", "recall", "f1", "f05")
    rows = [
        [Cell(row.name), Cell(step), *build_value_cells(scores, metrics)]
        for row in report.runs
        for step, scores in row.steps.items()
    ]
    columns = [
        SYSTEM_COLUMN,
        ReportColumn("Step", numeric=False),
        *(ReportColumn(metric.title) for metric in metrics),
    ]
    caption = (
        "The authors that each pipeline step would flag for review, laid out as in Peersman et al.'s Table 2."
    )
    return ReportTable("Authors, step by step", caption, columns, rows)


def build_line_table(report: ReportData) -> ReportTable:
    caption = (
        f"{report.corpus['target_lines']:,} target lines. F3 rewards flagging everything, "
        "so the last row flags every line of the true targets."
    )
    metrics = build_metric_columns("lines", "tp", "fp", "fn", "precision", "recall", "f1", "f3")
    table = build_system_table(
        "Lines (PAN problem 2)", caption, [row for row in report.runs if row.lines], metrics
    )
    if not table.rows or report.all_lines is None:
        return table
    return replace(
        table,
        rows=[*table.rows, [Cell("All lines (baseline)"), *build_value_cells(report.all_lines, metrics)]],
    )


def build_early_warning_table(report: ReportData) -> ReportTable:
    caption = (
        f"{report.corpus['positive_units']:,} positive and {report.corpus['negative_units']:,} negative "
        f"{get_unit_name(report)}, at each system's own threshold and skepticism."
    )
    if report.segmented:
        caption += " Speed is over whole positive chats."
    rows = [row for row in report.runs if row.early]
    table = build_system_table("Early warning", caption, rows, build_metric_columns("early", *EARLY_METRICS))
    return insert_columns(table, 1, WARNING_RULE_COLUMNS, map(build_warning_rule_cells, rows))


def build_oracle_table(report: ReportData) -> ReportTable:
    title = f"Early warning at {report.settings.at_fpr * 100:g}% FPR (oracle)"
    caption = (
        "Each threshold is picked on the scored data itself, so a deployment cannot expect these figures."
    )
    return build_system_table(
        title,
        caption,
        [row for row in report.runs if row.oracle],
        build_metric_columns("oracle", *EARLY_METRICS),
    )


def build_timeline_table(report: ReportData) -> ReportTable:
    rows = [
        [
            *map(Cell, (row.name, conversation_id, f"{len(timeline.scores):,}")),
            Cell(f"{timeline.latency:,}" if timeline.latency else "none"),
        ]
        for conversation_id in report.settings.timelines
        for row in report.runs
        if (timeline := row.curves.timelines.get(conversation_id))
    ]
    columns = [SYSTEM_COLUMN, ReportColumn("Conversation", numeric=False)]
    columns += map(ReportColumn, ("Messages", "Warning at message"))
    caption = "Each system's first run. Only non-empty messages count."
    return ReportTable("Warnings in the chosen conversations", caption, columns, rows)


def build_queue_table(report: ReportData) -> ReportTable:
    metrics = [
        MetricColumn(f"{name.capitalize()} at {cutoff:,}", "queue", f"{name}_at_{cutoff}")
        for name in ("recall", "precision")
        for cutoff in report.settings.at_k
    ]
    caption = (
        "Recall at k is the fraction of all positive conversations among the queue's first k. Precision at k "
        "is over the labelled conversations among those."
    )
    return build_system_table("Review queue", caption, [row for row in report.runs if row.queue], metrics)
