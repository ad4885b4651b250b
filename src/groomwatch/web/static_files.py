"""Serves the review desk's static files."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

# Trusted Types make the browser itself refuse to turn any string into markup.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class _DeskFiles(StaticFiles):
    def file_response(self, *args: Any, **options: Any) -> Response:
        response = super().file_response(*args, **options)
        response.headers["content-security-policy"] = _CONTENT_SECURITY_POLICY
        return response


def mount_desk(app: FastAPI) -> None:
    """Serve the files at /desk. They hold no data, so they need no token."""
    app.mount("/desk", _DeskFiles(directory=Path(__file__).parent / "static", html=True))
    app.add_api_route("/", lambda: RedirectResponse("desk/"), include_in_schema=False)
