"""The health check and Prometheus metrics."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from groomwatch.database.repositories import settings
from groomwatch.web.dependencies import (
    AnyCaller,
    ServiceDependency,
)

router = APIRouter()


class HealthResponse(BaseModel):
    status: Literal["ok"]
    scrub: Literal["due"] | None = Field(None, description="Present while erased data is still in the files.")


@router.get("/healthz", response_model_exclude_none=True)
def get_health(service: ServiceDependency) -> HealthResponse:
    """Return 200 if the store responds, and 507 if its disk is full. It needs no token."""
    service.store.check_writable()
    return HealthResponse(status="ok", scrub="due" if service.store.get_setting(settings.SCRUB_DUE) else None)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, _: AnyCaller) -> Response:
    """Return the metrics in Prometheus's text format."""
    return Response(request.app.state.metrics.render_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
