"""The desk's HTTP routes. Its pages are tested in browser/."""

import time
from functools import partial
from hashlib import sha256

import pytest

from chatcore.readers.verdicts import read_verdicts
from groomwatch.service.service import Service

pytestmark = pytest.mark.slow

CSV = "conversation,author,text\n+1 555,=ada,<script>keep it secret</script>\n+1 555,bob,Why?\nc2,cy,Lunch?\n"
UNKNOWN_COLUMN_CSV = "conversation,author,xyz\nc3,di,Hello\n"
CONVERSATION = {"conversation": "+1 555"}


def upload_file(client, content=CSV, name="chats.csv", **headers):
    return client.post("/v1/imports", content=content, headers={"File-Name": name, **headers})


@pytest.fixture
def client(start_service):
    client = start_service()
    assert upload_file(client).json() == {"accepted": 3, "duplicates": 0, "warnings": 0, "skipped": {}}
    return client


def get_audit_actions(client):
    return [(row["action"], row["conversation"]) for row in client.request_json("GET", "/v1/audit")]


def claim_and_get_holder(client, headers, body=CONVERSATION):
    return client.post("/v1/desk/claim", json=body, headers=headers).json()["held_by"]


def post_desk_verdict(client, headers, **fields):
    body = CONVERSATION | {"verdict": "cleared"} | fields
    return client.post("/v1/desk/verdicts", json=body, headers=headers)


def test_index_page_without_token_allows_only_own_origin(client):
    response = client.get("/", headers={"Authorization": ""})
    assert "Sign in" in response.text
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert "http" not in policy


def test_routes_without_text_are_not_audited(client):
    responses = [
        client.request_json("GET", "/v1/desk/queue"),
        client.request_json("POST", "/v1/desk/claim", CONVERSATION),
        client.request_json("POST", "/v1/desk/new-messages", CONVERSATION | {"seen_count": 0}),
    ]
    assert "keep it secret" not in str(responses)
    assert get_audit_actions(client) == [("import", None)]


def test_transcript_returns_text_and_is_audited(client):
    transcript = client.request_json("POST", "/v1/desk/transcript", CONVERSATION)["transcript"]
    assert [message["text"] for message in transcript] == ["<script>keep it secret</script>", "Why?"]
    assert get_audit_actions(client)[0] == ("view_transcript", "+1 555")


def test_transcript_of_unknown_conversation_is_404(client):
    assert client.post("/v1/desk/transcript", json={"conversation": "none"}).status_code == 404


def test_case_export_escapes_text_and_is_audited(client):
    page = client.post("/v1/desk/case", json=CONVERSATION).text
    assert "&lt;script&gt;keep it secret" in page
    assert "<script" not in page
    assert "may be the child" in page
    assert get_audit_actions(client)[0] == ("export_case", "+1 555")


def test_claim_blocks_other_reviewer_until_released(client):
    ann, ben = client.get_role_headers("reviewer"), client.get_role_headers("reviewer")
    assert claim_and_get_holder(client, ann) is None
    assert claim_and_get_holder(client, ben) == "reviewer-1"
    assert post_desk_verdict(client, ben).status_code == 409
    assert client.get("/v1/desk/queue", headers=ben).json()["claims"] == {"+1 555": "reviewer-1"}
    claim_and_get_holder(client, ann, {"conversation": "c2"})
    assert claim_and_get_holder(client, ben) is None
    client.delete("/v1/desk/claim", headers=ben)
    assert claim_and_get_holder(client, ann) is None


def test_claim_after_five_minutes_expires(client, monkeypatch):
    claim_and_get_holder(client, client.get_role_headers("reviewer"))
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    assert claim_and_get_holder(client, client.get_role_headers("reviewer")) is None


def test_desk_verdict_without_current_verdict_id_is_409(client):
    ann, ben = client.get_role_headers("reviewer"), client.get_role_headers("reviewer")
    verdict_id = post_desk_verdict(client, ben).json()["id"]
    assert post_desk_verdict(client, ann, verdict="confirmed").status_code == 409
    assert post_desk_verdict(client, ann, verdict="confirmed", replaces=verdict_id).status_code == 200


@pytest.fixture
def reviewed_client(client):
    """One verdict has been replaced, and another undone."""
    client.post_verdict("+1 555", "cleared")
    client.post_verdict("+1 555", "confirmed", author="=ada", note="=1+1\nsee above")
    client.delete(f"/v1/verdicts/{client.post_verdict('c2', 'confirmed')}")
    return client


def test_verdict_file_holds_current_verdicts_with_formulas_escaped(reviewed_client, tmp_path):
    (path := tmp_path / "verdicts.csv").write_text(reviewed_client.get("/v1/desk/verdicts.csv").text)
    assert [verdict[:4] for verdict in read_verdicts(path).values()] == [("+1 555", True, "=ada", 2)]
    assert "'+1 555,confirmed,'=ada,2,'=1+1" in path.read_text()


def test_summary_counts_only_current_verdicts(reviewed_client):
    reviewed_client.post_verdict("c2", "cleared")
    summary = reviewed_client.request_json("GET", "/v1/desk")
    assert (summary["recent"], summary["confirmed"], summary["cleared"]) == ([True, False], 1, 1)


def test_import_repeated_counts_duplicates(client):
    assert upload_file(client).json()["duplicates"] == 3


def test_import_with_unknown_column_names_file_but_not_temporary_path(client):
    response = upload_file(client, UNKNOWN_COLUMN_CSV)
    assert response.status_code == 400
    assert "chats.csv" in response.text
    assert "import-" not in response.text
    assert not list(client.service.store.directory.glob("import-*"))


def test_import_with_columns_header_succeeds_and_leaves_no_file(client):
    assert upload_file(client, UNKNOWN_COLUMN_CSV, Columns="text%3Dxyz").json()["accepted"] == 1
    assert not list(client.service.store.directory.glob("import-*"))


def test_import_with_invalid_file_name_is_400(client):
    for name in ("../chats.csv", "..", "a%2Fb.csv", "a%00.csv", "a" * 300 + ".csv"):
        response = upload_file(client, name=name)
        assert response.status_code == 400
        assert "import-" not in response.text


def test_service_start_removes_interrupted_import_directory(client, start_service):
    (directory := client.service.store.directory / "import-x").mkdir()
    (directory / "chats.csv").write_text(CSV)
    start_service()
    assert not directory.exists()


def test_demo_serve_prints_admin_token_and_deletes_its_store(cli, monkeypatch):
    captured = []
    monkeypatch.setattr("groomwatch.service.demo.Service", partial(Service, signals=False))
    monkeypatch.setattr(
        "groomwatch.web.server.run_server",
        lambda service, address: captured.extend(
            [service.store.directory, service.tokens.load_callers(), service.queue.list_conversations(1)]
        ),
    )
    token = cli("demo", "--serve").stdout.split()[-1]
    directory, callers, (entry,) = captured
    assert callers[sha256(token.encode()).hexdigest()].role == "admin"
    assert entry.conversation.startswith("demo-")
    assert not directory.exists()
