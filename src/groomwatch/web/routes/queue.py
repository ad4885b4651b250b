"""Lists the review queue."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from chatcore.errors import InputError
from groomwatch.database.repositories import claims, conversations, queue_entries
from groomwatch.database.repositories.queue_entries import NO_FILTER, QueueFilter
from groomwatch.ranking.queue import AccountEntry, ConversationEntry, QueueUnit
from groomwatch.web.dependencies import (
    PageOffset,
    PageSize,
    ReviewerCaller,
    ServiceDependency,
)
from groomwatch.web.schemas import (
    AccountSchema,
    EntrySchema,
)
from groomwatch.web.serialization import build_json_response

DEFAULT_PAGE_SIZE = 50

router = APIRouter()


class CaseSummarySchema(BaseModel):
    handle: str = Field(description="An opaque id for URLs.")
    waiting_seconds: float | None = Field(description="Null if it is neither queued nor reported.")
    open_reports: int


class DeskQueueResponse(BaseModel):
    entries: list[EntrySchema] | list[AccountSchema]
    claims: dict[str, str] = Field(description="The reviewer who holds each claimed conversation.")
    cases: dict[str, CaseSummarySchema] = Field(description="By conversation id.")
    total: int = Field(description="The queued or reported conversations that match the filters.")
    rescoring: int = Field(
        description="The conversations still to be ranked after a change to the whole store."
    )
    has_more: bool
    signals: list[str] = Field(description="The values of the `signal` filter.")


@router.get("/v1/queue", response_model=list[EntrySchema] | list[AccountSchema])
def get_queue(
    _: ReviewerCaller, service: ServiceDependency, limit: PageSize = 50, by: QueueUnit = "conversation"
) -> Response:
    """List the reported conversations and the top ones with no verdict. The entries hold no text."""
    return build_json_response(service.queue.list_entries(limit, by))


@router.get("/v1/desk/queue", response_model=DeskQueueResponse, tags=["desk"])
def get_desk_queue(
    caller: ReviewerCaller,
    service: ServiceDependency,
    *,
    by: QueueUnit = "conversation",
    offset: PageOffset = 0,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    reported: bool = False,
    reopened: bool = False,
    minor: bool = False,
    unsupported_language: bool = False,
    signal: str = "",
) -> Response:
    """List a page of the queue. An entry must match every filter. With none, unqueued ones follow."""
    queue_filter = QueueFilter(reported, reopened, minor, unsupported_language, signal)
    signal_names = [indicator.name for indicator in service.scorer.finder.signals]
    if signal and signal not in signal_names:
        raise InputError(f"The signal filter must be one of: {', '.join(signal_names) or 'none'}.")
    entries: list[ConversationEntry] | list[AccountEntry]
    if by == "conversation":
        entries, has_more = service.queue.list_page(offset, limit, queue_filter)
        conversation_ids = [entry.conversation for entry in entries]
    elif queue_filter == NO_FILTER:
        accounts = service.queue.list_accounts(offset + limit + 1)
        entries, has_more = accounts[offset : offset + limit], len(accounts) > offset + limit
        conversation_ids = [entry.conversation for account in entries for entry in account.best]
    else:
        raise InputError("Filters apply only to by=conversation.")
    with service.store.connect() as connection:
        page = {
            "entries": entries,
            "claims": claims.get_holders(connection, excluded_reviewer=caller.name),
            "cases": service.lookup.summarize_cases(connection, conversation_ids),
            "total": queue_entries.count_entries(connection, queue_filter=queue_filter),
            "rescoring": conversations.count_deferred(connection, None),
            "has_more": has_more,
            "signals": signal_names,
        }
    return build_json_response(page)
