"""The report's tables. A table is omitted if no system has data for it."""

from dataclasses import replace

from chatcore.evaluation.reports import ReportData
from groomwatch.reporting.cells import ReportTable
from groomwatch.reporting.published import build_statistics_table
from groomwatch.reporting.tables import comparisons, operations, privacy, tasks


def build_measured_tables(report: ReportData) -> list[ReportTable]:
    tables = [
        tasks.build_summary_table(report),
        tasks.build_author_table(report),
        tasks.build_step_table(report),
        tasks.build_line_table(report),
        tasks.build_early_warning_table(report),
        tasks.build_oracle_table(report),
        tasks.build_timeline_table(report),
        tasks.build_queue_table(report),
        privacy.build_privacy_table(report),
        operations.build_operator_table(report),
        operations.build_slice_table(report),
        comparisons.build_comparison_table(report),
        comparisons.build_disagreement_table(report),
        comparisons.build_seed_table(report),
        privacy.build_inversion_table(report),
        operations.build_timing_table(report),
        *(build_statistics_table(table) for table in report.statistics if not table.is_comparable),
    ]
    return [replace(table.drop_empty_columns(), notice=report.notice) for table in tables if table.rows]
