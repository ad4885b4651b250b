"""The inline middleware must respond exactly as Starlette's does."""

import asyncio
import time

import httpx
import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import Response
from starlette.routing import Route

from federated.deployment.flower.middleware import inline_middleware, limit_request_rate

pytestmark = pytest.mark.slow


async def echo(request):
    if (body := await request.body()) == b"fail":
        raise ValueError
    return Response(request.state.mark + body, 201, {"x-inner": "1"})


async def authenticate(request, call_next):
    if await request.body() == b"stranger":
        return Response(status_code=401)
    request.state.mark = b"seen "
    try:
        response = await call_next(request)
    except ValueError:
        return Response(status_code=500)
    response.headers["x-outer"] = "1"
    return response


def post_bodies(layers, *bodies):
    app = Starlette(routes=[Route("/api/echo", echo, methods=["POST"])], middleware=layers)

    async def post_all():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
            return await asyncio.gather(*(client.post("/api/echo", content=body) for body in bodies))

    return [
        (response.status_code, dict(response.headers), response.content)
        for response in asyncio.run(post_all())
    ]


LAYER = Middleware(BaseHTTPMiddleware, dispatch=authenticate)


@pytest.mark.parametrize("path", ["/api/", "/other/"])
def test_inline_middleware_matches_starlette_responses(path):
    bodies = b"hello", b"", b"stranger", b"fail"
    expected = post_bodies([LAYER, LAYER], *bodies)
    assert [status for status, _, _ in expected] == [201, 201, 401, 500]
    assert post_bodies([Middleware(inline_middleware, LAYER, (path,))] * 2, *bodies) == expected


def test_limit_request_rate_delays_concurrent_requests():
    started = time.monotonic()
    responses = post_bodies([LAYER, Middleware(limit_request_rate, "/api/echo", 100)], *[b"poll"] * 11)
    assert time.monotonic() - started >= 0.099
    assert [status for status, _, _ in responses] == [201] * 11
