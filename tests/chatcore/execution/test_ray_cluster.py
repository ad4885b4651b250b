"""The address on which a local Ray instance listens. No instance is started."""

import pytest

from chatcore.execution.ray_cluster import connect_to_ray


@pytest.mark.slow
def test_connect_to_ray_after_host_imported_ray_uses_loopback(monkeypatch):
    ray = pytest.importorskip("ray")
    services, constants, addresses = ray._private.services, ray._private.ray_constants, []
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", True)  # Its value after an import on Linux.
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "external")
    monkeypatch.setattr(ray, "init", lambda *_, **__: addresses.append(services.get_node_ip_address()))
    with connect_to_ray():
        pass
    assert addresses[0] in ("127.0.0.1", "::1")
    assert services.get_node_ip_address() == "external"  # The host program's setting is restored.
