"""`export`: writes the on-device bundle."""

from pathlib import Path
from typing import Any

import click

import groomwatch
from groomwatch.cli import options


@click.command("export")
@click.option(
    "--model", type=options.INPUT_DIRECTORY, help="A tuned federated model.  [default: the signals alone]"
)
@click.option("-o", "--output", type=options.OUTPUT_PATH, required=True, help="A new directory.")
@click.option("--encoder", type=options.INPUT_DIRECTORY, help="A local copy of the default encoder.")
@options.allow_demo
@click.option(
    "--allow-unprotected",
    is_flag=True,
    help="Export a model without differential privacy, if its text is public.",
)
@options.force
def command(model: Path | None, output: Path, **export_options: Any) -> None:
    """Write a bundle that warns an app's user on their own device.

    It runs on ONNX Runtime, on Android, on iOS and in a browser.
    """
    groomwatch.export_bundle(output, model, **export_options)
    size = sum(file.stat().st_size for file in output.iterdir())
    options.print_status(f"Wrote {output} ({size / 1e6:.1f} MB). Its README.md shows how to run it.")
