"""Request and response bodies that bypass FastAPI's validation and encoding.

Lists of messages and verdicts go to the file readers, which are faster, accept the same fields as in a file,
and can reject a single record. Their schemas only describe them in the OpenAPI document.
"""

import json
from typing import Any

from fastapi import HTTPException, Response
from pydantic import BaseModel

from chatcore.errors import InputError
from chatcore.readers.json_decoding import split_json_list
from groomwatch.reporting.queue.text import serialize_record

MAX_RECORD_COUNT = 100_000  # In one request.


def describe_request_body(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads its body itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def describe_list_body(item_model: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    """Return the `openapi_extra` of a body that is a JSON list of `item_model`, which nests no model."""
    description = describe_request_body({"type": "array", "items": item_model.model_json_schema()})
    description["requestBody"]["content"]["application/json"]["example"] = [example]
    return description


def split_list_body(body: bytes) -> list[bytes]:
    """Return the undecoded items of a JSON list."""
    try:
        items = split_json_list(body)
    except ValueError as error:
        raise InputError(f"The body must be a JSON list: {error}.") from None
    if len(items) > MAX_RECORD_COUNT:
        raise HTTPException(413, f"The list is longer than the limit of {MAX_RECORD_COUNT:,} records.")
    return items


def build_json_response(content: Any) -> Response:
    """Encode `content`, with queue entries in the format of `scan`. The route declares a `response_model`."""
    return Response(json.dumps(content, default=serialize_record), media_type="application/json")
