"""Draw one conversation's window scores and warning, as in the federated paper's Figure 5."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from chatcore.evaluation.reports import SystemResult, Timeline
from groomwatch.reporting.plot_styles import GREY, LineStyles, format_label

_PANEL_INCHES = 1.15
_MAX_SINGLE_COLUMN_PANELS = 3
_SCORE_STYLE: dict[str, Any] = {"marker": "o", "markersize": 3.5, "markeredgewidth": 0.7}
_THRESHOLD_STYLE: dict[str, Any] = {"color": GREY, "linestyle": (0, (4, 2)), "linewidth": 0.9}
_WARNING_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.2}


def draw_timelines(
    styles: LineStyles, rows: Sequence[SystemResult], conversation_id: str, figure: Figure
) -> list[tuple[Line2D, str]]:
    """Draw one panel for each system in `rows`, and return the legend's entries."""
    column_count = 1 if len(rows) <= _MAX_SINGLE_COLUMN_PANELS else 2
    row_count = math.ceil(len(rows) / column_count)
    figure.set_figheight(0.6 + _PANEL_INCHES * row_count)
    figure.supylabel("Window score", fontsize=9)
    for index, row in enumerate(rows):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        timeline = row.curves.timelines[conversation_id]
        _draw_timeline(axes, timeline, styles(row)["color"])
        outcome = f"warning at {timeline.latency:,}" if timeline.latency else "no warning"
        axes.set_title(
            f"{format_label(row)}\n{outcome}, skepticism {timeline.skepticism}", fontsize=7.5, pad=3
        )
        if index + column_count >= len(rows):
            axes.set_xlabel("Message", fontsize=8)
    return [
        (Line2D([], [], color=GREY, linestyle="", **_SCORE_STYLE), "Positive window"),
        (Line2D([], [], **_THRESHOLD_STYLE), "Threshold"),
        (Line2D([], [], **_WARNING_STYLE), "Warning"),
    ]


def _draw_timeline(axes: Axes, timeline: Timeline, colour: str) -> None:
    scores = np.array(timeline.scores, float)  # A skipped window becomes NaN, and leaves a gap.
    positions, is_positive = np.arange(1, len(scores) + 1), scores >= timeline.threshold
    axes.plot(positions, scores, color=colour, linewidth=0.9, markerfacecolor="white", **_SCORE_STYLE)
    axes.plot(positions[is_positive], scores[is_positive], color=colour, linestyle="", **_SCORE_STYLE)
    axes.axhline(timeline.threshold, **_THRESHOLD_STYLE)
    if timeline.latency:
        axes.axvline(timeline.latency, zorder=1, **_WARNING_STYLE)
    if not ((scores < 0) | (scores > 1)).any() and 0 <= timeline.threshold <= 1:
        axes.set_ylim(-0.08, 1.08)
    axes.set_xlim(0.5, len(scores) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.tick_params(labelsize=7, length=2)
