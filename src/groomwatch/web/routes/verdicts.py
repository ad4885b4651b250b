"""Records, undoes, lists and exports verdicts."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from chatcore.errors import InputError
from chatcore.readers.json_decoding import decode_records
from chatcore.readers.messages import InvalidRowError
from groomwatch.database.repositories import audit_log, verdicts
from groomwatch.service.account_verdicts import VerdictConflictError
from groomwatch.service.service import Service
from groomwatch.service.verdict_export import format_verdicts_csv
from groomwatch.web.dependencies import (
    MAX_ROW_ID,
    PageSize,
    ReviewerCaller,
    ServiceDependency,
)
from groomwatch.web.schemas import (
    ConversationId,
    VerdictName,
    VerdictRequest,
    VerdictSchema,
)
from groomwatch.web.serialization import describe_list_body, split_list_body

DEFAULT_PAGE_SIZE = 200

VerdictId = Annotated[int, Field(ge=1, le=MAX_ROW_ID)]

_EXAMPLE = {
    "conversation": "c1",
    "verdict": "cleared",
    "author": "ada",
    "note": "Colleagues.",
    "messages": 12,
}

router = APIRouter()


class DeskVerdictRequest(VerdictRequest):
    replaces: int | None = Field(None, description="The id of the verdict that the reviewer saw as current.")


class DeskVerdictResponse(BaseModel):
    id: int


class VerdictIdsResponse(BaseModel):
    accepted: int
    ids: list[int]


class UndoResponse(BaseModel):
    undone: int
    changed: bool = Field(description="False if the verdict had already been undone.")
    verdict: VerdictSchema
    current: VerdictSchema | None = Field(description="The conversation's verdict now.")


class AccountVerdictRequest(BaseModel):
    author: ConversationId
    verdict: VerdictName
    note: str = ""
    as_of: float = Field(description="From the look-up of the account that the reviewer saw.")


class AccountVerdictResponse(BaseModel):
    ids: list[int]
    skipped: dict[str, str] = Field(description="The reason, by conversation id.")


def _undo_verdicts(service: Service, verdict_ids: list[int], reviewer: str) -> list[UndoResponse]:
    results = service.verdicts.undo_verdicts(verdict_ids, reviewer)
    with service.store.connect() as connection:
        undone = service.lookup.add_handles(connection, [record for record, _ in results])
        current = verdicts.get_current_records(connection, {record["conversation"] for record in undone})
    return [
        UndoResponse.model_validate(
            {
                "undone": record["id"],
                "changed": has_changed,
                "verdict": record,
                "current": (row := current.get(record["conversation"]))
                and row | {"handle": record["handle"]},
            }
        )
        for record, (_, has_changed) in zip(undone, results, strict=True)
    ]


@router.post("/v1/verdicts", openapi_extra=describe_list_body(VerdictRequest, _EXAMPLE))
async def post_verdicts(
    request: Request, caller: ReviewerCaller, service: ServiceDependency
) -> VerdictIdsResponse:
    """Record verdicts: all of them, or none if one is invalid."""
    try:
        records = decode_records(split_list_body(await request.body()))
    except InvalidRowError as error:
        raise InputError(f"In verdict {error.row + 1}, {error}.") from None
    ids = await run_in_threadpool(service.verdicts.add_verdicts, records, caller.name)
    return VerdictIdsResponse(accepted=len(ids), ids=ids)


@router.delete("/v1/verdicts/{id}")
def undo_verdict(
    id: Annotated[int, Path(ge=1, le=MAX_ROW_ID)], caller: ReviewerCaller, service: ServiceDependency
) -> UndoResponse:
    """Undo a verdict. Repeating the request changes nothing, and `changed` then is false."""
    return _undo_verdicts(service, [id], caller.name)[0]


@router.post("/v1/desk/verdicts/undo", tags=["desk"])
def undo_verdicts(
    caller: ReviewerCaller, service: ServiceDependency, ids: Annotated[list[VerdictId], Body(embed=True)]
) -> list[UndoResponse]:
    """Undo several verdicts, such as those on an account: all of them, or none if an id is unknown."""
    return _undo_verdicts(service, ids, caller.name)


@router.post("/v1/desk/verdicts", tags=["desk"])
def post_desk_verdict(
    caller: ReviewerCaller, service: ServiceDependency, body: DeskVerdictRequest
) -> DeskVerdictResponse:
    """Record a verdict. It gets 409 if another reviewer holds the claim, or `replaces` is out of date.

    Confirming a confirmed case again keeps its `author` and `note`, unless the request has those fields.
    """
    record = body.model_dump(exclude={"replaces"}, exclude_unset=True)
    try:
        return DeskVerdictResponse(id=service.verdicts.replace_verdict(record, caller.name, body.replaces))
    except VerdictConflictError as error:
        raise HTTPException(409, str(error)) from None


@router.post("/v1/desk/account-verdicts", tags=["desk"])
def post_account_verdict(
    caller: ReviewerCaller, service: ServiceDependency, body: AccountVerdictRequest
) -> AccountVerdictResponse:
    """Record one verdict on an account's conversations. It gets 409 if one got a verdict after `as_of`."""
    service.queue.refresh_ranks()
    try:
        ids, skipped = service.verdicts.add_account_verdicts(
            body.author, body.verdict, body.note, reviewer=caller.name, as_of=body.as_of
        )
    except VerdictConflictError as error:
        raise HTTPException(409, str(error)) from None
    return AccountVerdictResponse(ids=ids, skipped=skipped)


@router.get("/v1/desk/verdicts", response_model=list[VerdictSchema], tags=["desk"])
def list_verdicts(
    _: ReviewerCaller,
    service: ServiceDependency,
    before: Annotated[int, Query(ge=1, le=MAX_ROW_ID)] = MAX_ROW_ID,
    limit: PageSize = DEFAULT_PAGE_SIZE,
    verdict: VerdictName | None = None,
) -> list[dict[str, Any]]:
    """List the current verdicts, newest first. For the next page, pass the last `id` as `before`."""
    is_confirmed = None if verdict is None else verdict == "confirmed"
    with service.store.connect() as connection:
        records = verdicts.list_current_records(
            connection, limit=limit, before_id=before, is_confirmed=is_confirmed
        )
        return service.lookup.add_handles(connection, records)


@router.get(
    "/v1/desk/verdicts.csv",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
    tags=["desk"],
)
def export_verdicts(caller: ReviewerCaller, service: ServiceDependency) -> Response:
    """Export the current verdicts in the format that `--verdicts` reads. The export is audited."""
    with service.store.begin_transaction() as connection:
        audit_log.record_action(connection, caller.name, "export_verdicts")
    with service.store.connect() as connection:
        return Response(format_verdicts_csv(connection), media_type="text/csv")
