"""The report's plots. A plot is omitted if no system has data for it."""

import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from chatcore.arrays import Floats
from chatcore.detection.warning_rule import WARNING_HISTORY_SIZE
from chatcore.escaping import escape_for_terminal
from chatcore.evaluation.reports import PRIMARY_METRICS, Interval, ReportData, SystemResult
from groomwatch.reporting import cells
from groomwatch.reporting.captions import TASK_TITLES, join_sentences
from groomwatch.reporting.plot_styles import GREY, LIGHT_GREY, RC_PARAMS, LineStyles, format_label
from groomwatch.reporting.timeline_plot import draw_timelines

WIDTH_INCHES, HEIGHT_INCHES, LINE_INCHES, PANEL_INCHES = 5.0, 3.1, 0.2, 1.25
MAX_OVERLAID_CURVES = 4  # With more curves, each gets its own panel.
MIN_MARKER_DISTANCE = 0.005  # Operating points closer than this overlap, and also get separate panels.
_DATE_METADATA_KEYS = {"svg": "Date", "pdf": "CreationDate"}

Legend = list[tuple[Line2D, str]]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    draw: Callable[[Figure], Legend]

    def render_image(self, format: str, footer: str = "") -> bytes:
        """Render the plot as "svg" or "pdf". `footer` is drawn into the image, so that copies keep it."""
        with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser supplies SVG fonts.
            figure = Figure((WIDTH_INCHES, HEIGHT_INCHES), layout="constrained")
            if legend := self.draw(figure):
                _add_legend(figure, legend)
            if footer:
                _add_footer(figure, footer)
            output = io.BytesIO()
            figure.savefig(
                output, format=format, metadata={"Creator": None, _DATE_METADATA_KEYS[format]: None}
            )
        return output.getvalue()


def _add_legend(figure: Figure, legend: Legend) -> None:
    handles, labels = zip(*legend, strict=True)
    columns = 3 if max(map(len, labels)) <= 18 else 2  # Limited by the figure's width.
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1)
    figure.set_figheight(figure.get_figheight() + 0.85 * LINE_INCHES * math.ceil(len(labels) / columns))


def _add_footer(figure: Figure, footer: str) -> None:
    lines = textwrap.wrap(footer, 110)
    footer_height = 0.6 * LINE_INCHES * len(lines) + 0.05
    figure.set_figheight(height := figure.get_figheight() + footer_height)
    figure.set_layout_engine("constrained", rect=(0, footer_height / height, 1, 1 - footer_height / height))
    figure.text(0.5, 0.02 / height, "\n".join(lines), fontsize=6, color=GREY, ha="center", va="bottom")


