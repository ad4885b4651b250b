"""Takes a reviewer's identity from a header that a trusted reverse proxy sets."""

import re
from collections.abc import Collection
from ipaddress import ip_address, ip_network

from starlette.datastructures import Headers
from starlette.types import Scope

from chatcore.errors import InputError
from groomwatch.service.tokens import Caller

MAX_NAME_LENGTH = 254  # That of an email address.

_HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9-]+")


class ProxyIdentity:
    """Authenticates the requests that a proxy has already authenticated.

    Args:
        header: The name of the header that holds the user's name.
        trusted_networks: The proxy's IP addresses or CIDR networks. Other peers' headers are ignored.
        admin_names: The users who are admins. All others are reviewers.
    """

    def __init__(
        self, header: str | None, trusted_networks: Collection[str], admin_names: Collection[str] = ()
    ) -> None:
        if not (header and trusted_networks):
            raise InputError("Proxy authentication needs both --identity-header and --trusted-proxy.")
        if not _HEADER_NAME_PATTERN.fullmatch(header):
            raise InputError("--identity-header must be a header's name, such as X-Forwarded-User.")
        try:
            self._networks = list(map(ip_network, trusted_networks))
        except ValueError as error:
            raise InputError(f"--trusted-proxy must be an IP address or a CIDR network: {error}.") from None
        if any(network.prefixlen == 0 for network in self._networks):
            raise InputError("--trusted-proxy must not match every address: anyone could claim any name.")
        self._header, self._admin_names = header, frozenset(admin_names)

    def find_caller(self, scope: Scope) -> Caller | None:
        """Return the user that the request's header names, or None if the request is not trusted."""
        headers = Headers(scope=scope)
        # The browser attaches the proxy's cookie to requests from any site, and the proxy then adds the
        # header. Pages cannot set Sec-Fetch-Site, so it proves that the desk itself sent the request.
        if not self._is_trusted_peer(scope) or headers.getlist("sec-fetch-site") != ["same-origin"]:
            return None
        # A second value may be the client's own, if the proxy appends instead of replacing.
        if len(values := headers.getlist(self._header)) != 1:
            return None
        name = values[0].encode("latin-1").decode(errors="surrogateescape").strip()
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            return None
        return Caller(name, "admin" if name in self._admin_names else "reviewer")

    def _is_trusted_peer(self, scope: Scope) -> bool:
        host, _ = scope.get("client") or ("", 0)
        try:
            address = ip_address(host)
        except ValueError:
            return False
        return any(address in network for network in self._networks)
