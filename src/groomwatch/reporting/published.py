"""Tables of published results, with this report's corresponding values and the differences."""

import re
from collections.abc import Iterator
from decimal import Decimal

from chatcore.evaluation.reports import PublishedTable, ReportData, StatisticsTable
from groomwatch.reporting.cells import Cell, ReportColumn, ReportTable

_NUMBER = re.compile(r"\d[\d,]*(\.\d+)?%?")
_DIFFERENCE_CAPTION = "A difference is ours minus theirs, in the same unit."


def build_published_tables(report: ReportData) -> Iterator[ReportTable]:
    """Yield each published table. A row that maps to a system is followed by its values and differences."""
    yield from (build_statistics_table(table) for table in report.statistics if table.is_comparable)
    for table in report.published:
        rows = []
        for row_index, published_row in enumerate(table.rows):
            rows.append(list(map(Cell, published_row)))
            rows += _build_comparison_rows(report, table, row_index)
        caption = table.source
        if len(rows) > len(table.rows):
            caption += f" Only the rows marked “Ours” are from this report. {_DIFFERENCE_CAPTION}"
        columns = [ReportColumn(title, numeric=index > 0) for index, title in enumerate(table.columns)]
        yield ReportTable(table.title, caption, columns, rows)


def build_statistics_table(table: StatisticsTable) -> ReportTable:
    """Return a column of measured values and, on the paper's own corpus, the published values too."""
    columns = [
        ReportColumn("Statistic", numeric=False),
        *map(ReportColumn, ("Ours", "Published", "Difference")),
    ]
    rows = []
    for statistic in table.rows:
        measured, difference = _compare_value(statistic.value, statistic.published)
        rows.append([Cell(statistic.name), measured, Cell(statistic.published), difference])
    if table.is_comparable:
        return ReportTable(table.title, f"{table.caption} {_DIFFERENCE_CAPTION}", columns, rows)
    return ReportTable(table.title, table.caption, columns[:2], [row[:2] for row in rows])


def _build_comparison_rows(report: ReportData, table: PublishedTable, row_index: int) -> list[list[Cell]]:
    mapping = table.measured
    # A notice marks a demo or stand-in score, which must never be compared with a published one.
    if mapping is None or report.notice:
        return []
    system = next((row for row in report.runs if row.name == mapping.systems[row_index]), None)
    if system is None:
        return []
    scores = system.steps.get(mapping.stages[row_index]) if mapping.stages else getattr(system, mapping.task)
    if not scores:
        return []
    scores = scores | {"flagged": (scores["tp"] or 0) + (scores["fp"] or 0)}
    pairs = [
        _compare_value(scores.get(metric), text)
        for metric, text in zip(mapping.metrics, table.rows[row_index][1:], strict=True)
    ]
    return [
        [Cell(f"Ours: {system.name}", indented=True), *(measured for measured, _ in pairs)],
        [Cell("Difference", indented=True), *(difference for _, difference in pairs)],
    ]


def _compare_value(value: float | None, published_text: str) -> tuple[Cell, Cell]:
    """Return cells for `value` and its difference, in the unit and precision of `published_text`."""
    if value is None or not _NUMBER.fullmatch(published_text):
        return Cell(), Cell()
    unit = "%" if published_text.endswith("%") else ""
    published = Decimal(published_text.removesuffix("%").replace(",", ""))
    measured = (Decimal(value) * (100 if unit else 1)).quantize(published)
    difference = measured - published
    difference_text = f"{difference:+,}".replace("-", "−") if difference else str(abs(difference))
    return Cell(f"{measured:,}{unit}"), Cell(f"{difference_text}{unit}")
