"""`fl invert` and `fl audit`: empirical tests of the privacy mechanisms."""

import json
from pathlib import Path
from typing import Any

import click

from groomwatch.cli import options, training

format_option = click.option(
    "--format", "output_format", type=click.Choice(["table", "json"]), default="table"
)


@click.command()
@click.argument("corpus_path", metavar="[CORPUS]", type=options.INPUT_PATH, required=False)
@click.option("--preset", type=click.Choice(["paper", "tuned"]), default="tuned")
@options.encoder
@format_option
@options.seed
@options.cache
@options.columns
@options.encoding
def invert(
    corpus_path: Path | None,
    output_format: str,
    columns: tuple[str, ...],
    encoding: str | None,
    **settings: Any,
) -> None:
    """Measure, for each η, how often a noised embedding is nearest to its original (the paper's Figure 2)."""
    from chatcore.readers import read_corpus
    from federated.config import FederatedConfig
    from federated.privacy.inversion import ACCEPTED_INVERSION_RATE
    from federated.training import run_inversion_attack

    if corpus_path is None:
        corpus, _ = options.load_demo_corpus("train")
    else:
        corpus = read_corpus(corpus_path, columns=columns, encoding=encoding, part="train")
    attack = run_inversion_attack(corpus, FederatedConfig(**settings))
    if output_format == "json":
        click.echo(json.dumps([{"eta": eta, "rate": rate} for eta, rate in attack.rates.items()]))
        return
    click.echo("    η  recovered")
    for eta, rate in attack.rates.items():
        click.echo(f"{eta:5}  {rate:9.1%}")
    click.echo(
        f"η = {attack.accepted_eta:.3g} gives {ACCEPTED_INVERSION_RATE:.0%}, the rate that the paper accepts."
    )


@click.command()
@click.option("--dp", type=click.Choice(["dpsgd", "dpfedavg"]), default="dpfedavg")
@training.aggregation
@click.option("--epsilon", type=float, default=1.0)
@click.option("--delta", type=float, default=1e-5)
@click.option("--rounds", type=click.IntRange(1, 10_000), default=100)
@click.option(
    "--sample-rate",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.1,
    help="Of clients (dpfedavg) or records (dpsgd).",
)
@click.option("--clipping", type=click.Choice(["fixed", "adaptive"]), help="For dpfedavg.  [default: fixed]")
@format_option
def audit(delta: float, rounds: int, sample_rate: float, output_format: str, **settings: Any) -> None:
    """Test the mechanism's sampling, clipping and noise on canaries. Exits with 1 if a check fails."""
    from federated import audit
    from federated.config import FederatedConfig

    config = FederatedConfig.from_options(delta=delta, **settings).privacy
    checks = audit.audit_mechanism(audit.build_canary_mechanism(config, rounds, sample_rate), delta)
    if output_format == "json":
        click.echo(json.dumps([vars(check) for check in checks], default=lambda number: number.item()))
    else:
        click.echo(f"{'':50}  measured   claimed")
        for check in checks:
            status = "ok" if check.passed else "FAILED"
            click.echo(f"{check.name:50}{check.measured:10.3f}{check.claimed:10.3f}  {status}")
    if not all(check.passed for check in checks):
        raise SystemExit(1)
