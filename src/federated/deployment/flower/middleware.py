"""ASGI middleware that lets one SuperLink process keep up with a thousand nodes."""

import asyncio
import time

from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def inline_middleware(inner_app: ASGIApp, layer: Middleware, path_prefixes: tuple[str, ...]) -> ASGIApp:
    """Wrap `inner_app` in `layer`, calling it inline for requests under `path_prefixes`.

    Those requests must not stream. Starlette gives each `BaseHTTPMiddleware` its own tasks and streams, which
    cost more than handling the request.
    """
    wrapped_app = layer.cls(inner_app, *layer.args, **layer.kwargs)
    if not isinstance(wrapped_app, BaseHTTPMiddleware):
        return wrapped_app

    async def call_next(request: Request) -> Response:
        body, sent_messages = await request.body(), list[Message]()

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            sent_messages.append(message)

        await inner_app(request.scope, receive, send)
        start, *parts = sent_messages
        response = Response(b"".join(part.get("body", b"") for part in parts), start["status"])
        response.raw_headers = list(start["headers"])
        return response

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp = wrapped_app
        if scope["type"] == "http" and scope["path"].startswith(path_prefixes):
            handler = await wrapped_app.dispatch_func(Request(scope, receive), call_next)
        await handler(scope, receive, send)

    return app


def limit_request_rate(inner_app: ASGIApp, path: str, requests_per_second: float) -> ASGIApp:
    """Delay requests for `path`, so that at most `requests_per_second` start each second.

    The polls of idle nodes would otherwise leave no CPU time for updates.
    """
    next_start_time = 0.0

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal next_start_time
        if scope.get("path") == path:
            next_start_time = max(next_start_time + 1 / requests_per_second, time.monotonic())
            await asyncio.sleep(next_start_time - time.monotonic())
        await inner_app(scope, receive, send)

    return app
