"""The service as an ASGI app."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from groomwatch.active_learning.reranker import Reranker, build_embed_function
from groomwatch.active_learning.training_status import TrainingMonitor
from groomwatch.service.service import Service
from groomwatch.web.error_handlers import ERROR_HANDLERS
from groomwatch.web.ingestion_queue import IngestionQueue
from groomwatch.web.metrics import ServiceMetrics
from groomwatch.web.middleware import RequestMiddleware
from groomwatch.web.proxy_identity import ProxyIdentity
from groomwatch.web.routes import ROUTERS
from groomwatch.web.routes.imports import delete_stale_uploads
from groomwatch.web.static_files import mount_desk


def create_app(
    service: Service,
    is_stopping: Callable[[], bool] = lambda: False,
    proxy_identity: ProxyIdentity | None = None,
) -> FastAPI:
    """Build the ASGI app.

    Args:
        service: The service behind the routes.
        is_stopping: Returns whether the server is shutting down, which limits the wait for request bodies.
        proxy_identity: Authenticates requests that have no valid token. By default, they are refused.
    """

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with service.run_background_tasks(), closing(app.state.ingestion_queue):
            yield

    app = FastAPIOffline(
        title="Groomwatch",
        summary="Flags conversations for a person to review. A flag is not evidence.",
        version=version("groomwatch"),
        lifespan=manage_lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # It would send the page's URL to swagger.io.
        exception_handlers=ERROR_HANDLERS,
    )
    metrics = ServiceMetrics(service)
    app.state.service, app.state.ingestion_queue, app.state.metrics = service, IngestionQueue(), metrics
    app.state.reranker = Reranker(service, build_embed_function(service))
    app.state.training_monitor = TrainingMonitor()
    delete_stale_uploads(service.store.directory)
    app.add_middleware(
        RequestMiddleware,
        tokens=service.tokens,
        observe_request=metrics.observe_request,
        is_stopping=is_stopping,
        proxy_identity=proxy_identity,
    )
    for router in ROUTERS:
        app.include_router(router)
    mount_desk(app)
    return app
