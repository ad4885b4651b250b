"""The renderer-independent table model, and the formatting of its cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chatcore.evaluation.reports import Interval, SystemResult
from chatcore.evaluation.runs import is_threshold_assumed

MISSING = "–"
ADAPTED_MARK = "†"
CROSSES_SEGMENTS_MARK = "‡"
MECHANISM_LABELS = {"none": "none", "metric": "metric DP", "dpsgd": "DP-SGD", "dpfedavg": "DP-FedAvg"}

Formatter = Callable[[float], str]


@dataclass(frozen=True)
class Cell:
    text: str = MISSING
    mark: str = ""
    detail: str = ""  # An interval or other secondary text.
    strong: bool = False
    runs: str = ""  # The range over a system's runs; rendered only in HTML.
    indented: bool = False  # The row belongs to the one above; rendered only in HTML.


@dataclass(frozen=True)
class ReportColumn:
    title: str
    numeric: bool = True
    details: bool = False  # Whether text formats also render each cell's `detail`.


@dataclass(frozen=True)
class ReportTable:
    title: str
    caption: str
    columns: Sequence[ReportColumn]
    rows: Sequence[Sequence[Cell]]
    bold: str = ""  # The meaning of bold cells, for formats that support bold.
    findings: Sequence[str] = ()  # Sentences rendered below the table.
    notice: str = ""  # The report's notice, repeated because tables are copied individually.

    def has_mark(self, mark: str) -> bool:
        return any(mark in cell.mark for row in self.rows for cell in row)

    def drop_empty_columns(self) -> ReportTable:
        indices = [
            index
            for index in range(len(self.columns))
            if any(row[index].text != MISSING for row in self.rows)
        ]
        rows = [[row[index] for index in indices] for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in indices], rows=rows)


def format_score(value: float) -> str:
    return f"{value:.3f}"


def format_signed(value: float) -> str:
    return f"{value:+z.3f}".replace("-", "−")


def format_percent(value: float) -> str:
    return "<0.01%" if 0 < value < 0.00005 else f"{value:.2%}"


def format_p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def format_number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")


def format_duration(value: float) -> str:
    if value < 0.005:
        return "<0.01 s"
    return f"{value / 60:,.0f} min" if value >= 600 else f"{value:.{2 if value < 1 else 1}f} s"


def build_number_cell(value: float | None, formatter: Formatter = format_score) -> Cell:
    return Cell() if value is None else Cell(formatter(value))


def format_interval(bounds: Interval | None, formatter: Formatter) -> str:
    return "" if bounds is None else f"[{formatter(bounds[0])}, {formatter(bounds[1])}]"


def format_range(values: Sequence[float], formatter: Formatter) -> str:
    """Format the minimum and maximum of `values`, or one value if they format identically."""
    low, high = formatter(min(values)), formatter(max(values))
    return low if low == high else f"{low} to {high}"


def get_footnote_marks(row: SystemResult, task: str) -> str:
    task = "early" if task == "oracle" else task
    adapted = ADAPTED_MARK if task in row.adapted else ""
    return adapted + CROSSES_SEGMENTS_MARK if task == "early" and row.crosses_segments else adapted


def build_system_cell(row: SystemResult) -> Cell:
    counts = {"runs": row.seeds, "folds": row.folds}
    detail = ", ".join(f"{value} {noun}" for noun, value in counts.items() if value > 1)
    return Cell(row.name, detail=detail and f"({detail})")


def build_threshold_cell(row: SystemResult) -> Cell:
    if not row.early:
        return Cell()
    detail = "(assumed)" if is_threshold_assumed(row.thresholds) else ""
    return Cell(
        format_range([thresholds.window for thresholds in row.all_thresholds], _format_threshold),
        detail=detail,
    )


def build_skepticism_cell(row: SystemResult) -> Cell:
    return (
        Cell(format_range([thresholds.skepticism for thresholds in row.all_thresholds], format_number))
        if row.early
        else Cell()
    )


def _format_threshold(value: float) -> str:
    """Format with three significant digits, or more where that would round a value to 1."""
    leading_nines = -math.floor(math.log10(1 - value)) if 0.99 < value < 1 else 0
    return f"{value:.{max(3, leading_nines + 1)}g}".replace("-", "−")


def build_mechanism_cell(row: SystemResult) -> Cell:
    """Return the privacy mechanism, with the first clause of its privacy unit as the detail."""
    if row.is_control:
        return Cell("public data only")
    if row.privacy is None:
        return Cell("not stated")
    unit = f"({row.privacy.unit.split(',')[0]})" if row.is_private and row.privacy.unit else ""
    return Cell(MECHANISM_LABELS[row.privacy.mechanism], detail=unit)


def describe_privacy_units(rows: Sequence[SystemResult]) -> str:
    """Return caption sentences that state each mechanism's privacy unit in full."""
    units = {
        (MECHANISM_LABELS[row.privacy.mechanism], row.privacy.unit): None
        for row in rows
        if row.privacy and row.is_private
    }
    return "".join(f" The unit of {name} is {unit}." for name, unit in units if unit)


def build_guarantee_cell(row: SystemResult) -> Cell:
    privacy = row.privacy
    if privacy is None or not row.is_private:
        return Cell()
    if privacy.eta is not None:
        return Cell("no ε", detail=f"(η = {privacy.eta:.3g})")
    if privacy.epsilon is None:
        return Cell("no guarantee")
    terms = {"δ =": privacy.delta, "nominal ε": privacy.nominal_epsilon}
    detail = ", ".join(f"{name} {value:.3g}" for name, value in terms.items() if value is not None)
    return Cell(_format_epsilon(privacy.epsilon), detail=detail and f"({detail})")


def _format_epsilon(epsilon: float) -> str:
    """Round ε up to two decimals, so that the printed guarantee is never stronger than the real one."""
    nearest = round(epsilon, 2)
    return f"{nearest + 0.01 if nearest < epsilon else nearest:.2f}"
