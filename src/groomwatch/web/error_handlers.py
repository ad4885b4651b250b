"""Turns exceptions into error responses that hold no message text."""

from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from chatcore.errors import InputError, format_os_error
from groomwatch.database.disk_space import DiskFullError, is_disk_full_error
from groomwatch.service.error_logging import log_error
from groomwatch.service.error_messages import remove_option_advice
from groomwatch.web.middleware import build_error_response


async def _handle_http_error(request: Request, error: HTTPException) -> Response:
    return build_error_response(request.scope, error.status_code, error.detail, error.headers)


async def _handle_input_error(request: Request, error: InputError) -> Response:
    return build_error_response(request.scope, 400, remove_option_advice(str(error)))


async def _handle_os_error(request: Request, error: OSError) -> Response:
    if not is_disk_full_error(error):
        raise error
    log_error("A request", error)
    return build_error_response(
        request.scope, 507, format_os_error(error if isinstance(error, DiskFullError) else DiskFullError())
    )


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Report each field's location and message. FastAPI's default response would quote the input."""
    details = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
    return build_error_response(request.scope, 422, "; ".join(details))


ERROR_HANDLERS: dict[Any, Any] = {
    HTTPException: _handle_http_error,
    InputError: _handle_input_error,
    OSError: _handle_os_error,
    RequestValidationError: _handle_validation_error,
}
