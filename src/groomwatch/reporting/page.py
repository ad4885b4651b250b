"""Render the report as one HTML page with no scripts and no external resources."""

from base64 import b64encode

from chatcore.evaluation.reports import ReportData
from groomwatch.reporting import captions
from groomwatch.reporting.plots import build_plots
from groomwatch.reporting.published import build_published_tables
from groomwatch.reporting.serialization import render_csv
from groomwatch.reporting.tables import build_measured_tables
from groomwatch.reporting.text import render_latex
from groomwatch.templates import render_page


def render_html(report: ReportData, in_directory: bool = False) -> str:
    """Return the page. With `in_directory` it links to the LaTeX and CSV files; otherwise it embeds them."""
    downloads = {"LaTeX": ("report.tex", render_latex), "CSV": ("report.csv", render_csv)}
    links = {
        title: (name, name if in_directory else _build_data_url(render(report).encode(), "text/plain"))
        for title, (name, render) in downloads.items()
    }
    images = [
        (plot, _build_data_url(plot.render_image("svg", report.notice), "image/svg+xml"))
        for plot in build_plots(report)
    ]
    return render_page(
        "reporting/page.html",
        report=report,
        description=captions.describe_evaluation(report),
        footnotes=captions.build_footnotes(report),
        terms=captions.define_terms(report),
        tables=build_measured_tables(report),
        images=images,
        links=links,
        in_directory=in_directory,
        published_title=captions.PUBLISHED_TITLE,
        published=list(build_published_tables(report)),
    )


def _build_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
