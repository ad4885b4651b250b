"""`demo`: the whole toolkit on generated, harmless chat."""

from pathlib import Path

import click

from groomwatch.cli import options
from groomwatch.service import DEFAULT_PORT


@click.command("demo")
@click.option("-o", "--output", type=options.OUTPUT_PATH, default="demo", help="The output directory.")
@click.option("--force", is_flag=True, help="Train again, even if an earlier demo's models are there.")
@click.option(
    "--serve", is_flag=True, help="Open the review desk on the demo corpus instead. Nothing is kept."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="For --serve; 0 selects a free port."
)
def command(output: Path, force: bool, serve: bool, port: int) -> None:
    """Train both families on generated, harmless chat between adults, and compare them."""
    options.print_status(
        "The demo's positive class is a pushy scammer, who flatters, isolates and asks for secrecy."
    )
    if serve:
        _serve_demo(port)
    else:
        _run_demo_benchmark(output, force)


def _serve_demo(port: int) -> None:
    from groomwatch.service.demo import open_demo_service
    from groomwatch.web.server import ListenAddress, run_server

    with open_demo_service() as service:
        token = service.tokens.issue_token("demo", "admin")
        click.echo(f"Open the address below, and sign in with this token: {token}")
        run_server(service, ListenAddress(port=port))


def _run_demo_benchmark(output: Path, force: bool) -> None:
    from groomwatch.benchmark.plan_files import BUILTIN_PLANS_DIRECTORY, read_plan
    from groomwatch.benchmark.runner import run_benchmark
    from groomwatch.reporting.text import render_summary

    report = run_benchmark(read_plan(str(BUILTIN_PLANS_DIRECTORY / "demo.toml")), output, force=force)
    _write_corpus(output / "corpus")
    click.echo(render_summary(report).encode())
    click.echo(f"Corpus: {output / 'corpus'}\nModels: {output / 'models'}\nReport: {output / 'report.html'}")


def _write_corpus(directory: Path) -> None:
    from chatcore.corpus.writers import write_jsonl
    from chatcore.evaluation.run_files import write_authors, write_lines
    from chatcore.storage.outputs import write_directory_atomically
    from groomwatch.demo_corpus import generate_demo_corpus

    with write_directory_atomically(directory, "train.jsonl", force=True) as temporary_directory:
        for part in ("train", "test"):
            corpus, labels = generate_demo_corpus(part)
            write_jsonl(temporary_directory / f"{part}.jsonl", corpus)
            write_authors(temporary_directory / f"{part}-authors.txt", labels.authors)
            write_lines(temporary_directory / f"{part}-lines.txt", labels.lines or frozenset())
