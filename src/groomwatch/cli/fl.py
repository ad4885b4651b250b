"""`fl`: the commands of the federated family."""

from typing import Any

import click

from groomwatch.cli import fl_deploy, options, privacy_audit, training
from groomwatch.cli.predict import build_predict_command

public_share = training.combine_options(
    click.option(
        "--public-share", type=float, help="Declare this random fraction of CORPUS public, such as 0.19."
    ),
    click.option(
        "--public-seed", type=click.IntRange(min=0), help="Seed for --public-share.  [default: --seed]"
    ),
)


@click.group("fl")
def command() -> None:
    """A text encoder and logistic regression, trained by federated learning with differential privacy."""


@command.command()
@training.corpus
@options.authors
@options.verdicts
@click.option("--preset", type=click.Choice(["paper", "tuned"]), default="tuned")
@click.option(
    "--mode",
    type=click.Choice(["federated", "central", "warmup"]),
    default="federated",
    help="warmup is the control: public data alone.",
)
@public_share
@click.option(
    "--paper-split",
    is_flag=True,
    help="For --preset paper, without --public or --public-share: split as the paper does, "
    "which makes 59% of the positive users public.",
)
@training.federated_options
@click.option(
    "--clients",
    type=int,
    help="Partition the users among this many organisations.  "
    "[default: a device for each user, or 10000 for --preset paper]",
)
@click.option(
    "--search", type=int, metavar="N", help="For --preset paper: try N points of its grids on public data."
)
@click.option(
    "--engine", type=click.Choice(["threads", "ray"]), help="ray can use a cluster.  [default: threads]"
)
@click.option("--noise-seed", type=int, help="Make the noise reproducible, which voids the guarantee.")
def train(**settings: Any) -> None:
    """Train on CORPUS, simulating its users' devices. With no files, use the demo corpus."""
    training.run_trainer("federated", **settings)


@command.command("few-shot")
@training.corpus
@options.authors
@options.verdicts
@training.output
@options.encoder
@training.start
@click.option(
    "--alert-rate",
    type=float,
    help="The fraction of unlabelled conversations to flag.  [default: estimated, 0.005 to 0.15]",
)
@options.seed
@options.cache
@options.columns
@options.encoding
@options.force
def few_shot(**settings: Any) -> None:
    """Train from a few known cases. The rest of CORPUS is unlabelled, and may contain more."""
    training.run_trainer("few-shot", **settings)


@command.command()
@training.corpus
@options.authors
@training.output
@click.option("--mode", type=click.Choice(["federated", "central"]), default="federated")
@click.option(
    "--encoder",
    type=options.NAME_OR_PATH,
    metavar="NAME|DIR",
    help="A Hugging Face encoder.  [default: google/mobilebert-uncased]",
)
@click.option("--epochs", type=int, help="[default: 1 a round, or 3 centrally]")
@click.option("--learning-rate", type=float, help="[default: 0.0001]")
@click.option("--rounds", type=int, help="[default: 30]")
@click.option("--clients", type=int, help="[default: 1000]")
@click.option("--client-rate", type=float, help="[default: 0.01]")
@public_share
@training.max_fpr
@options.seed
@options.cache
@options.columns
@options.encoding
@options.force
def finetune(**settings: Any) -> None:
    """Fine-tune the encoder itself, as in the paper's appendix C. This gives no privacy guarantee."""
    training.run_trainer("finetune", **settings)


@command.command("clear-cache")
def clear_cache() -> None:
    """Delete the stored embeddings, which are as sensitive as the chats that they came from."""
    from chatcore.encoders import cache

    click.echo(f"Deleted {cache.clear_cache() / 1e6:,.0f} MB from {cache.get_cache_directory()}.")


command.add_command(build_predict_command("federated", "both"))
command.add_command(privacy_audit.invert)
command.add_command(privacy_audit.audit)
fl_deploy.add_commands(command)
