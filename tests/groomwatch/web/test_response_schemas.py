"""The routes that encode their own JSON match the schemas that they declare."""

import pytest
from fastapi.testclient import TestClient
from pydantic import TypeAdapter

from groomwatch.service.service import Service
from groomwatch.web.app import create_app
from groomwatch.web.routes import ROUTERS

ROUTES = {
    (method, route.path): route for router in ROUTERS for route in router.routes for method in route.methods
}
REVIEWED = {"conversation": "lunch"}
MESSAGES = [
    {"id": str(number), "conversation": conversation, "author": author, "text": text}
    for conversation in ("lunch", "party")
    for number, (author, text) in enumerate([("ada", "keep it secret"), ("bob", "fine")])
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("store"), signals=False) as service:
        token = service.tokens.issue_token("ann", "admin")
        client = TestClient(create_app(service), headers={"Authorization": f"Bearer {token}"})
        client.post("/v1/messages", json=MESSAGES).raise_for_status()
        client.post("/v1/verdicts", json=[REVIEWED | {"verdict": "cleared"}]).raise_for_status()
        yield client


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("POST", "/v1/messages", [*MESSAGES, {"text": "no id"}]),
        ("GET", "/v1/queue", None),
        ("GET", "/v1/queue?by=account", None),
        ("GET", "/v1/desk/queue", None),
        ("GET", "/v1/audit", None),
        ("POST", "/v1/desk/claim", REVIEWED),
        ("POST", "/v1/desk/transcript", REVIEWED),
    ],
)
def test_response_of_route_round_trips_through_its_schema(client, method, url, body):
    adapter = TypeAdapter(ROUTES[method, url.partition("?")[0]].response_model)
    content = client.request(method, url, json=body).raise_for_status().json()
    assert content
    assert adapter.dump_python(adapter.validate_python(content), mode="json", exclude_unset=True) == content


def test_openapi_document_has_schema_for_every_json_response(client):
    untyped_routes = [
        (method, path)
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
        if operation["responses"].get("200", {}).get("content", {}).get("application/json") == {"schema": {}}
    ]
    assert untyped_routes == []
