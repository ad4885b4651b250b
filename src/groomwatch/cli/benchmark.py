"""`benchmark`: compare the systems of a plan on one corpus."""

from pathlib import Path

import click

from groomwatch.cli import options

PLAN_DESCRIPTIONS = {
    "compare": "both families and every privacy variant (--data: PAN12, PANC or your own corpus)",
    "compare-bert": "the same, plus the federated paper's BERT systems",
    "demo": "both families on the demo corpus",
    "peersman": "PAN12's test set, stage by stage (--data: the zip or its directory)",
    "peersman-validation": "the same on two validation splits, as in that paper's Tables 1 and 2",
    "federated-espd": "the federated paper's Tables 1 to 5 and Figure 2 (--data: PANC's directory)",
}
_EPILOG = "\b\nBuilt-in plans:\n" + "\n".join(
    f"  {name:20} {text}" for name, text in PLAN_DESCRIPTIONS.items()
)


@click.command("benchmark", epilog=_EPILOG)
@click.argument("plan_name", metavar="PLAN")
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_PATH,
    help="The directory for models, runs and reports.  [default: PLAN's name]",
)
@click.option("--data", type=options.INPUT_PATH, help="The path that replaces {data} in the plan.")
@click.option("--lexicon", metavar="DIR|none", help="The word lists of every `pan12 train` system.")
@click.option("--only", multiple=True, metavar="NAME", help="Run and report only this system. Repeatable.")
@click.option("--print", "print_plan", is_flag=True, help="Print the plan's TOML file, and run nothing.")
@click.option(
    "--seeds", type=click.IntRange(min=1), help="Train with this many seeds, instead of the plan's."
)
@click.option(
    "--cache/--no-cache",
    default=None,
    help="Store embeddings in your cache directory, or nowhere.  [default: the output, or GROOMWATCH_CACHE]",
)
@click.option("--force", is_flag=True, help="Repeat every step, even in another plan's directory.")
def command(
    plan_name: str,
    output: Path | None,
    data: Path | None,
    lexicon: str | None,
    only: tuple[str, ...],
    print_plan: bool,
    seeds: int | None,
    cache: bool | None,
    force: bool,
) -> None:
    """Train, predict and evaluate every system in PLAN, a TOML file or a built-in plan's name.

    Run it again to resume: only steps that are incomplete, or whose inputs changed, are repeated.
    """
    from groomwatch.benchmark.plan_files import read_plan, read_plan_text

    if print_plan:
        click.echo(read_plan_text(plan_name).encode(), nl=False)
        return
    from groomwatch.benchmark.runner import run_benchmark
    from groomwatch.benchmark.systems import set_lexicon

    plan = read_plan(plan_name, data)
    if seeds:
        plan.seeds = list(range(seeds))
    if lexicon:
        set_lexicon(plan, lexicon)
    output = output or Path(Path(plan_name).stem)
    click.echo(run_benchmark(plan, output, force=force, cache=cache, only=only).render().encode())
    click.echo(f"Report: {output / 'report.html'}")
