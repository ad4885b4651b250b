"""Previews and imports an uploaded file of conversations."""

import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Header, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from chatcore.errors import InputError
from groomwatch.database.repositories import (
    audit_log,
)
from groomwatch.service.import_preview import ImportPreview, preview_upload, read_upload
from groomwatch.web.dependencies import (
    ReviewerCaller,
    ServiceDependency,
)
from groomwatch.web.serialization import describe_request_body

_UPLOAD_PREFIX = "import-"
_INVALID_NAME_CHARACTER = re.compile(r"[/\\\0]")
_COLUMN_SEPARATOR = re.compile(r",(?=[^,=]*=)")  # A comma that no `FIELD=` follows is part of a name.
MAX_FILE_NAME_BYTES = 255  # The limit of most file systems.
_BODY = describe_request_body({"type": "string", "format": "binary"}, "application/octet-stream")

router = APIRouter(tags=["desk"])


class ImportResponse(BaseModel):
    accepted: int
    duplicates: int
    warnings: int
    skipped: dict[str, int]


def delete_stale_uploads(store: Path) -> None:
    """Delete the uploads that a killed process left, which retention and erasure would not reach."""
    for directory in store.glob(_UPLOAD_PREFIX + "*"):
        shutil.rmtree(directory)


FileNameHeader = Annotated[str, Header(description="Such as chats.csv, percent-encoded.")]
ColumnsHeader = Annotated[str, Header(description="Such as text=said,author=from, percent-encoded.")]
EncodingHeader = Annotated[str | None, Header(description="Such as cp1252. The default is UTF-8.")]


@router.post("/v1/imports", openapi_extra=_BODY)
async def import_file(
    request: Request,
    caller: ReviewerCaller,
    service: ServiceDependency,
    file_name: FileNameHeader,
    columns: ColumnsHeader = "",
    encoding: EncodingHeader = None,
) -> ImportResponse:
    """Import the body, a file in any supported format. Importing it twice changes nothing."""
    async with _save_upload(request, service.store.directory, file_name) as path:
        read_result = await run_in_threadpool(read_upload, path, _parse_columns(columns), encoding)

    def import_messages() -> ImportResponse:
        result = service.import_files(read_result)
        with service.store.begin_transaction() as connection:
            audit_log.record_action(connection, caller.name, "import", detail=f"{result.accepted} messages")
        return ImportResponse(
            accepted=result.accepted,
            duplicates=result.duplicates,
            warnings=len(result.warnings),
            skipped=dict(read_result.skipped),
        )

    return await run_in_threadpool(import_messages)


@router.post("/v1/imports/preview", openapi_extra=_BODY)
async def preview_import(
    request: Request,
    _: ReviewerCaller,
    service: ServiceDependency,
    file_name: FileNameHeader,
    columns: ColumnsHeader = "",
    encoding: EncodingHeader = None,
) -> ImportPreview:
    """Return the file's headers, counts and first messages, or why it cannot be read. Nothing is stored."""
    async with _save_upload(request, service.store.directory, file_name) as path:
        return await run_in_threadpool(preview_upload, path, _parse_columns(columns), encoding)


@asynccontextmanager
async def _save_upload(request: Request, store_directory: Path, encoded_name: str) -> AsyncIterator[Path]:
    """Yield the path of a temporary file that holds the request's body."""
    name = unquote(encoded_name)
    if (
        not name.strip(".")
        or _INVALID_NAME_CHARACTER.search(name)
        or len(name.encode()) > MAX_FILE_NAME_BYTES
    ):
        raise InputError("File-Name must be a file's name, without a directory.")
    with tempfile.TemporaryDirectory(prefix=_UPLOAD_PREFIX, dir=store_directory) as directory:
        path = Path(directory, name)
        with path.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
        yield path
        await run_in_threadpool(path.unlink)


def _parse_columns(header: str) -> list[str]:
    entries = (entry.strip(", ") for entry in _COLUMN_SEPARATOR.split(unquote(header)))
    return list(filter(None, entries))
