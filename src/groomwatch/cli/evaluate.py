"""`evaluate`: score runs against a corpus's labels."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import groomwatch
from groomwatch.cli import options
from groomwatch.reporting import FORMATS


def _parse_named_files(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, Path]:
    files = {}
    for value in values:
        name, _, path = value.partition("=") if "=" in value else (Path(value).stem, "", value)
        if name in files:
            raise click.BadParameter(f"two slices are called {name!r}.")
        files[name] = options.INPUT_PATH.convert(path, param, ctx)
    return files


@click.command("evaluate")
@click.argument("runs", nargs=-1, required=True, type=options.INPUT_PATH)
@click.option(
    "--corpus", required=True, type=options.INPUT_PATH, help="The corpus that the runs were predicted on."
)
@options.authors
@click.option("--lines", type=options.INPUT_PATH, help="Target lines, as conversation<TAB>line.")
@options.verdicts
@click.option(
    "--format", type=click.Choice(list(FORMATS)), help="[default: by the output's extension, or table]"
)
@click.option("-o", "--output", type=options.OUTPUT_PATH, help="Write the report to this file.")
@click.option(
    "--errors",
    "errors_path",
    type=options.OUTPUT_PATH,
    help="Also write each false positive and miss to this CSV file.",
)
@click.option(
    "--at-k",
    type=click.IntRange(min=1),
    multiple=True,
    default=(10, 100, 1000),
    help="Score a queue by recall at this rank.",
)
@click.option(
    "--timeline",
    "timelines",
    multiple=True,
    metavar="CONVERSATION",
    help="Report this conversation's warnings, and in HTML plot its window scores.",
)
@click.option(
    "--at-fpr", type=options.RATE, default=0.01, help="Also report recall at this false-positive rate."
)
@click.option(
    "--prevalence", type=options.RATE, default=0.001, help="Also report precision at this positive rate."
)
@click.option(
    "--slice",
    "slices",
    multiple=True,
    metavar="NAME=FILE",
    callback=_parse_named_files,
    help="Report the FPR on these conversation ids.",
)
@click.option(
    "--author-slice",
    "author_slices",
    multiple=True,
    metavar="NAME=FILE",
    callback=_parse_named_files,
    help="Report the FPR on these author ids.",
)
@click.option(
    "--resample",
    type=click.Choice(["clusters", "conversations"]),
    default="clusters",
    help="What the bootstrap draws. A cluster is the conversations that share authors.",
)
@click.option("--resamples", type=click.IntRange(0, 10_000), default=2000, help="0 omits the intervals.")
@click.option("--stand-in", is_flag=True, help="State at the top that the labels do not mark grooming.")
@options.columns
@options.encoding
@options.force
def command(
    runs: tuple[Path, ...],
    corpus: Path,
    format: str | None,
    output: Path | None,
    errors_path: Path | None,
    force: bool,
    **evaluation_options: Any,
) -> None:
    """Score runs on PAN's two problems and on early warning.

    A run is a directory from `predict`, or an external system's directory with authors.txt, lines.txt or
    windows.jsonl. A queue from `scan --format jsonl` is scored by recall at k. Differences are measured
    from the first run.
    """
    from chatcore.errors import InputError
    from chatcore.storage.outputs import write_file_atomically
    from groomwatch.api.evaluation import infer_report_format
    from groomwatch.reporting.serialization import render_errors_csv

    if output and errors_path and output.resolve() == errors_path.resolve():
        raise InputError(f"--output and --errors are both {output}; name two files.")
    with ExitStack() as stack:  # Claim both paths first, so that an existing file is rejected before scoring.
        report_file = output and stack.enter_context(write_file_atomically(output, force))
        errors_file = errors_path and stack.enter_context(write_file_atomically(errors_path, force))
        report = groomwatch.evaluate(runs, corpus, **evaluation_options)
        if errors_file:
            errors_file.write_text(render_errors_csv(report), encoding="utf-8")
        text = report.render(format or (infer_report_format(output) if output else "table"))
        if report_file:
            report_file.write_text(text, encoding="utf-8")
        else:
            click.echo(text.encode(), nl=False)
