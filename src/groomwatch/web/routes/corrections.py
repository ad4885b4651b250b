"""Reviewers correct signals, and an admin previews, applies and undoes the corrections."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Body, HTTPException, Path
from pydantic import BaseModel, Field

from chatcore.corpus.corpus import clean_text
from groomwatch.database.repositories import corrections
from groomwatch.database.repositories.corrections import CorrectionRecord
from groomwatch.service.correction_preview import CorrectionPreview, preview_corrections
from groomwatch.service.corrections import CorrectionConflictError, list_correctable_signals
from groomwatch.signals.definitions import MAX_CUSTOM_SENTENCES
from groomwatch.web.dependencies import MAX_ROW_ID, AdminCaller, ReviewerCaller, ServiceDependency

router = APIRouter(prefix="/v1/corrections", tags=["corrections"])

RowId = Annotated[int, Path(ge=1, le=MAX_ROW_ID)]
PendingIds = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_ROW_ID)]],
    Body(embed=True, min_length=1, max_length=MAX_CUSTOM_SENTENCES, description="Of pending corrections."),
]


class CorrectionRequest(BaseModel):
    conversation: str
    line: int = Field(ge=-MAX_ROW_ID, le=MAX_ROW_ID, description="The message's `line` in the transcript.")
    signal: str
    kind: Literal["wrong", "missed"]


class CorrectionSchema(CorrectionRequest):
    id: int
    reviewer: str
    at: float
    applied: bool
    batch: int | None = Field(description="The batch in which it was applied, or null while it is pending.")

    @classmethod
    def from_record(cls, record: CorrectionRecord) -> Self:
        kind = "missed" if record.is_positive else "wrong"
        return cls.model_validate(vars(record) | {"kind": kind, "applied": record.batch is not None})


class CorrectableSignalSchema(BaseModel):
    name: str
    description: str


class CorrectionBatchResponse(BaseModel):
    batch: int


@contextmanager
def _report_conflicts() -> Iterator[None]:
    try:
        yield
    except CorrectionConflictError as error:
        raise HTTPException(409, str(error)) from None


@router.post("", status_code=201)
def add_correction(
    caller: ReviewerCaller, service: ServiceDependency, body: CorrectionRequest
) -> CorrectionSchema:
    """Mark a signal on a message as wrong, or as missed. Nothing changes until an admin applies it."""
    record = service.corrections.add_correction(
        clean_text(body.conversation), body.line, body.signal, body.kind == "missed", caller.name
    )
    if record is None:
        raise HTTPException(404, f"No conversation with this id has a message on line {body.line}.")
    return CorrectionSchema.from_record(record)


@router.get("")
def list_corrections(
    _: ReviewerCaller, service: ServiceDependency, conversation: str | None = None
) -> list[CorrectionSchema]:
    """List the corrections of one conversation, or of all, oldest first. They hold no text."""
    with service.store.connect() as connection:
        return list(map(CorrectionSchema.from_record, corrections.list_corrections(connection, conversation)))


@router.get("/signals")
def list_signals(_: ReviewerCaller, service: ServiceDependency) -> list[CorrectableSignalSchema]:
    """List the signals that can be corrected."""
    return [
        CorrectableSignalSchema(name=signal.name, description=signal.description)
        for signal in list_correctable_signals(service.scorer.finder)
    ]


@router.delete("/{id}", status_code=204)
def delete_correction(caller: ReviewerCaller, service: ServiceDependency, id: RowId) -> None:
    """Delete a pending correction."""
    with _report_conflicts():
        service.corrections.delete_correction(id, caller.name)


@router.post("/preview")
def preview_batch(_: AdminCaller, service: ServiceDependency, ids: PendingIds) -> CorrectionPreview:
    """Show how applying these corrections would change the queue, on a sample of at most 20,000 messages."""
    with _report_conflicts():
        return preview_corrections(service, ids)


@router.post("/batches", status_code=201)
def apply_batch(caller: AdminCaller, service: ServiceDependency, ids: PendingIds) -> CorrectionBatchResponse:
    """Adapt the signals to these corrections. Every stored message is then scored again."""
    with _report_conflicts():
        return CorrectionBatchResponse(batch=service.corrections.apply_corrections(ids, caller.name))


@router.delete("/batches/{batch}", status_code=204)
def undo_batch(caller: AdminCaller, service: ServiceDependency, batch: RowId) -> None:
    """Undo a batch. Its corrections become pending, and every stored message is scored again."""
    with _report_conflicts():
        service.corrections.undo_batch(batch, caller.name)
