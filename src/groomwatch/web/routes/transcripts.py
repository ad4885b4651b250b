"""Serves transcripts. Each request for message text is audited before the text is sent."""

from datetime import UTC, datetime

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from groomwatch.database.repositories import audit_log, verdicts
from groomwatch.service.service import Service
from groomwatch.service.transcript_pages import NewMessageSummary, StoredTranscript, TranscriptPage
from groomwatch.templates import render_page
from groomwatch.web.dependencies import ReviewerCaller, ServiceDependency
from groomwatch.web.desk_context import get_caveat, get_entry_or_404
from groomwatch.web.schemas import AuthorId, ConversationId, ConversationIdBody

router = APIRouter(prefix="/v1/desk", tags=["desk"])


class NewMessagesRequest(BaseModel):
    conversation: ConversationId
    seen_count: int | None = Field(None, ge=0, description="Messages after this many, by arrival, are new.")


class TranscriptRequest(NewMessagesRequest):
    author: AuthorId | None = Field(
        None, description="Selects the messages from or to this id, with context."
    )
    position: int = Field(0, ge=0, description="Selects the page that holds this position.")
    line: int | None = Field(None, description="Selects the page that holds this line instead.")


def _load_transcript_or_404(service: Service, body: NewMessagesRequest) -> StoredTranscript:
    if not (transcript := StoredTranscript(service.scorer, body.conversation, body.seen_count)):
        raise HTTPException(404, "That conversation is no longer kept.")
    return transcript


def _record_access(service: Service, reviewer: str, action: str, conversation_id: str) -> None:
    with service.store.begin_transaction() as connection:
        audit_log.record_action(connection, reviewer, action, conversation_id=conversation_id)


@router.post("/transcript")
def view_transcript(
    caller: ReviewerCaller, service: ServiceDependency, body: TranscriptRequest
) -> TranscriptPage:
    """Return one page of a conversation's text. The view is audited."""
    transcript = _load_transcript_or_404(service, body)
    _record_access(service, caller.name, "view_transcript", body.conversation)
    position = body.position if body.line is None else transcript.find_position(body.line)
    return transcript.load_page(position, body.author)


@router.post("/new-messages")
def summarize_new_messages(
    _: ReviewerCaller, service: ServiceDependency, body: NewMessagesRequest
) -> NewMessageSummary:
    """Return the number and the signals of a conversation's new messages, without their text."""
    return _load_transcript_or_404(service, body).summarize_new_messages()


@router.post("/case", response_class=HTMLResponse)
def export_case(caller: ReviewerCaller, service: ServiceDependency, conversation: ConversationIdBody) -> str:
    """Return a conversation's reasons, verdict and text as one HTML page. The export is audited."""
    entry = get_entry_or_404(service, conversation)
    transcript = StoredTranscript(service.scorer, conversation, None)
    _record_access(service, caller.name, "export_case", conversation)
    with service.store.connect() as connection:
        verdict = verdicts.get_current_record(connection, conversation)
    return render_page(
        "web/case.html",
        entry=entry,
        messages=transcript.load_messages(range(len(transcript))),
        evidence_lines={line.line for line in entry.lines},
        verdict=verdict,
        reviewer=caller.name,
        date=datetime.now(UTC),
        caveat=get_caveat(service),
    )
