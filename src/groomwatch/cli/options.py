"""Parameter types and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from chatcore.storage.input_protection import protect_input

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus, Labels


class InputPath(click.Path):
    """The type of every path that a command reads. No output replaces such a path."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        protect_input(Path(path))
        return path


INPUT_PATH = InputPath(exists=True, path_type=Path)
INPUT_DIRECTORY = InputPath(exists=True, file_okay=False, path_type=Path)
NAME_OR_PATH = InputPath(path_type=str)
OUTPUT_PATH = click.Path(path_type=Path)
RATE = click.FloatRange(0, 1, min_open=True, max_open=True)

allow_demo = click.option(
    "--allow-demo", is_flag=True, help="Run a demo model on other data, where its scores are meaningless."
)
authors = click.option(
    "--authors", type=INPUT_PATH, help="Target author ids, unless the corpus carries labels."
)
cache = click.option(
    "--cache/--no-cache",
    default=None,
    help="Keep embeddings on disk, for later runs. They are as sensitive as the chats.  "
    "[default: only if GROOMWATCH_CACHE is set]",
)
columns = click.option(
    "--column", "columns", multiple=True, metavar="FIELD=NAME", help="A table's column, such as text=body."
)
encoder = click.option(
    "--encoder",
    type=NAME_OR_PATH,
    metavar="NAME|DIR",
    help="A Hugging Face encoder.  [default: the preset's]",
)
encoding = click.option(
    "--encoding", metavar="NAME", help="The chat files' encoding, such as cp1252.  [default: UTF-8]"
)
force = click.option("--force", is_flag=True, help="Replace an existing output.")
minors = click.option(
    "--minors", type=INPUT_PATH, help="The ids of known minors, or a table of ids and ages."
)
model_encoder = click.option(
    "--encoder",
    type=NAME_OR_PATH,
    metavar="DIR",
    help="The encoder's directory, for a model that was trained with one.",
)
part = click.option(
    "--part",
    type=click.Choice(["train", "test"]),
    default="test",
    help="The part to read from a zip or directory with both.",
)
seed = click.option("--seed", type=click.IntRange(min=0), default=0, help="Seed for splits and resampling.")
verdicts = click.option(
    "--verdicts", type=INPUT_PATH, help="Conversations that were confirmed or cleared, as CSV or JSONL."
)


def print_status(message: str) -> None:
    """Write a status message to stderr, since stdout holds only results."""
    click.echo(message, err=True)


def load_demo_corpus(
    part: Literal["train", "test"], conversation_count: int | None = None
) -> tuple[Corpus, Labels]:
    """Return the demo corpus for a command that was given no files, and report that on stderr."""
    from groomwatch.demo_corpus import generate_demo_corpus

    print_status(
        f"No corpus named: using the {part} part of the demo corpus, generated, harmless chat between adults."
    )
    return generate_demo_corpus(part, conversation_count)