def build_plots(report: ReportData) -> Iterator[Plot]:
    styles, has_multiple_runs = LineStyles(report.runs), any(row.seeds > 1 for row in report.runs)
    first_run_caption = "Each system's first run." if has_multiple_runs else ""
    marker_caption = join_sentences(
        "Lines are 95% intervals." if report.settings.resamples else "",
        "Ticks are single runs, and the marker is their mean." if has_multiple_runs else "",
    )
    for task in ("authors", "early"):
        if len(rows := [row for row in report.runs if row.by_seed.get(task)]) > 1:
            yield Plot(
                task, TASK_TITLES[task], marker_caption, partial(_draw_primary_metric, styles, rows, task)
            )
    for task, subject in (("authors", "Authors"), ("early", "Early warning")):
        if rows := [row for row in report.runs if getattr(row.curves, task)]:
            caption = "The threshold varies along each line, and the marker is at the system's own."
            draw = partial(_draw_precision_recall, styles, rows, task)
            title = f"{subject}: precision against recall"
            yield Plot(f"{task}-precision-recall", title, join_sentences(caption, first_run_caption), draw)
    if rows := [row for row in report.runs if row.curves.skepticism]:
        caption = join_sentences("The marker is at the system's own skepticism.", first_run_caption)
        yield Plot(
            "skepticism", "F-latency against skepticism", caption, partial(_draw_skepticism, styles, rows)
        )
    early = [row for row in report.runs if row.by_seed.get("early")]
    if any(row.privacy and row.privacy.epsilon for row in early):
        caption = (
            "ε is the total over training, and variants are offset sideways. Private data helps only above "
            "the public-data control."
        )
        yield Plot(
            "epsilon",
            "Utility against ε",
            join_sentences(caption, marker_caption),
            partial(_draw_epsilon, styles, early),
        )
    if rows := [row for row in report.runs if row.curves.latencies]:
        caption = join_sentences(
            "True warnings only. Median, quartiles, and 10th and 90th percentiles.", first_run_caption
        )
        yield Plot("latency", "Warning latency", caption, partial(_draw_latency, styles, rows))
    if report.inversion:
        caption = "A lower η is more noise. η is not an ε, and its scale depends on the encoder."
        yield Plot("inversion", "Inversion against η", caption, partial(_draw_inversion, styles, report))
    for number, conversation_id in enumerate(report.settings.timelines, 1):
        if rows := [row for row in report.runs if conversation_id in row.curves.timelines]:
            has_gaps = any(None in row.curves.timelines[conversation_id].scores for row in rows)
            caption = join_sentences(
                f"The warning comes once as many of the last {WARNING_HISTORY_SIZE} windows as the "
                "skepticism are positive.",
                "Gaps are skipped windows, which cannot change the warning." if has_gaps else "",
                first_run_caption,
            )
            title = f"Window scores in conversation {escape_for_terminal(conversation_id)}"
            yield Plot(
                f"timeline-{number}", title, caption, partial(draw_timelines, styles, rows, conversation_id)
            )


def _draw_estimate(
    axes: Axes, styles: LineStyles, row: SystemResult, task: str, position: float, vertical: bool = True
) -> Line2D:
    """Draw the task's primary metric with its interval and individual runs, at `position`."""

    def draw_values(values: Sequence[float], **overrides: object) -> Line2D:
        positions = [position] * len(values)
        return axes.plot(
            *((positions, values) if vertical else (values, positions)), **styles(row, **overrides)
        )[0]

    if bounds := row.intervals[task].get(PRIMARY_METRICS[task]):
        draw_values(bounds, marker="", linestyle="-", linewidth=1.1)
    if row.seeds > 1:
        draw_values(
            row.by_seed[task], marker="_" if vertical else "|", linestyle="", markersize=10, alpha=0.7
        )
    return draw_values([getattr(row, task)[PRIMARY_METRICS[task]]], linestyle="", zorder=3)


