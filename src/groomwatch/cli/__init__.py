"""The command line. Each module in `COMMANDS` defines one `command`, and imports heavy libraries lazily."""

import sys
from importlib import import_module
from typing import Any

import click

from chatcore.errors import InputError, format_os_error
from chatcore.escaping import escape_for_terminal
from chatcore.storage.input_protection import input_protection_scope

COMMANDS = (
    *("demo", "data", "pan12", "fl", "calibrate", "evaluate", "benchmark"),
    *("scan", "signals", "watch", "export", "serve", "token", "backup"),
)


class CliInputError(click.ClickException):
    """Invalid input, reported in one line with no traceback."""

    exit_code = 2


class LazyCommandGroup(click.Group):
    """Imports a command's module on first use, and converts input errors to `CliInputError`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if sys.platform == "win32":
            raise CliInputError("Groomwatch runs on Linux and macOS. On Windows, install it inside WSL 2.")
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        from groomwatch.cli.process import exit_on_signals, log_to_stderr

        try:
            with input_protection_scope(), log_to_stderr(), exit_on_signals():
                return super().invoke(ctx)
        except InputError as error:
            raise CliInputError(escape_for_terminal(str(error))) from None
        except BrokenPipeError:
            raise  # stdout was closed, which click handles without a message
        except OSError as error:
            raise CliInputError(escape_for_terminal(format_os_error(error))) from None


@click.group(
    cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="groomwatch")
def main() -> None:
    """Find online grooming in chat logs early, for a person to review."""
