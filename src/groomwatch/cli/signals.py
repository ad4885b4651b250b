"""`signals`: the messages on which a signal fires."""

from pathlib import Path
from typing import Any

import click

import groomwatch
from groomwatch.cli import options
from groomwatch.signals import BUILTIN_EXAMPLES, DEFAULT_ENCODER

examples = click.option(
    "--examples",
    type=options.INPUT_DIRECTORY,
    help="Your own signals and additions, one <signal>.toml for each.",
)


def _print_examples(ctx: click.Context, param: click.Parameter, name: str | None) -> None:
    if name is not None:
        click.echo((BUILTIN_EXAMPLES / f"{name}.toml").read_bytes(), nl=False)
        ctx.exit()


@click.command("signals")
@click.argument("files", nargs=-1, required=True, type=options.INPUT_PATH)
@click.option("--format", type=click.Choice(["table", "jsonl"]), default="table", help="How to print them.")
@click.option("--show-text", is_flag=True, help="Include each message's text.")
@examples
@click.option(
    "--print-examples",
    type=click.Choice(sorted(path.stem for path in BUILTIN_EXAMPLES.glob("*.toml"))),
    metavar="SIGNAL",
    is_eager=True,
    expose_value=False,
    callback=_print_examples,
    help="Print the file of a built-in signal, such as asks_age.",
)
@click.option(
    "--encoder", type=options.NAME_OR_PATH, metavar="NAME|DIR", default=DEFAULT_ENCODER, help="The encoder."
)
@options.columns
@options.encoding
@options.part
def command(
    files: tuple[Path, ...], format: str, show_text: bool, examples: Path | None, encoder: str, **reading: Any
) -> None:
    """List the messages in FILES that show a signal, such as asking for secrecy."""
    from groomwatch.signals.finder import SignalFinder
    from groomwatch.signals.listing import format_firings_table, format_jsonl, format_summary, list_firings

    corpus = groomwatch.read(files, **reading)
    finder = SignalFinder(encoder, examples)
    firings = list_firings(corpus, finder, show_text=show_text)
    click.echo({"table": format_firings_table, "jsonl": format_jsonl}[format](firings).encode(), nl=False)
    options.print_status(format_summary(corpus, finder, firings))
