"""Lists the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from groomwatch.database.repositories import audit_log
from groomwatch.web.dependencies import (
    MAX_ROW_ID,
    AdminCaller,
    PageSize,
    ServiceDependency,
)
from groomwatch.web.serialization import build_json_response

router = APIRouter()

PrintableFilter = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]  # PostgreSQL rejects NUL.
UnixTime = Annotated[float | None, Query(allow_inf_nan=False, description="A Unix time.")]


class AuditEntrySchema(BaseModel):
    id: int
    at: float
    who: str
    action: str
    conversation: str | None
    person: str | None
    detail: str


@router.get("/v1/audit", response_model=list[AuditEntrySchema])
def get_audit_log(
    _: AdminCaller,
    service: ServiceDependency,
    before: Annotated[int, Query(ge=1, le=MAX_ROW_ID)] = MAX_ROW_ID,
    limit: PageSize = 1_000,
    who: PrintableFilter = None,
    action: PrintableFilter = None,
    conversation: str | None = None,
    person: str | None = None,
    since: UnixTime = None,
    until: UnixTime = None,
) -> Response:
    """List the audit log, newest first. For the next page, pass the last `id` as `before`.

    Each filter is an exact match. `since` is inclusive, and `until` is exclusive.
    """
    values = {"who": who, "action": action, "conversation": conversation, "person": person}
    with service.store.connect() as connection:
        entries = audit_log.list_entries(connection, before, limit, values=values, since=since, until=until)
    return build_json_response(entries)
