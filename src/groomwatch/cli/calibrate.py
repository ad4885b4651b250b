"""`calibrate`: set a model's warning threshold from validation data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import groomwatch
from groomwatch.api import DEFAULT_MAX_FPR
from groomwatch.cli import options, training

if TYPE_CHECKING:
    from chatcore.detection.detector import Detector


@click.command("calibrate")
@click.argument("model", type=options.INPUT_DIRECTORY)
@click.argument("corpus", type=options.INPUT_PATH)
@options.authors
@options.verdicts
@click.option(
    "--max-fpr",
    type=options.RATE,
    help=f"Maximum false-positive rate on conversations.  [default: {DEFAULT_MAX_FPR}]",
)
@click.option(
    "--alert-rate",
    type=options.RATE,
    help="For unlabelled chat: the maximum fraction of all conversations to flag.",
)
@click.option("-o", "--output", type=options.OUTPUT_PATH, required=True, help="The model directory to write.")
@options.model_encoder
@options.cache
@options.columns
@options.encoding
@options.force
def command(
    model: Path,
    corpus: Path,
    output: Path,
    encoder: str | None,
    cache: bool | None,
    force: bool,
    **settings: Any,
) -> None:
    """Choose MODEL's warning threshold on CORPUS, so that a rate holds with 95% confidence.

    With --authors or --verdicts it is the false-positive rate, and with --alert-rate the fraction of all
    conversations. --verdicts and --alert-rate also refit the length penalty.

    CORPUS must be data that the model was neither trained on nor will be tested on. From a directory or zip
    with training and test parts, the test part is read.
    """

    def calibrate_detector() -> Detector:
        return (
            groomwatch.load(model, encoder=encoder, cache=cache)
            .calibrate(corpus, **settings)
            .trained_detector
        )

    training.write_model(output, force, calibrate_detector)
