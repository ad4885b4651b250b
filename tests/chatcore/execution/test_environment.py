import os
import subprocess
import sys

import pytest

from chatcore.execution.environment import build_child_environment, disable_telemetry

# A host program that fails if Python opens a socket or if its environment changes.
HOST_SCRIPT = """
import os, sys
before = dict(os.environ)

def audit(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(7)
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.addaudithook(audit)
import groomwatch, federated.detector, federated.training, pan12.loading
from chatcore.encoders import Encoder

assert Encoder(sys.argv[1], "mean").embed(["hello"]).any()
os.environ.pop("KMP_DUPLICATE_LIB_OK", None)  # Set by threadpoolctl.
assert dict(os.environ) == before, set(os.environ.items()) ^ set(before.items())
"""


@pytest.mark.slow
def test_library_use_changes_no_variable_and_writes_no_file(tiny_encoder, tmp_path):
    """With its telemetry on, ONNX Runtime would store a device id in the home directory."""
    minimal_environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    subprocess.run(
        [sys.executable, "-c", HOST_SCRIPT, tiny_encoder],
        env=minimal_environment | {"HOME": str(tmp_path)},
        check=True,
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.fixture
def host_environment(monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)


def test_disable_telemetry_after_exception_restores_environment(host_environment):
    expected = dict(os.environ)
    with pytest.raises(KeyboardInterrupt), disable_telemetry(EXTRA="yes"):
        raise KeyboardInterrupt
    assert dict(os.environ) == expected


def test_disable_telemetry_inside_block_equals_child_environment(host_environment):
    with disable_telemetry(EXTRA="yes"):
        inside = dict(os.environ)
    assert inside == build_child_environment(EXTRA="yes")
    assert inside["FLWR_TELEMETRY_ENABLED"] == inside["RAY_USAGE_STATS_ENABLED"] == "0"
