"""Ingests posted messages."""

from collections import Counter
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from groomwatch.service.record_validation import RejectedRecord, parse_message_records
from groomwatch.web.dependencies import (
    BackendCaller,
    ServiceDependency,
)
from groomwatch.web.schemas import (
    WarningSchema,
)
from groomwatch.web.serialization import build_json_response, describe_list_body, split_list_body

_EXAMPLE = {
    "id": "m-1041",
    "conversation": "c1",
    "author": "ada",
    "text": "Lunch at noon?",
    "time": "2026-03-08T11:05:00Z",
    "recipient": "bob",
    "age": 34,
    "recipient_age": 41,
}

router = APIRouter()


class MessageRequest(BaseModel):
    id: str
    conversation: str
    author: str
    text: str
    time: str | None = None
    recipient: str | None = None
    age: int | None = None
    recipient_age: int | None = None


class IngestionResponse(BaseModel):
    accepted: int
    duplicates: int
    rejected: list[RejectedRecord]
    warnings: list[WarningSchema]
    skipped: dict[str, int] | None = Field(None, description="If an age was unreadable, counts by cause.")


@router.post(
    "/v1/messages",
    response_model=IngestionResponse,
    openapi_extra=describe_list_body(MessageRequest, _EXAMPLE),
)
async def post_messages(request: Request, _: BackendCaller, service: ServiceDependency) -> Response:
    """Store messages, and reply once they are on disk. After any status but 200, send them all again."""
    state = request.app.state

    def ingest_body() -> Response:
        batches, rejected = parse_message_records(split_list_body(body))
        result = service.ingest_batches(batches)
        state.metrics.rejected.inc(len(rejected))
        content = {
            "accepted": result.accepted,
            "duplicates": result.duplicates,
            "rejected": list(map(asdict, rejected)),
            "warnings": [alert._asdict() for alert in result.warnings],
        }
        skipped = sum((batch.skipped for batch in batches), Counter[str]())
        return build_json_response(content | {"skipped": skipped} if skipped else content)

    async with state.ingestion_queue.read_body(request.stream()) as body:
        return await state.ingestion_queue.submit_task(ingest_body)
