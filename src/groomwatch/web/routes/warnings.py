"""Lists the live model's warnings."""

from fastapi import APIRouter, Response
from pydantic import Field

from groomwatch.database.repositories import warnings
from groomwatch.web.dependencies import (
    AnyCaller,
    PageSize,
    ServiceDependency,
)
from groomwatch.web.schemas import (
    WarningSchema,
)
from groomwatch.web.serialization import build_json_response

router = APIRouter()


class StoredWarningSchema(WarningSchema):
    at: float = Field(description="When it was raised, in Unix time.")


@router.get("/v1/warnings", response_model=list[StoredWarningSchema])
def get_warnings(
    _: AnyCaller, service: ServiceDependency, since: float = 0, limit: PageSize = 1_000
) -> Response:
    """List the warnings raised at or after `since` (Unix time), oldest first."""
    with service.store.connect() as connection:
        return build_json_response(warnings.list_warnings(connection, since, limit))
