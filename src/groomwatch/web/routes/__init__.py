"""The routes. To add some, write a module that defines `router`, and list it in `ROUTERS`."""

from groomwatch.web.routes import (
    audit,
    authors,
    claims,
    corrections,
    desk,
    imports,
    matrix,
    messages,
    models,
    monitoring,
    queue,
    statistics,
    tokens,
    transcripts,
    verdicts,
    warnings,
)

ROUTERS = (
    messages.router,
    warnings.router,
    queue.router,
    verdicts.router,
    authors.router,
    audit.router,
    tokens.router,
    statistics.router,
    monitoring.router,
    matrix.router,
    desk.router,
    claims.router,
    transcripts.router,
    imports.router,
    models.router,
    corrections.router,
)
