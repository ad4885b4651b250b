"""`pan12 predict` and `fl predict`, which differ only in their defaults."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

import groomwatch
from chatcore.errors import InputError
from groomwatch.cli import demo_training, options

if TYPE_CHECKING:
    from chatcore.corpus.corpus import Corpus
    from chatcore.evaluation.prediction import Task


def build_predict_command(family: str, default_task: Task) -> click.Command:
    """Return the `predict` command of `family`, which also trains the demo model if none is named."""

    @click.command("predict")
    @click.argument("model_path", metavar="[MODEL]", type=options.INPUT_PATH, required=False)
    @click.argument("corpus_path", metavar="[CORPUS]", type=options.INPUT_PATH, required=False)
    @click.option("-o", "--output", type=options.OUTPUT_PATH, help="The run directory to write.")
    @click.option("--task", type=click.Choice(["authors", "early", "both"]), default=default_task)
    @click.option("--all-windows", is_flag=True, help="Also score windows that cannot change a warning.")
    @click.option("--pan-xml", is_flag=True, help="Also write PAN's submission XML, which holds chat text.")
    @options.model_encoder
    @options.cache
    @options.columns
    @options.encoding
    @options.force
    def command(
        model_path: Path | None,
        corpus_path: Path | None,
        output: Path | None,
        task: Task,
        all_windows: bool,
        pan_xml: bool,
        encoder: str | None,
        cache: bool | None,
        columns: tuple[str, ...],
        encoding: str | None,
        force: bool,
    ) -> None:
        """Run MODEL over CORPUS, and write what it flags for review. With no files, use the demo corpus."""
        from chatcore.evaluation.run_files import write_run
        from chatcore.evaluation.runs import RUN_FILE
        from chatcore.evaluation.submission import write_pan_xml
        from chatcore.storage.outputs import write_directory_atomically

        if model_path is not None and not model_path.is_dir():
            train_command = "pan12 train" if family == "pan12" else "fl train"
            raise InputError(
                f"MODEL must be a model directory, but {model_path} is a file. "
                f"Train a model first, with `groomwatch {train_command} CORPUS -o MODEL`."
            )
        if output is None and (corpus_path is not None or pan_xml):
            raise InputError("Specify the run's output directory with -o.")
        if pan_xml and task == "early":
            raise InputError("--pan-xml holds authors and lines, so it does not apply to --task early.")
        with (
            nullcontext()
            if output is None
            else write_directory_atomically(output, RUN_FILE, force) as directory
        ):
            if model_path is not None:
                model = groomwatch.load(model_path, encoder=encoder, cache=cache)
            elif family == "pan12":
                model = demo_training.train_on_demo(family)
            else:
                model = demo_training.train_on_demo(family, encoder=encoder, cache=cache)
            if corpus_path is None:
                corpus, labels = options.load_demo_corpus("test")
            else:
                corpus, labels = groomwatch.read(corpus_path, columns=columns, encoding=encoding), None
            run = model.predict(corpus, task=task, all_windows=all_windows)
            if directory is not None:
                if pan_xml:
                    write_pan_xml(directory, run, corpus)
                write_run(directory, run)
        _print_summary(run, corpus)
        if labels is not None:
            demo_training.print_scores([run], corpus, labels)
        if output is not None:
            options.print_status(f"Wrote {output}")

    return command


def _print_summary(run: groomwatch.Run, corpus: Corpus) -> None:
    if run.authors is not None:
        click.echo(
            f"Flagged for review: {len(run.authors):,} of {len(corpus.authors):,} authors, "
            f"and {len(run.lines or ()):,} of their lines."
        )
    if run.windows is not None:
        click.echo(f"Flagged for review by a warning: {len(run.warnings):,} of {len(run.windows):,} chats.")