def _create_system_axes(figure: Figure, rows: Sequence[SystemResult], task: str) -> Axes:
    axes = figure.subplots()
    axes.set_yticks(range(len(rows)), [format_label(row, task) for row in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.set_figheight(0.7 + 1.15 * LINE_INCHES * max(len(rows), 4))
    return axes


def _draw_primary_metric(
    styles: LineStyles, rows: Sequence[SystemResult], task: str, figure: Figure
) -> Legend:
    axes = _create_system_axes(figure, rows, task)
    for index, row in enumerate(rows):
        _draw_estimate(axes, styles, row, task, index, vertical=False)
    axes.set(xlabel=TASK_TITLES[task], xlim=_compute_axis_limits(axes.dataLim.intervalx))
    return []


def _draw_latency(styles: LineStyles, rows: Sequence[SystemResult], figure: Figure) -> Legend:
    axes = _create_system_axes(figure, rows, "early")
    for index, row in enumerate(rows):
        first, low, median, high, last = np.percentile(row.curves.latencies, [10, 25, 50, 75, 90])
        colour = styles(row)["color"]
        axes.hlines(index, first, last, color=colour, linewidth=1.1)
        axes.hlines(index, low, high, color=colour, linewidth=7, alpha=0.35)
        axes.plot(median, index, **styles(row))
    axes.set_xlabel("Messages to the warning")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    return []


def _compute_axis_limits(values: Floats | Sequence[float]) -> Interval:
    """Return axis limits around `values` with a margin for markers, clamped to just outside [0, 1]."""
    low, high = float(np.min(values)), float(np.max(values))
    margin = max(0.06 * (high - low), 0.01)
    return max(low - margin, -margin / 2), min(high + margin, 1 + margin / 2)


class _Curve(NamedTuple):
    row: SystemResult
    label: str
    vertices: Floats  # Shape (n, 2).
    operating_point: tuple[float, float]  # The system's operating point.


def _can_overlay(curves: Sequence[_Curve]) -> bool:
    """Return whether `curves` are distinguishable in a single panel."""
    are_separated = all(
        math.dist(curve.operating_point, other.operating_point) >= MIN_MARKER_DISTANCE
        for curve, other in combinations(curves, 2)
    )
    return len(curves) <= MAX_OVERLAID_CURVES and are_separated


def _draw_curves(
    figure: Figure, styles: LineStyles, curves: Sequence[_Curve], titles: tuple[str, str]
) -> list[Axes]:
    """Draw `curves` in one panel if possible, or else one per panel with the others as background."""
    if _can_overlay(curves):
        panels = [figure.subplots()] * len(curves)
        panels[0].set(xlabel=titles[0], ylabel=titles[1])
    else:
        panels = _create_panels(figure, curves, titles)
    for axes, curve in zip(panels, curves, strict=True):
        axes.plot(*curve.vertices.T, **styles(curve.row, marker=""))
        axes.plot(
            *curve.operating_point, zorder=3, markeredgecolor="white", markersize=8, **styles(curve.row)
        )
    return panels


def _create_panels(figure: Figure, curves: Sequence[_Curve], titles: tuple[str, str]) -> list[Axes]:
    column_count = 2 if len(curves) in (2, 4) else 3 if len(curves) <= 9 else 4
    row_count = math.ceil(len(curves) / column_count)
    figure.set_figheight(0.4 + PANEL_INCHES * row_count)
    figure.supylabel(titles[1], fontsize=9)
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(curves))]
    for index, (axes, curve) in enumerate(zip(panels, curves, strict=True)):
        axes.add_collection(
            LineCollection([other.vertices for other in curves], colors=LIGHT_GREY, linewidths=0.7)
        )
        axes.set_title(textwrap.fill(curve.label, 24 if column_count < 4 else 17), fontsize=7.5, pad=3)
        is_bottom_row = index + column_count >= len(curves)
        axes.tick_params(
            labelsize=7, length=2, labelleft=index % column_count == 0, labelbottom=is_bottom_row
        )
        axes.locator_params(nbins=3, steps=[1, 2, 5, 10])
        if is_bottom_row:
            axes.set_xlabel(titles[0], fontsize=8)
    return panels


def _build_legend(styles: LineStyles, curves: Sequence[_Curve]) -> Legend:
    if not _can_overlay(curves):
        return []
    return [(Line2D([], [], **styles(curve.row)), curve.label) for curve in curves]


def _draw_precision_recall(
    styles: LineStyles, rows: Sequence[SystemResult], task: str, figure: Figure
) -> Legend:
    def build_step_vertices(points: Sequence[tuple[float, float]]) -> Floats:
        recall, precision = np.repeat(points, 2, axis=0).T
        return np.column_stack([np.append(0, recall[:-1]), precision])

    curves = [
        _Curve(
            row,
            format_label(row, task),
            build_step_vertices(getattr(row.curves, task)),
            row.curves.points[task],
        )
        for row in rows
    ]
    # All curves share their end points, so zoom to twice the worst system's distance from (1, 1).
    shortfall = 1 - np.min([curve.operating_point for curve in curves], axis=0)
    recall, precision = np.clip(1 - 2 * shortfall, 0, 0.9)
    for axes in _draw_curves(figure, styles, curves, ("Recall", "Precision")):
        axes.set(xlim=_compute_axis_limits([recall, 1]), ylim=_compute_axis_limits([precision, 1]))
    return _build_legend(styles, curves)


