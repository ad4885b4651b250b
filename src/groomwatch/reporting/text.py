"""Render the report for a terminal, as Markdown and as LaTeX. User-supplied names are escaped in each."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import replace

from chatcore.escaping import escape_for_terminal
from chatcore.evaluation.reports import ReportData
from groomwatch.reporting.captions import (
    PUBLISHED_TITLE,
    TERMS_TITLE,
    build_footnotes,
    define_terms,
    describe_evaluation,
    join_sentences,
)
from groomwatch.reporting.cells import Cell, ReportColumn, ReportTable
from groomwatch.reporting.published import build_published_tables
from groomwatch.reporting.tables import build_measured_tables
from groomwatch.terminal_tables import format_table, get_display_width, pad_cells

TERMINAL_WIDTH = 110

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # After \\, these would parse as arguments.
        **{character: f"${character}$" for character in "<>|"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"},
        **{"ε": r"$\varepsilon$", "δ": r"$\delta$", "η": r"$\eta$", "±": r"$\pm$", "−": "$-$"},
        **{"†": r"$^\dagger$", "‡": r"$^\ddagger$"},
    }
)


def _format_grid(
    table: ReportTable, escape: Callable[[str], str], bold_template: str = "%s", *, all_details: bool = False
) -> list[list[str]]:
    """Return the header and rows as escaped strings. `all_details` includes every interval."""

    def format_cell(cell: Cell, column: ReportColumn) -> str:
        text = bold_template % escape(cell.text) if cell.strong else escape(cell.text)
        detail = f" {cell.detail}" if (all_details or column.details) and cell.detail else ""
        return text + escape(cell.mark + detail)

    header = [escape(column.title) for column in table.columns]
    return [header, *(list(map(format_cell, row, table.columns, strict=True)) for row in table.rows)]


def _get_numeric_indices(table: ReportTable) -> list[int]:
    return [index for index, column in enumerate(table.columns) if column.numeric]


def render_terminal_table(table: ReportTable) -> str:
    """Render one table, with its title and caption, for a terminal."""
    header, *body = _format_grid(table, escape_for_terminal)
    for index in _get_numeric_indices(table):  # Align the digits; marks and intervals extend to their right.
        value_widths = [len(escape_for_terminal(row[index].text)) for row in table.rows]
        suffix_widths = [len(row[index]) - length for row, length in zip(body, value_widths, strict=True)]
        for row, suffix_width in zip(body, suffix_widths, strict=True):
            row[index] += " " * (max(suffix_widths) - suffix_width)
    lines = format_table(header, body, right_aligned=_get_numeric_indices(table))
    return "\n".join(
        [
            escape_for_terminal(table.title),
            *lines,
            _format_paragraph(table.caption, table.notice, *table.findings),
        ]
    )


def _wrap_text(text: str) -> str:
    return textwrap.fill(escape_for_terminal(text), TERMINAL_WIDTH, break_on_hyphens=False)


def _format_paragraph(*lines: str) -> str:
    return "\n".join(_wrap_text(line) for line in lines if line)


def _format_terms(report: ReportData) -> list[str]:
    return [f"{term}: {definition}" for term, definition in define_terms(report).items()]


def render_summary(report: ReportData) -> str:
    """Render only the summary table, for a terminal."""
    table = replace(build_measured_tables(report)[0], notice="")  # The notice is printed directly above.
    blocks = [_format_paragraph(report.title, report.notice), render_terminal_table(table)]
    return (
        "\n\n".join(filter(None, [*blocks, _format_paragraph(*build_footnotes(report), *report.notes)]))
        + "\n"
    )


def render_table(report: ReportData) -> str:
    blocks = [_format_paragraph(report.title, report.notice)]
    blocks.append(_format_paragraph(describe_evaluation(report), *report.notes, *build_footnotes(report)))
    blocks += [
        *map(render_terminal_table, build_measured_tables(report)),
        _format_paragraph(TERMS_TITLE, *_format_terms(report)),
    ]
    blocks += [f"Signature: {report.signature}"]
    if published_tables := list(build_published_tables(report)):
        blocks += [
            f"{PUBLISHED_TITLE}\n{'═' * len(PUBLISHED_TITLE)}",
            *map(render_terminal_table, published_tables),
        ]
    return "\n\n".join(blocks) + "\n"


def _escape_markdown(text: str) -> str:
    """Escape Markdown syntax, including text that a renderer would autolink."""
    return re.sub(r"[\\`*_\[<>|&#~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", escape_for_terminal(text))


def _render_markdown_table(table: ReportTable, level: str) -> str:
    header, *body = pad_cells(
        _format_grid(table, _escape_markdown, "**%s**"), right_aligned=_get_numeric_indices(table)
    )
    dashes = ["-" * max(get_display_width(title) - 1, 1) for title in header]
    separator = [
        f"{dash}:" if column.numeric else f":{dash}"
        for dash, column in zip(dashes, table.columns, strict=True)
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, separator, *body))
    paragraphs = [join_sentences(table.caption, table.bold, table.notice), *table.findings]
    return "\n\n".join([f"{level} {_escape_markdown(table.title)}", grid, *map(_escape_markdown, paragraphs)])


def render_markdown(report: ReportData) -> str:
    blocks = [
        f"# {_escape_markdown(report.title)}",
        report.notice and f"> **{_escape_markdown(report.notice)}**",
    ]
    blocks += map(_escape_markdown, [describe_evaluation(report), *report.notes, *build_footnotes(report)])
    blocks += [_render_markdown_table(table, "##") for table in build_measured_tables(report)]
    blocks += [
        f"## {TERMS_TITLE}",
        "\n".join(f"- {_escape_markdown(term)}" for term in _format_terms(report)),
    ]
    blocks.append(f"Signature: `{report.signature}`")
    if published_tables := list(build_published_tables(report)):
        blocks += [
            f"## {PUBLISHED_TITLE}",
            *(_render_markdown_table(table, "###") for table in published_tables),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape_latex(text: str) -> str:
    return escape_for_terminal(text).translate(_LATEX_ESCAPES)


def _render_latex_table(table: ReportTable, caveat: str) -> str:
    header, *body = (
        " & ".join(row) + r" \\"
        for row in _format_grid(table, _escape_latex, r"\textbf{%s}", all_details=True)
    )
    caption = join_sentences(f"{table.title}.", table.caption, table.bold, caveat, table.notice)
    lines = [
        r"\begin{table*}[htbp]",
        r"\centering\small\setlength{\belowcaptionskip}{4pt}",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('r' if column.numeric else 'l' for column in table.columns)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        *(r"\end{tabular}}", r"\end{table*}"),
        *(f"\n{_escape_latex(finding)}" for finding in table.findings),
    ]
    return "\n".join(lines)


def render_latex(report: ReportData) -> str:
    """Return a LaTeX fragment. Each caption repeats the caveats, because tables are copied individually."""
    blocks = [f"% Needs \\usepackage{{booktabs,graphicx}}\n% Signature: {report.signature}"]
    blocks += [report.notice and rf"\textbf{{{_escape_latex(report.notice)}}}"]
    blocks += map(_escape_latex, [describe_evaluation(report), *report.notes, *_format_terms(report)])
    for table in build_measured_tables(report):
        notes = [note for note in build_footnotes(report) if table.has_mark(note[0])]
        blocks.append(_render_latex_table(table, join_sentences(*notes)))
    blocks += [_render_latex_table(table, f"{PUBLISHED_TITLE}.") for table in build_published_tables(report)]
    return "\n\n".join(filter(None, blocks)) + "\n"
