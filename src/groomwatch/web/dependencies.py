"""Annotated types for route parameters: the running service, and a caller with a required role."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPBearer

from groomwatch.service import Role
from groomwatch.service.service import Service
from groomwatch.service.tokens import Caller
from groomwatch.web.middleware import MISSING_TOKEN_MESSAGE

MAX_PAGE_SIZE = 5_000
MAX_PAGE_OFFSET = 1_000_000
MAX_ROW_ID = 2**63 - 1

_BEARER_SCHEME = HTTPBearer(auto_error=False, description="From `groomwatch token`.")


async def _get_service(request: Request) -> Service:
    return request.app.state.service


def _require_role(*roles: Role) -> Any:
    """Return a dependency that admits an admin, or a caller with one of `roles`."""

    # The middleware has checked the token. Depending on the scheme adds it to the OpenAPI document.
    async def authorize_caller(request: Request, _: Annotated[object, Depends(_BEARER_SCHEME)]) -> Caller:
        if (caller := request.state.caller) is None:
            raise HTTPException(401, MISSING_TOKEN_MESSAGE)
        if caller.role not in ("admin", *roles):
            raise HTTPException(403, f"A {caller.role}'s token may not do this.")
        return caller

    return Depends(authorize_caller)


ServiceDependency = Annotated[Service, Depends(_get_service)]
BackendCaller = Annotated[Caller, _require_role("backend")]
ReviewerCaller = Annotated[Caller, _require_role("reviewer")]
AdminCaller = Annotated[Caller, _require_role()]
AnyCaller = Annotated[Caller, _require_role("backend", "reviewer")]
PageOffset = Annotated[int, Query(ge=0, le=MAX_PAGE_OFFSET)]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
