"""Renderers of the evaluation report."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chatcore.evaluation.reports import ReportData

# Each format's file extension, and the module that defines `render_<format>`.
FORMATS = {
    "table": ("txt", "text"),
    "json": ("json", "serialization"),
    "csv": ("csv", "serialization"),
    "markdown": ("md", "text"),
    "latex": ("tex", "text"),
    "html": ("html", "page"),
}


def render_report(report: ReportData, format: str = "table") -> str:
    """Return the report in one of `FORMATS`, with a trailing newline."""
    return getattr(import_module(f"{__name__}.{FORMATS[format][1]}"), f"render_{format}")(report)


def render_files(report: ReportData) -> dict[str, bytes]:
    """Return the report in every format and each plot as a PDF, keyed by relative path."""
    from groomwatch.reporting.page import render_html
    from groomwatch.reporting.plots import build_plots

    texts = {
        f"report.{extension}": render_report(report, name)
        for name, (extension, _) in FORMATS.items()
        if name != "html"
    }
    texts["report.html"] = render_html(report, in_directory=True)
    report_plots = list(build_plots(report))
    texts["figures/captions.txt"] = "".join(
        f"{plot.name}.pdf: {plot.title}. {plot.caption}\n" for plot in report_plots
    )
    pdfs = {f"figures/{plot.name}.pdf": plot.render_image("pdf", report.notice) for plot in report_plots}
    return {path: text.encode() for path, text in texts.items()} | pdfs
