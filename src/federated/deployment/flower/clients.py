"""HTTP clients for the SuperLink or SuperNode that this process has started."""

import io
import ssl
import zipfile
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import httpx
from flwr.clientapp import ClientApp
from flwr.common.constant import SubStatus
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.serverapp import ServerApp
from flwr.supercore.constant import NodeStatus, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufClient, ProtobufRequestContext
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from chatcore.execution.environment import disable_telemetry
from federated.deployment.flower.grid import PollingGrid

SUPERNODE_ENTRY_POINT = "flwr.supernode.cli:flower_supernode"
_RETRY_TIMEOUT_SECONDS = 10  # By default, Flower retries a dead SuperLink indefinitely.
# Flower requires an app bundle to start a run. This one contains no code and is never loaded.
_APP_BUNDLE_TOML = """\
project = { name = "groomwatch", version = "1" }
[tool.flwr.app]
publisher = "groomwatch"
components = { serverapp = "installed:server_app", clientapp = "installed:client_app" }
"""


@dataclass(frozen=True)
class _BearerInterceptor:
    secret: bytes

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers["Authorization"] = f"Bearer {self.secret.decode()}"
        return call_next(context)


@dataclass(frozen=True)
class _ChildProcessClient:
    """A client of a SuperLink or SuperNode that this process has started.

    It replaces Flower's SuperExec, which would execute any code that came with a run.
    """

    address: str
    secret: bytes
    certificate: bytes | None = None

    def _create_client[Client: ProtobufClient](
        self, client_class: type[Client], *interceptors: Any, **options: Any
    ) -> Client:
        # Only the child's own certificate is trusted, so checking its host names adds nothing.
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls_context.check_hostname = False
        if self.certificate:
            tls_context.load_verify_locations(cadata=self.certificate.decode())
        scheme = "https" if self.certificate else "http"
        with disable_telemetry(
            no_proxy="*"
        ):  # Flower's HTTP client reads the proxy variables when it is built
            return client_class(
                f"{scheme}://{self.address}", interceptors=interceptors, verify=tls_context, **options
            )

    def _acquire_task_token(self, task_type: TaskType) -> str:
        """Return the token of the next task of `task_type`, or "" if none is pending."""
        signer = SuperExecAuthHttpInterceptor(
            master_secret=self.secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        with self._create_client(RuntimeHttpClient, signer) as client:
            return client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type])).token


class SuperNode(_ChildProcessClient):
    def acquire_task(self) -> str:
        """Return a token for `run_task`, or "" if no task is pending."""
        return self._acquire_task_token(TaskType.CLIENT_APP)

    def run_task(self, token: str, app: ClientApp) -> None:
        """Run the task with `app`. The app bundle that comes with the task is never unpacked."""
        with self._create_client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeat.start()
            try:
                message, context, _run, _build_app_bundle = pull_task_input(client)
                push_message(client, app(message, context), context)
            finally:
                heartbeat.stop()
            push_task_output(client, None, SubStatus.COMPLETED, "")


class SuperLink(_ChildProcessClient):
    def _create_control_client(self) -> ControlHttpClient:
        return self._create_client(ControlHttpClient, _BearerInterceptor(self.secret))

    def requires_authentication(self) -> bool:
        """Return whether a Control API call without the secret is rejected."""
        try:
            with self._create_client(ControlHttpClient) as anonymous_client:
                anonymous_client.ListNodes(ListNodesRequest())
        except httpx.HTTPStatusError as error:
            return error.response.status_code == httpx.codes.UNAUTHORIZED
        return False

    def register_nodes(self, public_keys: dict[str, bytes]) -> dict[str, int]:
        """Register `public_keys`, and return Flower's node ID for each node name."""
        with self._create_control_client() as control:
            return {
                name: control.RegisterNode(RegisterNodeRequest(public_key=key)).node_id
                for name, key in public_keys.items()
            }

    def get_online_node_ids(self) -> set[int]:
        with self._create_control_client() as control:
            nodes = control.ListNodes(ListNodesRequest()).nodes_info
        return {node.node_id for node in nodes if node.status == NodeStatus.ONLINE}

    def run(self, app: ServerApp) -> None:
        """Start a run, and execute `app` in this process as its ServerApp."""
        with self._create_control_client() as control:
            control.StartRun(StartRunRequest(fab=Fab(content=_build_app_bundle())))
        token, retry_invoker = self._acquire_task_token(TaskType.SERVER_APP), make_simple_http_retry_invoker()
        retry_invoker.max_time = _RETRY_TIMEOUT_SECONDS
        interceptors = RuntimeTokenHttpInterceptor(token), _BearerInterceptor(self.secret)
        client = self._create_client(RuntimeHttpClient, *interceptors, retry_invoker=retry_invoker)
        with closing(PollingGrid(client, token)) as grid:
            task = client.PullTaskInput(PullTaskInputRequest())
            TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
            TaskIdentity.node_id = task.context.node_id
            grid.set_run(run_from_proto(task.run))
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeat.start()
            try:
                app(grid, context_from_proto(task.context))
            finally:
                heartbeat.stop()


def _build_app_bundle() -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as bundle:
        bundle.writestr("pyproject.toml", _APP_BUNDLE_TOML)
    return content.getvalue()
