"""Erases a user."""

from fastapi import APIRouter, HTTPException, Response

from groomwatch.service.erasure import ConfirmedCaseError, ErasureReport, UnknownUserError
from groomwatch.web.dependencies import (
    AdminCaller,
    ServiceDependency,
)

router = APIRouter()


@router.delete("/v1/authors/{id:path}")
def erase_author(
    id: str,
    caller: AdminCaller,
    service: ServiceDependency,
    response: Response,
    dry_run: bool = False,
    force: bool = False,
) -> ErasureReport:
    """Erase a person's messages and all that was derived from them, and report what was removed.

    `dry_run` changes nothing. An unknown id is 404, and a person in a confirmed case 409 without `force`.
    202 means that the rows are deleted, but the database's files are not yet `scrubbed`.
    """
    try:
        report = service.erase_user(id, caller.name, dry_run=dry_run, force=force)
    except UnknownUserError as error:
        raise HTTPException(404, str(error)) from None
    except ConfirmedCaseError as error:
        raise HTTPException(409, str(error)) from None
    response.status_code = 200 if dry_run or report.scrubbed else 202
    return report
