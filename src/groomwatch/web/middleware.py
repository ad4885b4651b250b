"""ASGI middleware for authentication, body limits, security headers, error logging and timing."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from groomwatch.service.error_logging import log_error
from groomwatch.service.tokens import TokenRegistry
from groomwatch.web.proxy_identity import ProxyIdentity

MISSING_TOKEN_MESSAGE = "Send a valid token, as Authorization: Bearer TOKEN."
MATRIX_PREFIX = "/v1/matrix"
MAX_BODY_BYTES = 16 * 2**20  # About 100,000 messages.
MAX_IMPORT_BYTES = 256 * 2**20
BODY_TIMEOUT = 10.0  # Seconds that a client may pause, or fall behind MIN_BODY_RATE.
MIN_BODY_RATE = 10_000  # Bytes a second.

_SECURITY_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
}

RequestObserver = Callable[[str, int, float], None]  # Takes a request's route, status and duration.


class RequestMiddleware:
    """Ensures that no body is read without a valid token, or beyond its size limit."""

    def __init__(
        self,
        app: ASGIApp,
        tokens: TokenRegistry,
        observe_request: RequestObserver,
        is_stopping: Callable[[], bool],
        proxy_identity: ProxyIdentity | None,
    ) -> None:
        self._proxy_identity = proxy_identity
        self._app, self._tokens, self._observe_request, self._is_stopping = (
            app,
            tokens,
            observe_request,
            is_stopping,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._dispatch_request(scope, receive, send_with_headers)
        except ClientDisconnect:
            return
        except Exception as error:
            log_error("A request", error)
            if not status:
                response = build_error_response(
                    scope, 500, "The service failed, and its log says where. Try again."
                )
                await response(scope, receive, send_with_headers)
        # The route's pattern, since the path itself may hold someone's id.
        self._observe_request(
            getattr(scope.get("route"), "path", "other"), status, time.perf_counter() - started_at
        )

    async def _dispatch_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        caller = self._tokens.find_caller(token.strip()) if scheme.lower() == "bearer" else None
        if caller is None and self._proxy_identity:
            caller = self._proxy_identity.find_caller(scope)
        scope.setdefault("state", {})["caller"] = caller
        is_import = (
            scope["path"].startswith("/v1/imports") and caller is not None and caller.role != "backend"
        )
        body = _LimitedBody(receive, MAX_IMPORT_BYTES if is_import else MAX_BODY_BYTES, self._is_stopping)
        if caller is None and scope["method"] not in ("GET", "HEAD"):
            await build_error_response(scope, 401, MISSING_TOKEN_MESSAGE)(scope, receive, send)
        elif int(headers.get("content-length", 0)) > body.max_size:
            await build_error_response(scope, 413, body.describe_size_limit())(scope, receive, send)
        else:
            await self._app(scope, body.receive_chunk, send)


class _LimitedBody:
    """Raises 413 for a body over `max_size` bytes, and 408 for one that stalls."""

    def __init__(self, receive: Receive, max_size: int, is_stopping: Callable[[], bool]) -> None:
        self._receive, self.max_size, self._is_stopping = receive, max_size, is_stopping
        self._size = 0
        self._timeout: float | None = BODY_TIMEOUT  # None once the body is complete.

    def describe_size_limit(self) -> str:
        return f"The body is larger than the limit of {self.max_size // 2**20} MB."

    async def receive_chunk(self) -> Message:
        """Receive a chunk. Waiting uses up the timeout, and received bytes extend it except in shutdown."""
        started_at = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                message = await self._receive()
        except TimeoutError:
            detail = f"The body stalled for {BODY_TIMEOUT:g} seconds; send the request again."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        chunk_size = len(message.get("body", b""))
        self._size += chunk_size
        if self._size > self.max_size:
            raise HTTPException(413, self.describe_size_limit())
        if self._timeout is not None and message.get("more_body"):
            extension = 0 if self._is_stopping() else chunk_size / MIN_BODY_RATE
            self._timeout = min(self._timeout - (time.monotonic() - started_at) + extension, BODY_TIMEOUT)
        else:
            self._timeout = None
        return message


def build_error_response(
    scope: Scope, status: int, cause: Any, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error response. Matrix routes get plain text: Synapse blocks a message on a JSON error."""
    if status == 401:
        headers = {"WWW-Authenticate": "Bearer"}
    detail = str(cause).encode(errors="replace").decode()  # It may quote an id with a lone surrogate.
    if scope["path"].startswith(MATRIX_PREFIX):
        return PlainTextResponse(detail, status, headers)
    return JSONResponse({"detail": detail if isinstance(cause, str) else cause}, status, headers)
