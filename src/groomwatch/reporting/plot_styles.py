"""Plot styles. A system has the same colour, dash pattern and marker in every plot."""

from collections.abc import Sequence
from typing import Any

from chatcore.escaping import escape_for_terminal
from chatcore.evaluation.reports import SystemResult
from groomwatch.reporting import cells

# Okabe and Ito's and Paul Tol's colours, which are colour-blind safe. The three lengths are coprime,
# so each system gets a distinct combination.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#332288"),
    *("#56b4e9", "#882255", "#999933", "#117733", "#aa4499", "#000000"),
)
DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)), (0, (2.5, 2.5)))
MARKERS = "os^DvPX"
GREY, LIGHT_GREY = "#555555", "#d5d5d5"
MAX_LABEL_LENGTH = 32  # characters

RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "groomwatch",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "lines.linewidth": 1.5,
    "lines.markersize": 5.5,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 3,
}


class LineStyles:
    def __init__(self, rows: Sequence[SystemResult]) -> None:
        self._indices = {id(row): index for index, row in enumerate(rows)}

    def __call__(self, row: SystemResult, **overrides: Any) -> dict[str, Any]:
        """Return Matplotlib's line keywords for the system in `row`."""
        index = self._indices[id(row)]
        choices = {"color": COLOURS, "linestyle": DASHES, "marker": MARKERS}
        return {key: values[index % len(values)] for key, values in choices.items()} | overrides


def format_label(row: SystemResult, task: str = "early") -> str:
    """Return a legend label. A long name is truncated in the middle, since related names differ at an end."""
    name, half = escape_for_terminal(row.name), MAX_LABEL_LENGTH // 2
    if len(name) > MAX_LABEL_LENGTH:
        name = f"{name[: half - 1]}…{name[-half:]}"
    return name + cells.get_footnote_marks(row, task)
