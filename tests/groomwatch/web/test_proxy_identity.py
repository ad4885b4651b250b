"""A reviewer's identity from a trusted proxy's header."""

import pytest
from fastapi.testclient import TestClient

from groomwatch.service.service import Service
from groomwatch.web.app import create_app
from groomwatch.web.proxy_identity import ProxyIdentity

PROXY_ADDRESS = "192.0.2.1"  # Only a label in the ASGI scope: no connection is made.
USER_HEADER = ("X-User", "ann@example.org")
SAME_ORIGIN = ("Sec-Fetch-Site", "same-origin")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("store"), signals=False) as service:
        yield service


@pytest.fixture(scope="module")
def send_request(service):
    app = create_app(service, proxy_identity=ProxyIdentity("X-User", ["192.0.2.0/30"], ["root"]))

    def send_with_headers(headers, method="GET", path="/v1/desk", peer=PROXY_ADDRESS):
        return TestClient(app, client=(peer, 1)).request(method, path, headers=headers)

    return send_with_headers


@pytest.mark.parametrize(("name", "role"), [("zoë@example.org", "reviewer"), ("root", "admin")])
def test_header_from_trusted_proxy_names_caller(send_request, name, role):
    summary = send_request([(b"X-User", name.encode()), SAME_ORIGIN]).json()
    assert (summary["name"], summary["role"]) == (name, role)


def test_header_is_ignored_by_default(service):
    client = TestClient(create_app(service), client=(PROXY_ADDRESS, 1))
    assert client.get("/v1/desk", headers=[USER_HEADER, SAME_ORIGIN]).status_code == 401


@pytest.mark.parametrize("peer", ["192.0.2.4", "::1", "localhost"])
def test_header_from_other_peer_is_ignored(send_request, peer):
    assert send_request([USER_HEADER, SAME_ORIGIN], peer=peer).status_code == 401


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/desk"), ("POST", "/v1/verdicts")])
@pytest.mark.parametrize("site", ["cross-site", "same-site", "none", None])
def test_request_from_another_site_is_rejected(send_request, method, path, site):
    headers = [USER_HEADER, ("Sec-Fetch-Site", site)] if site else [USER_HEADER]
    assert send_request(headers, method, path).status_code == 401


@pytest.mark.parametrize("names", [[], [" "], ["root", "ann"], ["a" * 255], ["a\tb"]])
def test_missing_or_ambiguous_name_is_rejected(send_request, names):
    assert send_request([SAME_ORIGIN, *(("X-User", name) for name in names)]).status_code == 401


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--identity-header", "X-User"], "needs both"),
        (["--trusted-proxy", "127.0.0.1"], "needs both"),
        (["--identity-header", "X-User:", "--trusted-proxy", "127.0.0.1"], "header's name"),
        (["--identity-header", "X-User", "--trusted-proxy", "proxy.invalid"], "CIDR"),
        (["--identity-header", "X-User", "--trusted-proxy", "0.0.0.0/0"], "every address"),
    ],
)
def test_serve_with_invalid_proxy_options_is_rejected(cli, tmp_path, options, expected):
    assert expected in cli("serve", tmp_path, "--no-signals", *options, code=2).output


@pytest.mark.slow
def test_serve_checks_peer_address_and_not_forwarded_address(spawn_server):
    _, client = spawn_server("--behind-proxy", "--identity-header", "X-User", "--trusted-proxy", "127.0.0.1")
    del client.headers["Authorization"]
    response = client.get("/v1/desk", headers=[USER_HEADER, SAME_ORIGIN, ("X-Forwarded-For", "192.0.2.9")])
    assert response.json()["name"] == "ann@example.org"
