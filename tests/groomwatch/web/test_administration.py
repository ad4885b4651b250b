"""Tokens' routes and expiry, and the audit log's filters."""

import time

import pytest

from groomwatch.database.schema import audit_log

sqlite_only = pytest.mark.parametrize("database", [None])


def issue_token(client, **fields):
    token = client.request_json("POST", "/v1/tokens", {"name": "ann", "role": "reviewer"} | fields)["token"]
    return {"Authorization": f"Bearer {token}"}


@sqlite_only
def test_token_is_rejected_after_its_lifetime(start_service, monkeypatch):
    client, now = start_service(), time.time()
    headers, statuses = issue_token(client, expires_in_days=2), []
    for days in (1.9, 2.1):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        statuses.append(client.get("/v1/stats", headers=headers).status_code)
    assert statuses == [200, 401]


@sqlite_only
def test_expired_token_is_listed_until_it_is_replaced(start_service, cli, tmp_path):
    client = start_service()
    cli("token", tmp_path / "store", "ann", "--role", "reviewer", "--expires-in", 1e-12)
    assert "ann\treviewer\texpired 20" in cli("token", tmp_path / "store").stdout
    issue_token(client)
    expected = [{"name": "ann", "role": "reviewer", "expires_at": None, "expired": False}]
    assert client.request_json("GET", "/v1/tokens")[1:] == expected


@pytest.mark.parametrize("days", ["0", "-1", "nan", "inf"])
def test_token_with_invalid_lifetime_is_not_issued(cli, tmp_path, days):
    assert "lifetime" in cli("token", tmp_path, "ann", "--role", "admin", "--expires-in", days, code=2).output


@sqlite_only
def test_token_routes_are_audited(start_service):
    client = start_service()
    issue_token(client)
    client.delete("/v1/tokens/ann").raise_for_status()
    entries = [(entry["action"], entry["detail"]) for entry in client.request_json("GET", "/v1/audit")]
    assert entries == [("revoke_token", "ann"), ("issue_token", "ann: reviewer")]


@sqlite_only
def test_token_routes_reject_reviewer(start_service):
    client = start_service()
    client.headers.update(issue_token(client))
    responses = (
        client.get("/v1/tokens"),
        client.post("/v1/tokens", json={"name": "root", "role": "admin"}),
        client.delete("/v1/tokens/admin-0"),
    )
    assert [response.status_code for response in responses] == [403] * 3


def test_audit_log_filters_select_matching_entries(start_service):
    client = start_service()
    columns = ("at", "who", "action", "conversation", "person", "detail")
    rows = [
        (10, "ann", "view", "c1", None, ""),
        (20, "bo", "verdict", "c1", "ada", ""),
        (30, "ann", "verdict", "c2", None, ""),
    ]
    with client.service.store.begin_transaction() as connection:
        connection.execute(audit_log.insert(), [dict(zip(columns, row, strict=True)) for row in rows])
    expected = {
        "who=ann": [3, 1],
        "who=ann&action=verdict": [3],
        "who=ann&before=3": [1],
        "conversation=c1": [2, 1],
        "conversation=%00": [],
        "person=ada": [2],
        "since=20&until=30": [2],
    }
    assert {
        query: [entry["id"] for entry in client.request_json("GET", f"/v1/audit?{query}")]
        for query in expected
    } == expected