def _draw_skepticism(styles: LineStyles, rows: Sequence[SystemResult], figure: Figure) -> Legend:
    curves = []
    for row in rows:
        vertices = np.column_stack([np.arange(1, WARNING_HISTORY_SIZE + 1), row.curves.skepticism])
        curves.append(
            _Curve(row, format_label(row), vertices, tuple(vertices[row.thresholds.skepticism - 1]))
        )
    limits = _compute_axis_limits([value for row in rows for value in row.curves.skepticism])
    ticks = (
        range(1, WARNING_HISTORY_SIZE + 1)
        if _can_overlay(curves)
        else (1, WARNING_HISTORY_SIZE // 2, WARNING_HISTORY_SIZE)
    )
    for axes in _draw_curves(figure, styles, curves, ("Skepticism", "F-latency")):
        axes.set(xticks=ticks, xlim=(0.5, WARNING_HISTORY_SIZE + 0.5), ylim=limits)
    return _build_legend(styles, curves)


def _draw_series(axes: Axes, styles: LineStyles, points: Sequence[tuple[float, SystemResult]]) -> Legend:
    """Draw systems that differ only in their noise, each in its own style, joined by a grey line."""
    ordered = sorted(points, key=lambda point: point[0])
    marks = [_draw_estimate(axes, styles, row, "early", position) for position, row in ordered]
    axes.plot(*np.concatenate([mark.get_xydata() for mark in marks]).T, color=LIGHT_GREY, zorder=1)
    return [(mark, format_label(row)) for mark, (_, row) in zip(marks, ordered, strict=True)]


def _draw_epsilon(styles: LineStyles, rows: Sequence[SystemResult], figure: Figure) -> Legend:
    axes, variants, legend = figure.subplots(), defaultdict(list), []
    for row in rows:
        if row.privacy and row.privacy.epsilon:
            variants[_get_series_key(row)].append((row.privacy.epsilon, row))
    epsilons = [epsilon for points in variants.values() for epsilon, _ in points]
    low, high = min(epsilons) / 2.1, max(epsilons) * 2.1  # Leaves a tick on each side.
    for index, points in enumerate(variants.values()):
        # Variants at the same ε would overlap, so offset them by 4% of the axis.
        shift = (high / low) ** ((index - (len(variants) - 1) / 2) / 25)
        legend += _draw_series(axes, styles, [(epsilon * shift, row) for epsilon, row in points])
    for row in rows:
        if row.is_control and row.early:
            legend.append(
                (axes.axhline(row.early["f_latency"] or 0, **styles(row, marker="")), format_label(row))
            )
            if bounds := row.intervals["early"].get("f_latency"):
                axes.axhspan(*bounds, color=styles(row)["color"], alpha=0.1, linewidth=0)
    ticks = 2.0 ** np.arange(np.ceil(np.log2(low)), np.log2(high), 1 + np.log2(high / low) // 8)
    axes.set(xscale="log", xlabel="Total ε", ylabel="F-latency", xlim=(low, high))
    axes.set_ylim(_compute_axis_limits(axes.dataLim.intervaly))
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    return legend


def _get_series_key(row: SystemResult) -> object:
    """Return the key shared by the points of one series."""
    if row.model is None:
        return row.name
    model, mechanism = row.model, cells.build_mechanism_cell(row)
    return mechanism, model.preset, model.encoder, model.training.clipping, model.training.aggregation


def _draw_inversion(styles: LineStyles, report: ReportData, figure: Figure) -> Legend:
    axes = figure.subplots()
    etas, rates = [point.eta for point in report.inversion], [point.rate for point in report.inversion]
    legend = [(axes.plot(etas, rates, color=GREY, marker=".")[0], "Embeddings recovered")]
    noised = [
        (row.privacy.eta, row)
        for row in report.runs
        if row.by_seed.get("early") and row.privacy and row.privacy.eta and row.name in report.inverted
    ]
    if noised:
        legend += _draw_series(axes, styles, noised)
    axes.set(xlabel="η", ylabel="Fraction recovered, and F-latency" if noised else "Fraction recovered")
    axes.set(
        xscale="log" if max(etas) > 25 * min(etas) else "linear",
        ylim=_compute_axis_limits(axes.dataLim.intervaly),
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    return legend
