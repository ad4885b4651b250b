"""Options and steps that the training commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import groomwatch
from chatcore.errors import InputError
from groomwatch.cli import demo_training, options

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus, Labels
    from chatcore.detection.detector import Detector

Decorator = Callable[[Any], Any]


def combine_options(*decorators: Decorator) -> Decorator:
    """Combine option decorators into one, keeping their order on the help page."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


corpus = click.argument("corpus", type=options.INPUT_PATH, required=False)
output = click.option("-o", "--output", type=options.OUTPUT_PATH, help="The model directory to write.")
max_fpr = click.option(
    "--max-fpr", type=float, help="Set the warning threshold for this false-positive rate."
)
start = click.option(
    "--start",
    type=options.INPUT_DIRECTORY,
    metavar="MODEL",
    help="Warm-start from this model of the tuned preset.",
)
aggregation = click.option(
    "--aggregation",
    type=click.Choice(["plain", "secure"]),
    default="plain",
    help="secure hides each update from the server, with a helper. For dpsgd and dpfedavg.",
)

# The options of a federated run, whether it is simulated or deployed.
federated_options = combine_options(
    output,
    click.option("--public", type=options.INPUT_PATH, help="A corpus that you declare public."),
    click.option(
        "--public-authors", type=options.INPUT_PATH, help="Its target author ids, if it has targets."
    ),
    options.encoder,
    start,
    click.option(
        "--dp", type=click.Choice(["none", "metric", "dpsgd", "dpfedavg"]), help="[default: dpfedavg]"
    ),
    aggregation,
    click.option(
        "--epsilon",
        type=float,
        help="The total for the run; under --preset paper, the paper's nominal one.  [default: 1]",
    ),
    click.option("--delta", type=float, help="Below 1 / units.  [default: 1e-5]"),
    click.option(
        "--clip", type=float, help="Bound on a unit's gradient (dpsgd) or a client's update (dpfedavg)."
    ),
    click.option(
        "--clipping", type=click.Choice(["fixed", "adaptive"]), help="For dpfedavg.  [default: fixed]"
    ),
    click.option(
        "--max-participation",
        type=int,
        help="For dpsgd, or secure aggregation: the most rounds that a client joins.",
    ),
    click.option("--eta", type=float, help="For metric: higher is less noise.  [default: from `fl invert`]"),
    click.option(
        "--label-epsilon", type=float, help="For metric: randomised response on each author's label."
    ),
    click.option("--rounds", type=int),
    click.option("--client-rate", type=float, help="The probability that a client joins a round."),
    max_fpr,
    options.seed,
    options.cache,
    options.columns,
    options.encoding,
    options.force,
)


def read_public_corpus(
    public: Path, public_authors: Path | None, columns: tuple[str, ...], encoding: str | None
) -> tuple[Corpus, Labels]:
    from groomwatch.api.training import read_public_data

    return read_public_data(public, public_authors, columns, encoding)


def run_trainer(family: str, corpus: Path | None, output: Path | None, force: bool, **settings: Any) -> None:
    """Train on `corpus`. If it is None, train and evaluate on the demo corpus, and save only to `output`."""

    def build_detector() -> Detector:
        if corpus is None:
            return demo_training.train_on_demo(family, **settings).trained_detector
        return groomwatch.train(corpus, family=family, **settings).trained_detector

    if corpus is not None:
        write_model(output, force, build_detector)
        return
    if output is None:
        print_model_summary(detector := build_detector())
        options.print_status("The demo model was not kept; specify a directory with -o to keep it.")
    else:
        detector = write_model(output, force, build_detector)
    demo_training.evaluate_on_demo(family, groomwatch.Model(detector, detector.info.family), settings)


def write_model(output: Path | None, force: bool, build_detector: Callable[[], Detector]) -> Detector:
    """Train into a new model directory, and print the guarantee and the thresholds."""
    from chatcore.detection.model_files import MODEL_FILE
    from chatcore.storage.outputs import write_directory_atomically

    if output is None:
        raise InputError("Specify the model's output directory with -o.")
    with write_directory_atomically(output, MODEL_FILE, force) as directory:
        detector = build_detector()
        detector.save(directory)
    print_model_summary(detector)
    options.print_status(f"Wrote {output}")
    return detector


def print_model_summary(detector: Detector) -> None:
    info, thresholds = detector.info, detector.info.thresholds
    click.echo(info.privacy.statement)
    author_threshold = f" Author threshold {thresholds.author:.4g}." if info.names_authors else ""
    click.echo(f"Window threshold {thresholds.window:.4g} ({thresholds.basis}).{author_threshold}")
    if info.attribution is not None:
        click.echo(info.attribution.format_statement())
