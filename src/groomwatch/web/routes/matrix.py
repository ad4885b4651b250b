"""The callbacks of Synapse's `synapse-http-antispam` module. No reply of these blocks a message."""

import asyncio
import json
from contextlib import ExitStack
from functools import partial

import msgspec
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel

from chatcore.errors import InputError
from chatcore.readers.exports.matrix import MatrixEvent
from groomwatch.service.error_logging import log_error
from groomwatch.service.record_validation import parse_message_records
from groomwatch.web.dependencies import (
    BackendCaller,
    ServiceDependency,
)
from groomwatch.web.middleware import MATRIX_PREFIX

_COMMIT_TIMEOUT_SECONDS = 0.5  # How long a reply waits for the message to be committed.

router = APIRouter(prefix=MATRIX_PREFIX, tags=["Matrix"])


class _SpamCheck(msgspec.Struct):
    """The envelope of an event, which the Matrix file reader's struct decodes."""

    event: MatrixEvent


class _Ping(BaseModel):
    id: str


@router.post("/ping")
async def answer_ping(request: Request, _: BackendCaller) -> dict[str, str]:
    """Answer the module's `do_ping`."""
    try:
        return {"id": _Ping.model_validate_json(await request.body()).id, "status": "ok"}
    except ValueError:
        raise InputError("A ping needs an id.") from None


@router.post("/check_event_for_spam")
async def check_event_for_spam(
    request: Request, _: BackendCaller, service: ServiceDependency
) -> dict[str, str]:
    """Store the event if it is a message. The room is the conversation. The reply is always `{}`."""
    body, state = await request.body(), request.app.state

    def ingest_record(record: bytes) -> None:
        try:
            batches, rejected = parse_message_records([record])
            state.metrics.rejected.inc(len(rejected))
            service.ingest_batches(batches)
        except Exception as error:
            state.metrics.dropped.inc()
            log_error("Storing a Matrix event", error)

    try:
        if (record := _encode_record(msgspec.json.decode(body, type=_SpamCheck).event)) is None:
            return {}
    except ValueError, RecursionError:
        state.metrics.rejected.inc()
        return {}
    reservation = ExitStack()
    try:
        reservation.enter_context(state.ingestion_queue.reserve_capacity(len(body)))
    except HTTPException:  # The queue is full, and Synapse never retries an event.
        state.metrics.dropped.inc()
        return {}
    future = state.ingestion_queue.submit_task(partial(ingest_record, record))
    future.add_done_callback(lambda _: reservation.close())
    await asyncio.wait([future], timeout=_COMMIT_TIMEOUT_SECONDS)
    return {}


@router.post("/{callback}")
async def allow_callback(callback: str, _: BackendCaller) -> dict[str, str]:
    """Allow each of the module's other callbacks."""
    return {}


def _encode_record(event: MatrixEvent) -> bytes | None:
    """Return the event as a native JSON record, or None if it has no text."""
    if not (text := event.extract_text()):
        return None
    record = {"id": event.event_id, "conversation": event.room_id, "author": event.sender, "text": text}
    return json.dumps(record | {"time": event.time}).encode()
