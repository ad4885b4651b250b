"""The summary in the desk's header."""

from pathlib import PurePath

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from groomwatch.database.repositories import verdicts
from groomwatch.service import Role
from groomwatch.web.dependencies import (
    ReviewerCaller,
    ServiceDependency,
)
from groomwatch.web.desk_context import get_caveat

RECENT_VERDICT_COUNT = 50  # The desk shows the fraction of these that are confirmed.

router = APIRouter(prefix="/v1/desk", tags=["desk"])


class DeskSummaryResponse(BaseModel):
    confirmed: int
    cleared: int
    name: str
    role: Role
    recent: list[bool] = Field(description="Whether each recent verdict is confirmed, oldest first.")
    learned: bool
    model: str | None
    caveat: str
    signals: dict[str, str] = Field(description="Each signal's description.")


@router.get("")
def get_summary(request: Request, caller: ReviewerCaller, service: ServiceDependency) -> DeskSummaryResponse:
    """Return the caller's identity and the progress of the review."""
    with service.store.connect() as connection:
        recent_verdicts = verdicts.list_current_records(connection, limit=RECENT_VERDICT_COUNT)
        counts = verdicts.count_current_verdicts(connection)
    return DeskSummaryResponse(
        confirmed=counts["confirmed"],
        cleared=counts["cleared"],
        name=caller.name,
        role=caller.role,
        recent=[verdict["confirmed"] for verdict in reversed(recent_verdicts)],
        learned=request.app.state.reranker.is_trained,
        model=PurePath(service.model.name).name if service.model.detector else None,
        caveat=get_caveat(service),
        signals={signal.name: signal.description for signal in service.scorer.finder.signals},
    )
