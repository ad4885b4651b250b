"""`pan12`: the SVM family, after Peersman et al."""

from typing import Any

import click

from groomwatch.cli import options, training
from groomwatch.cli.predict import build_predict_command


@click.group("pan12")
def command() -> None:
    """Train and run the SVM detector (Peersman et al.)."""


@command.command()
@training.corpus
@options.authors
@options.verdicts
@training.output
@click.option(
    "--lexicon",
    type=options.NAME_OR_PATH,
    metavar="DIR|none",
    help="Word lists, one <stage>.txt each.  [default: the built-in grooming stages]",
)
@click.option(
    "--preset",
    type=click.Choice(["paper", "tuned"]),
    default="paper",
    help="The paper's system, or one that learns its weights and thresholds by cross-validation.",
)
@click.option(
    "--solver",
    type=click.Choice(["builtin", "libsvm"]),
    default="builtin",
    help="For --preset paper. libsvm is the paper's own solver: slower, and it needs the libsvm extra.",
)
@options.seed
@options.columns
@options.encoding
@options.force
def train(**settings: Any) -> None:
    """Learn to flag authors like the known targets in CORPUS. With no files, use the demo corpus."""
    training.run_trainer("pan12", **settings)


command.add_command(build_predict_command("pan12", "authors"))
