"""Claims and releases a conversation at the desk."""

from fastapi import APIRouter, HTTPException, Response

from groomwatch.database.repositories import claims, conversations
from groomwatch.web.dependencies import (
    ReviewerCaller,
    ServiceDependency,
)
from groomwatch.web.desk_context import get_entry_or_404
from groomwatch.web.lookup_schemas import CaseRecordSchema
from groomwatch.web.schemas import (
    ConversationIdBody,
    EntrySchema,
)
from groomwatch.web.serialization import build_json_response

router = APIRouter(prefix="/v1/desk", tags=["desk"])


class ClaimResponse(CaseRecordSchema):
    entry: EntrySchema
    held_by: str | None


@router.post("/claim", response_model=ClaimResponse)
def claim_conversation(
    caller: ReviewerCaller, service: ServiceDependency, conversation: ConversationIdBody
) -> Response:
    """Open a conversation without its text, and claim it unless `held_by` names another reviewer."""
    entry = get_entry_or_404(service, conversation)
    with service.store.begin_transaction() as connection:
        if not (keys := conversations.find_keys(connection, [conversation])):
            raise HTTPException(404, "That conversation is no longer kept.")
        holder = claims.acquire_claim(connection, conversation, caller.name)
    with service.store.connect() as connection:
        record = service.lookup.get_case_record(connection, keys[0], conversation)
    return build_json_response(record | {"entry": entry, "held_by": holder})


@router.delete("/claim", status_code=204)
def release_claim(caller: ReviewerCaller, service: ServiceDependency) -> None:
    """Release the caller's claim."""
    with service.store.begin_transaction() as connection:
        claims.release_reviewer_claim(connection, caller.name)
