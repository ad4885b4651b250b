"""Tables of what privacy costs, and of the embedding inversion attack."""

from chatcore.evaluation.reports import ReportData
from groomwatch.reporting import cells
from groomwatch.reporting.cells import (
    Cell,
    ReportColumn,
    ReportTable,
    build_number_cell,
    format_percent,
)
from groomwatch.reporting.tables.columns import (
    EARLY_METRICS,
    PRIVACY_COLUMNS,
    build_metric_columns,
    build_privacy_cells,
    build_system_table,
    insert_columns,
)


def build_privacy_table(report: ReportData) -> ReportTable:
    """Return the table of private systems and controls. It has rows only if the report has both."""
    rows = [row for row in report.runs if row.early and (row.is_private or row.is_control)]
    rows = rows if len({row.is_control for row in rows}) == 2 else []
    caption = (
        "Private systems beside the control, which saw only the public data. ε is the total over one "
        "training run. Metric DP's η is not an ε."
    )
    table = build_system_table(
        "The cost of privacy",
        caption + cells.describe_privacy_units(rows),
        rows,
        build_metric_columns("early", *EARLY_METRICS),
    )
    return insert_columns(table, 1, PRIVACY_COLUMNS, map(build_privacy_cells, rows))


def build_inversion_table(report: ReportData) -> ReportTable:
    rows = [
        [Cell(f"{point.eta:.4g}"), build_number_cell(point.rate, format_percent)]
        for point in report.inversion
    ]
    caption = "How often a noised embedding's nearest neighbour is its original. A lower η is more noise."
    return ReportTable("Embedding inversion", caption, [ReportColumn("η"), ReportColumn("Recovered")], rows)
