"""The webhook's signature, and the proxy that it uses."""

import base64
import hmac
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from groomwatch.database.store import Store
from groomwatch.service.outbox import Outbox
from groomwatch.service.webhook import SECRET_FILE, Webhook, _find_proxy


@pytest.fixture
def server():
    """A loopback server that records each request. It serves as the receiver or as the proxy."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            self.server.requests.append((self.command, self.path, self.headers, body))
            self.send_response(204 if self.command == "POST" else 403)
            self.end_headers()

        do_CONNECT = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requests, http_server.url = [], f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


@pytest.fixture
def open_webhook(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with closing(Store(tmp_path)) as store:
        outbox = Outbox(store, enabled=True)
        with store.begin_transaction() as connection:
            outbox.add_events(connection, "warning", [{"conversation": "c1"}])

        def create_webhook(url, **variables):
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            return closing(Webhook(url, tmp_path, outbox))

        yield create_webhook


def test_webhook_signature_matches_standard_webhooks_hmac(open_webhook, server, tmp_path):
    with open_webhook(server.url, ALL_PROXY="socks5://127.0.0.1:1") as webhook:
        assert webhook.send_next_event()
    ((_, _, headers, body),) = server.requests
    key = base64.b64decode((tmp_path / SECRET_FILE).read_text().removeprefix("whsec_"))
    signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(key, signed_content, 'sha256')).decode()}"
    )


def test_webhook_connects_through_https_proxy(open_webhook, server):
    with open_webhook("https://hooks.invalid/", HTTPS_PROXY=server.url, NO_PROXY="[::1]") as webhook:
        webhook.send_next_event()
    assert [request[:2] for request in server.requests] == [("CONNECT", "hooks.invalid:443")]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ALL_PROXY": "socks5://proxy.invalid:1080"}, None),
        ({"HTTPS_PROXY": "http://proxy.invalid:port"}, None),
        ({"NO_PROXY": "[::1],fd00::/8"}, None),
        ({"HTTPS_PROXY": "proxy.invalid:3128", "NO_PROXY": "[::1], hooks.invalid"}, None),
        ({"HTTPS_PROXY": "proxy.invalid:3128", "ALL_PROXY": "socks5://other"}, "http://proxy.invalid:3128"),
    ],
)
def test_webhook_with_proxy_variables_selects_http_proxy_only(open_webhook, variables, expected):
    with open_webhook("https://hooks.invalid/", **variables) as webhook:
        assert _find_proxy(webhook._url) == expected
