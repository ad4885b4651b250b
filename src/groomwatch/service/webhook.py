"""Posts outbox events to the operator's URL, signed according to the Standard Webhooks specification."""

import base64
import json
import logging
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx
import standardwebhooks

from chatcore.errors import InputError
from chatcore.storage.outputs import write_file_atomically
from groomwatch.database.repositories.outbox import OutboxEvent
from groomwatch.service.outbox import Outbox

SECRET_FILE = "webhook-secret"

_log = logging.getLogger(__name__)
_SECRET_PREFIX = "whsec_"
_TIMEOUT_SECONDS = 10


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Webhook:
    def __init__(self, url: str, directory: Path, outbox: Outbox) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        schemes = ("http", "https") if is_loopback(self._url.host) else ("https",)
        if self._url.scheme not in schemes or not self._url.host:
            raise InputError("The webhook must be an https:// URL, or an http:// one on this machine.")
        self._signer = standardwebhooks.Webhook(_load_key(directory / SECRET_FILE))
        self._outbox, self._is_failing = outbox, False
        # httpx's own reading of the environment fails on SOCKS proxies and on some NO_PROXY entries.
        self._client = httpx.Client(
            timeout=_TIMEOUT_SECONDS,
            trust_env=False,
            proxy=_find_proxy(self._url),
            verify=httpx.create_ssl_context(),  # It honours SSL_CERT_FILE.
        )
        self.close = self._client.close
        self.failure_count = 0

    def send_next_event(self) -> bool:
        """Post the earliest due event. Return False if there is none, or if delivery failed."""
        for event in self._outbox.list_due_events(time.time(), 1):
            if not (cause := self._post_event(event)):
                self._outbox.mark_delivered([event])
                self._is_failing = False
                return True
            self._outbox.schedule_retry(event)
            if not self._is_failing:
                _log.warning("The webhook failed (%s). Its events are kept and tried again.", cause)
            self._is_failing, self.failure_count = True, self.failure_count + 1
        return False

    def _post_event(self, event: OutboxEvent) -> str | None:
        """Return the cause of a failure, or None. The cause omits the URL, which may hold a secret."""
        created_at = datetime.fromtimestamp(event.at, UTC).isoformat()
        body = json.dumps({"type": event.type, "timestamp": created_at, "data": event.data})
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.id, now, body),
        }
        try:
            response = self._client.post(self._url, content=body, headers=headers)
        except httpx.HTTPError as error:
            return type(error).__name__
        return None if response.is_success else f"status {response.status_code}"


def _find_proxy(url: httpx.URL) -> httpx.URL | None:
    """Return the HTTP proxy that the environment names for `url`, if any."""
    proxies = getproxies()
    address = proxies.get("https") or proxies.get("all")
    if not address or is_loopback(url.host) or proxy_bypass(url.netloc.decode()):
        return None
    with suppress(httpx.InvalidURL):
        proxy = httpx.URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https"):
            return proxy
    _log.warning(
        "HTTPS_PROXY or ALL_PROXY is not an http:// or https:// URL, so the webhook does not use it."
    )
    return None


def _load_key(file: Path) -> bytes:
    if not file.exists():
        with write_file_atomically(file) as temporary_file:
            temporary_file.write_text(
                f"{_SECRET_PREFIX}{base64.b64encode(secrets.token_bytes(32)).decode()}\n"
            )
    try:
        key = base64.b64decode(file.read_text().strip().removeprefix(_SECRET_PREFIX), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise InputError(f"{file} is not {_SECRET_PREFIX} and a base64 key; delete it to get a new one.")
    return key
