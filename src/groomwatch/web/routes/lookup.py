"""Looks up a conversation or an account by id. Message text is neither searched nor returned."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Response
from pydantic import BaseModel

from chatcore.corpus.corpus import clean_text
from groomwatch.web.dependencies import PageOffset, PageSize, ReviewerCaller, ServiceDependency
from groomwatch.web.lookup_schemas import AuthorResponse, ConversationResponse
from groomwatch.web.serialization import build_json_response

DEFAULT_PAGE_SIZE = 200  # Of an account's conversations.

router = APIRouter()


class SearchResponse(BaseModel):
    conversation: ConversationResponse | None
    author: AuthorResponse | None


def _build_response(record: dict[str, Any] | None, noun: str) -> Response:
    if record is None:
        raise HTTPException(404, f"The store holds no such {noun}.")
    return build_json_response(record)


@router.get("/v1/conversations/{id:path}", response_model=ConversationResponse)
def get_conversation(id: str, caller: ReviewerCaller, service: ServiceDependency) -> Response:
    """Say why a conversation is or is not queued, with its verdicts and reports. The look-up is audited."""
    return _build_response(service.lookup.look_up_conversation(clean_text(id), caller.name), "conversation")


@router.get("/v1/authors/{id:path}", response_model=AuthorResponse)
def get_author(
    id: str,
    caller: ReviewerCaller,
    service: ServiceDependency,
    offset: PageOffset = 0,
    limit: PageSize = DEFAULT_PAGE_SIZE,
) -> Response:
    """List an account's conversations, verdicts and age sources. The look-up is audited."""
    return _build_response(
        service.lookup.look_up_author(clean_text(id), caller.name, offset, limit), "account"
    )


@router.get("/v1/desk/cases/{handle}", response_model=ConversationResponse, tags=["desk"])
def get_case(handle: str, caller: ReviewerCaller, service: ServiceDependency) -> Response:
    """Look up a conversation by its opaque handle. The look-up is audited."""
    with service.store.connect() as connection:
        conversation_id = service.lookup.handles.resolve_handle(connection, handle)
    if conversation_id is None:
        return _build_response(None, "conversation")
    return get_conversation(conversation_id, caller, service)


@router.post("/v1/desk/search", response_model=SearchResponse, tags=["desk"])
def search_id(
    caller: ReviewerCaller,
    service: ServiceDependency,
    id: Annotated[str, Body()],
    offset: Annotated[int, Body(ge=0)] = 0,
) -> Response:
    """Look up an id as a conversation and as an account. It is sent in the body, since proxies log URLs."""
    id, lookup = clean_text(id), service.lookup
    return build_json_response(
        {
            "conversation": lookup.look_up_conversation(id, caller.name),
            "author": lookup.look_up_author(id, caller.name, offset, DEFAULT_PAGE_SIZE),
        }
    )
