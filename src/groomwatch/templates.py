"""HTML pages from Jinja templates. Every value is escaped, unless it is `Markup`."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from chatcore.escaping import escape_for_terminal


def render_page(template: str, /, **values: Any) -> str:
    """Render `template` with `values`. Its path, like any that it includes, is relative to this package."""
    return _get_environment().get_template(template).render(values)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("groomwatch", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_escape_control_characters,
    )
    environment.filters["with_line_breaks"] = _render_lines
    return environment


def _render_lines(text: str) -> Markup:
    """Return a message as escaped HTML, with a `<br>` for each line break."""
    return Markup("<br>").join(map(escape_for_terminal, text.split("\n")))


def _escape_control_characters(value: Any) -> Any:
    """Make visible the characters that would hide or reorder text. Jinja then escapes the HTML."""
    return escape_for_terminal(value) if isinstance(value, str) and not isinstance(value, Markup) else value
