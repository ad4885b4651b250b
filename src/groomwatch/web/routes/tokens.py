"""Lists, issues and revokes API tokens."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from groomwatch.database.repositories import audit_log
from groomwatch.service import Role
from groomwatch.service.service import Service
from groomwatch.web.dependencies import AdminCaller, ServiceDependency

router = APIRouter(prefix="/v1/tokens")


class TokenSchema(BaseModel):
    name: str
    role: Role
    expires_at: float | None = Field(description="A Unix time, or null if the token does not expire.")
    expired: bool


class TokenRequest(BaseModel):
    name: str
    role: Role
    expires_in_days: float | None = None


class TokenResponse(BaseModel):
    token: str = Field(description="It cannot be retrieved again.")


@router.get("")
def list_tokens(_: AdminCaller, service: ServiceDependency) -> list[TokenSchema]:
    """List who has a token."""
    return [
        TokenSchema(name=owner.name, role=owner.role, expires_at=owner.expires_at, expired=owner.is_expired)
        for owner in service.tokens.load_callers().values()
    ]


@router.post("")
def issue_token(body: TokenRequest, caller: AdminCaller, service: ServiceDependency) -> TokenResponse:
    """Issue a token. It replaces an expired token of the same name."""
    token = service.tokens.issue_token(body.name, body.role, body.expires_in_days)
    _record_action(service, caller.name, "issue_token", f"{body.name}: {body.role}")
    return TokenResponse(token=token)


@router.delete("/{name}", status_code=204)
def revoke_token(name: str, caller: AdminCaller, service: ServiceDependency) -> None:
    """Revoke a token, with immediate effect."""
    service.tokens.revoke_token(name)
    _record_action(service, caller.name, "revoke_token", name)


def _record_action(service: Service, admin: str, action: str, detail: str) -> None:
    with service.store.begin_transaction() as connection:
        audit_log.record_action(connection, admin, action, detail=detail)
