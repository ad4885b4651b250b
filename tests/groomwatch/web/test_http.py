"""Authorization, request limits, error responses and metrics."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from groomwatch.service.service import Service
from groomwatch.web import ingestion_queue
from groomwatch.web.middleware import MAX_BODY_BYTES
from groomwatch.web.serialization import MAX_RECORD_COUNT

pytestmark = pytest.mark.slow

MESSAGE = {"id": "1", "conversation": "c1", "author": "ada", "text": "marmalade"}
MATRIX_EVENT = {
    "type": "m.room.message",
    "event_id": "$1",
    "room_id": "!r",
    "sender": "@ada",
    "content": {"body": "hi"},
}
MATRIX_CALLBACK_PATH = "/v1/matrix/check_event_for_spam"
BACKEND_PATHS = {"/v1/messages", "/v1/reports", "/v1/warnings", "/metrics"}


@pytest.fixture
def database():
    return None


@pytest.fixture
def client(start_service):
    return start_service()


@pytest.fixture
def protected_routes(client):
    """The method and a URL of each route that needs a token."""
    routes = [
        (method, re.sub(r"\{.*?\}", "1", path))
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        if path.startswith(("/v1", "/metrics"))
        for method in operations
    ]
    assert len(routes) >= 10
    return routes


def test_routes_without_valid_token_return_401(client, protected_routes):
    wrong_scheme = client.headers["Authorization"].replace("Bearer", "Basic")
    for method, url in protected_routes:
        for value in ("", "Bearer", "Bearer gw_wrong", wrong_scheme):
            assert client.request(method, url, headers={"Authorization": value}).status_code == 401, url


def test_backend_token_is_forbidden_outside_backend_routes(client, protected_routes):
    headers = client.get_role_headers("backend")
    for method, url in protected_routes:
        is_allowed = client.request(method, url, headers=headers).status_code != 403
        assert is_allowed == (url in BACKEND_PATHS or url.startswith("/v1/matrix")), url


def test_reviewer_token_is_forbidden_on_backend_and_admin_routes(client):
    headers = client.get_role_headers("reviewer")
    for method, url in (("POST", "/v1/messages"), ("DELETE", "/v1/authors/ada"), ("GET", "/v1/audit")):
        assert client.request(method, url, headers=headers).status_code == 403, url


def test_health_check_without_token_succeeds(client):
    assert client.get("/healthz", headers={"Authorization": ""}).json() == {"status": "ok"}


@pytest.fixture
def reviewer_token(cli, tmp_path):
    """A token that `groomwatch token` issued to "ann"."""
    return cli("token", tmp_path / "store", "ann", "--role", "reviewer").stdout.strip()


def test_token_command_stores_only_hash_in_private_directory(reviewer_token, tmp_path):
    assert reviewer_token not in (tmp_path / "store/tokens.json").read_text()
    assert (tmp_path / "store").stat().st_mode & 0o077 == 0


def test_token_command_without_name_lists_names_and_roles(reviewer_token, cli, tmp_path):
    assert cli("token", tmp_path / "store").stdout == "ann\treviewer\n"


def test_token_command_revocation_applies_to_running_service(reviewer_token, client, cli, tmp_path):
    headers = {"Authorization": f"Bearer {reviewer_token}"}
    assert client.get("/v1/queue", headers=headers).json() == []
    cli("token", tmp_path / "store", "ann", "--revoke")
    assert client.get("/v1/queue", headers=headers).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["ann", "--role", "admin"], "has a token already"),
        (["bob", "--revoke"], "has no token"),
        (["ann"], "either --role or --revoke"),
    ],
)
def test_token_command_with_invalid_arguments_fails(reviewer_token, cli, tmp_path, arguments, expected):
    assert expected in cli("token", tmp_path / "store", *arguments, code=2).output


def test_token_command_in_directory_with_other_files_fails(cli, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "not a store" in cli("token", tmp_path, "ann", "--role", "admin", code=2).output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--host", "0.0.0.0"], "--tls-cert"),
        (["--host", ""], "--tls-cert"),
        (["--tls-cert", __file__, "--tls-key", __file__], "PEM"),
        (["--webhook", "http://hooks.invalid/x"], "https://"),
        (["--database", "mysql://user:hunter2@db.invalid/x"], "postgresql://"),
    ],
)
def test_serve_with_unsafe_or_invalid_option_fails(cli, tmp_path, options, expected):
    output = cli("serve", tmp_path / "store", "--no-signals", *options, code=2).output
    assert expected in output
    assert "hunter2" not in output


def test_post_messages_over_size_limit_returns_413(client):
    assert client.post("/v1/messages", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413


def test_post_messages_chunked_over_size_limit_returns_413(client):
    assert client.post("/v1/messages", content=iter([b" " * MAX_BODY_BYTES, b"[]"])).status_code == 413


def test_post_messages_over_record_limit_returns_413(client):
    assert client.post("/v1/messages", json=[0] * (MAX_RECORD_COUNT + 1)).status_code == 413


def test_post_messages_at_size_limit_succeeds(client):
    assert client.post("/v1/messages", content=b"[]".ljust(MAX_BODY_BYTES)).status_code == 200


def test_post_messages_chunked_body_counts_its_real_size(start_service, monkeypatch):
    monkeypatch.setattr(ingestion_queue, "MAX_QUEUED_BYTES", 2 * 2**20)
    client = start_service()
    bodies = [iter([b" " * megabytes * 2**20, b"[]"]) for megabytes in (3, 1, 1)]
    assert [client.post("/v1/messages", content=body).status_code for body in bodies] == [429, 200, 200]


@pytest.fixture
def overloaded_service(start_service, monkeypatch):
    """A client of a service whose ingestion queue is full, and a function that lets ingestion finish."""
    monkeypatch.setattr(ingestion_queue, "MAX_QUEUED_REQUESTS", 1)
    has_started, may_finish, ingest_batches = threading.Event(), threading.Event(), Service.ingest_batches

    def ingest_when_released(*args):
        has_started.set()
        may_finish.wait(60)
        return ingest_batches(*args)

    def finish_ingestion():
        may_finish.set()
        return pending_request.result()

    monkeypatch.setattr(Service, "ingest_batches", ingest_when_released)
    with start_service() as client, ThreadPoolExecutor() as pool:
        pending_request = pool.submit(client.post_messages, [MESSAGE])
        assert has_started.wait(60)
        yield client, finish_ingestion
        may_finish.set()


def test_post_messages_under_overload_returns_429_until_it_ends(overloaded_service):
    client, finish_ingestion = overloaded_service
    response = client.post("/v1/messages", json=[MESSAGE | {"id": "2"}])
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert finish_ingestion()["accepted"] == 1
    assert client.post_messages([MESSAGE | {"id": "2"}])["accepted"] == 1


def test_get_queue_under_overload_succeeds(overloaded_service):
    client, _ = overloaded_service
    assert client.get_queue() == {}


def test_matrix_callback_under_overload_allows_and_counts_event(overloaded_service):
    client, _ = overloaded_service
    assert client.request_json("POST", MATRIX_CALLBACK_PATH, {"event": MATRIX_EVENT}) == {}
    assert "groomwatch_matrix_dropped_total 1.0" in client.get("/metrics").text


@pytest.fixture
def failed_response(client, monkeypatch):
    """The response to a batch whose transaction raised an exception that quotes a message."""

    def raise_error(*_):
        raise ValueError(MESSAGE["text"])

    with monkeypatch.context() as patch:
        patch.setattr("groomwatch.database.repositories.users.save_age_records", raise_error)
        return client.post("/v1/messages", json=[MESSAGE])


def test_internal_error_is_logged_without_message_text(failed_response, caplog):
    log = "\n".join(map(caplog.handler.format, caplog.get_records("setup")))
    assert failed_response.status_code == 500
    assert "ValueError" in log
    assert MESSAGE["text"] not in log + failed_response.text


def test_post_messages_after_internal_error_accepts_same_batch(client, failed_response):
    assert client.post_messages([MESSAGE])["accepted"] == 1


def test_metrics_after_batch_count_messages_and_request(client):
    client.post_messages([MESSAGE, MESSAGE, MESSAGE, {}])
    text = client.get("/metrics").text
    families = text_string_to_metric_families(text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    counts = [values[f"groomwatch_messages_{kind}_total"] for kind in ("accepted", "duplicate", "rejected")]
    assert counts == [1, 2, 1]
    assert values["groomwatch_unranked_conversations"] == 1
    assert 'route="/v1/messages",status="200"' in text


def test_api_documentation_loads_only_local_assets(client):
    page = client.get("/docs").text
    asset_urls = re.findall(r'(?:src|href)="(.*?)"', page)
    assert "://" not in page
    assert '"validatorUrl": null' in page
    assert [client.get(url).status_code for url in asset_urls] == [200] * 3


def test_matrix_callback_allows_every_event_and_stores_valid_ones(client):
    edit = {"body": "* shown to old clients", "m.new_content": {"body": "shown to new ones"}}
    events = [
        MATRIX_EVENT,
        MATRIX_EVENT,
        MATRIX_EVENT | {"event_id": "$2", "content": edit},
        MATRIX_EVENT | {"type": "m.room.encrypted"},
        MATRIX_EVENT | {"content": {"body": 3}},
        MATRIX_EVENT | {"origin_server_ts": 10**18},
        {},
        None,
    ]
    responses = [client.request_json("POST", MATRIX_CALLBACK_PATH, {"event": event}) for event in events]
    assert responses == [{}] * len(events)
    expected = ["hi", "* shown to old clients shown to new ones"]
    assert client.service.queue.load_evidence().corpus.text == expected


def test_matrix_callback_of_other_kind_allows_action(client):
    assert client.request_json("POST", "/v1/matrix/user_may_invite", {}) == {}


def test_matrix_callback_without_permission_returns_plain_text(client):
    """Synapse would block the message on a JSON error."""
    for headers in ({"Authorization": ""}, client.get_role_headers("reviewer")):
        response = client.post(MATRIX_CALLBACK_PATH, json={"event": MATRIX_EVENT}, headers=headers)
        assert response.is_client_error
        assert response.headers["content-type"].startswith("text/plain")


def test_json_routes_lone_surrogate_in_any_field_is_no_server_error(client):
    client.post_messages([MESSAGE])
    record = MESSAGE | {"recipient": "bob", "time": "", "verdict": "confirmed", "note": "", "family": "pan12"}
    record |= {"name": "ann", "role": "reviewer"}
    bodies = [record | {field: "x\ud83d"} for field in record]
    bodies += [[body] for body in bodies]
    bodies += [{"event": MATRIX_EVENT | {field: "x\ud83d"}} for field in MATRIX_EVENT]
    paths = client.get("/openapi.json").json()["paths"]
    failed_requests = [
        (path, body)
        for path, operations in paths.items()
        if "post" in operations and "{" not in path
        for body in map(json.dumps, bodies)
        if client.post(path, content=body, headers={"Content-Type": "application/json"}).is_server_error
    ]
    assert failed_requests == []


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (b'{"id": 1, "conversation": "c1", "text": "hi"}', "there is no column for the author"),
        (b'{"id": 1, "author": "ada", "text": "hi"}', "there is no column for the conversation"),
    ],
)
def test_post_messages_rejection_advises_no_command_line_option(client, record, expected):
    result = client.post("/v1/messages", content=b"[%s]" % record).json()
    assert result["rejected"] == [{"index": 0, "reason": expected}]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/verdicts"])
def test_json_routes_wrong_encoding_advises_no_command_line_option(client, path):
    response = client.post(path, content=b'[{"id": 1, "conversation": "caf\xe9", "author": "ada"}]')
    assert "UTF-8" in response.text
    assert "--" not in response.text
