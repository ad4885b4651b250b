"""The adapter for Flower. No other package imports `flwr`.

This module re-exports Flower's public names. The submodules depend on internals of the pinned minor version.
Before changing the pin, run test_flower_internals.py and `make test-deploy`.
"""

from chatcore.execution.environment import disable_telemetry
from chatcore.extras import guard_extra_imports

# Flower would set GRPC_VERBOSITY permanently.
with guard_extra_imports("deploy", "A federated deployment"), disable_telemetry(GRPC_VERBOSITY="error"):
    import flwr  # noqa: F401

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.address import parse_address
from flwr.supercore.error import FlowerError
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError

from federated.deployment.flower.clients import SUPERNODE_ENTRY_POINT, SuperLink, SuperNode
from federated.deployment.flower.messages import build_error_reply
from federated.deployment.flower.server import run_superlink
from federated.deployment.flower.simulation import run_simulation

__all__ = [
    "SUPERNODE_ENTRY_POINT",
    "ArrayRecord",
    "ClientApp",
    "ConfigRecord",
    "Context",
    "FlowerError",
    "Grid",
    "Message",
    "MessageType",
    "ObjectPushError",
    "RecordDict",
    "ServerApp",
    "SuperLink",
    "SuperNode",
    "build_error_reply",
    "parse_address",
    "run_simulation",
    "run_superlink",
]
