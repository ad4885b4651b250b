"""`scan`: rank chat logs into a review queue."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import groomwatch
from groomwatch.cli import options
from groomwatch.cli.signals import examples
from groomwatch.ranking import BUILTIN_WEIGHTS_FILE, QUEUE_FORMATS


def _print_weights(ctx: click.Context, param: click.Parameter, requested: bool) -> None:
    if requested:
        click.echo(BUILTIN_WEIGHTS_FILE.read_text(encoding="utf-8"), nl=False)
        ctx.exit()


@click.command("scan")
@click.argument("files", nargs=-1, required=True, type=options.INPUT_PATH)
@click.option("--model", type=options.INPUT_DIRECTORY, help="Without one, rank by signals and flag nobody.")
@click.option(
    "--by",
    type=click.Choice(["conversation", "account"]),
    default="conversation",
    help="One entry for each conversation, or for each person.",
)
@click.option(
    "--format", type=click.Choice(QUEUE_FORMATS), help="[default: from the output's extension, or table]"
)
@click.option(
    "-o", "--output", type=options.OUTPUT_PATH, help="Write the queue to this file, readable only by you."
)
@click.option(
    "--show-text", is_flag=True, help="Include the evidence lines' text, and in HTML whole transcripts."
)
@click.option(
    "--top", type=click.IntRange(min=1), help="Show this many entries, including unqueued ones if needed."
)
@options.minors
@options.verdicts
@click.option("--weights", type=options.INPUT_PATH, help="Your own weights for stages and signals, as TOML.")
@click.option(
    "--print-weights",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_weights,
    help="Print the default weights file, to edit.",
)
@click.option(
    "--lexicon", type=options.INPUT_DIRECTORY, help="Your own word lists, one <stage>.txt for each stage."
)
@examples
@click.option(
    "--encoder",
    type=options.NAME_OR_PATH,
    metavar="NAME|DIR",
    help="The signals' encoder; also the model's, if that was trained with a directory.  [default: MiniLM]",
)
@click.option(
    "--signals/--no-signals", default=True, help="Without signals, word lists rank and no encoder is needed."
)
@click.option(
    "--engine",
    type=click.Choice(["local", "ray"]),
    default="local",
    help="ray sends the chats to the cluster in RAY_ADDRESS.",
)
@options.allow_demo
@options.columns
@options.encoding
@options.part
@options.force
def command(
    files: tuple[Path, ...],
    model: Path | None,
    format: str | None,
    output: Path | None,
    allow_demo: bool,
    force: bool,
    **settings: Any,
) -> None:
    """Rank the conversations in FILES for a person to review."""
    from chatcore.storage.outputs import write_file_atomically
    from groomwatch.api.model import get_encoder_directory
    from groomwatch.reporting.queue.page import render_html
    from groomwatch.reporting.queue.text import render_csv, render_json, render_jsonl, render_table

    extension = output.suffix.lower()[1:] if output else ""
    format = format or (extension if extension in QUEUE_FORMATS else "table")
    with write_file_atomically(output, force) if output else nullcontext() as temporary_path:
        encoder_directory = get_encoder_directory(settings["encoder"])
        loaded_model = groomwatch.load(model, encoder=encoder_directory, allow_demo=allow_demo)
        queue = loaded_model.scan(*files, timelines=format == "html", **settings)
        renderers = {
            "table": render_table,
            "jsonl": render_jsonl,
            "json": render_json,
            "csv": render_csv,
            "html": render_html,
        }
        text = renderers[format](queue)
        if temporary_path:  # a spreadsheet needs the byte-order mark to show accents
            temporary_path.write_text(text, encoding="utf-8-sig" if format == "csv" else "utf-8")
        else:
            click.echo(text.encode(), nl=False)
    if output or format != "table":
        options.print_status(f"{queue.caveat} {queue.summary}".strip())
