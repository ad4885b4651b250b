"""Receives users' reports."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictInt

from chatcore.corpus.corpus import clean_text
from groomwatch.service.reports import Report, add_reports
from groomwatch.web.dependencies import BackendCaller, ServiceDependency

MAX_REPORT_COUNT = 1_000  # In one request.
MAX_ID_LENGTH = 500  # Characters. PostgreSQL cannot index a value of more than 2,704 bytes.

router = APIRouter()


def _normalize_id(value: object) -> object:
    """Read an id as a message's is read: an integer equals its digits."""
    return clean_text(str(value)) if type(value) in (str, int) else value


_NORMALIZE = BeforeValidator(_normalize_id, json_schema_input_type=str | StrictInt)
RequiredId = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH), _NORMALIZE]
OptionalId = Annotated[
    Annotated[str, Field(max_length=MAX_ID_LENGTH), _NORMALIZE] | None, AfterValidator(lambda id: id or None)
]


class ReportRequest(BaseModel):
    id: RequiredId = Field(description="The platform's id of the report. A repeated one changes nothing.")
    conversation: RequiredId
    reporter: OptionalId = None
    reported: OptionalId = None


class ReportCountsResponse(BaseModel):
    accepted: int
    duplicates: int


@router.post("/v1/reports")
def post_reports(
    _: BackendCaller,
    service: ServiceDependency,
    body: Annotated[list[ReportRequest], Body(max_length=MAX_REPORT_COUNT)],
) -> ReportCountsResponse:
    """Record users' reports: all of them, or none if one is invalid. The messages may arrive later."""
    accepted_count = add_reports(service.queue, [Report(**report.model_dump()) for report in body])
    return ReportCountsResponse(accepted=accepted_count, duplicates=len(body) - accepted_count)
