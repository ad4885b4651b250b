"""Entry points that tests start instead of the real node and SuperLink."""

import json
import os
import signal
import sys
import time
from pathlib import Path


def faulty_node():
    """Run a node that injects the fault named by the `fault` file in its directory."""
    from federated.deployment import client_app, supernode

    update, fault_path = client_app.Node.update, Path(sys.argv[1], "fault")

    def faulty_update(node, request):
        valid_update = update(node, request)
        match fault_path.read_text() if fault_path.exists() else "":
            case "raise":
                raise ValueError(node.client.corpus.text[0])
            case "nan":
                return valid_update * float("nan")
            case "shape":
                return valid_update[:1]
            case "late":
                while fault_path.exists():
                    time.sleep(0.1)
            case "die":
                os.killpg(0, signal.SIGKILL)
        return valid_update

    client_app.Node.update = faulty_update
    supernode.main()


def recording_superlink():
    """Run a SuperLink that records every byte that nodes send it."""
    import uvicorn

    from federated.deployment import superlink

    run, record = uvicorn.run, Path(os.environ["FLWR_HOME"]).with_name("received").open("ab", 0)

    def run_with_recording(app, **options):
        async def wrapper(scope, receive, send):
            async def record_event():
                event = await receive()
                record.write(event.get("body", b""))
                return event

            from_node = scope.get("path", "").startswith("/v1/fleet/")
            if from_node:
                record.write(repr(scope["headers"]).encode())
            await app(scope, record_event if from_node else receive, send)

        run(wrapper, **options)

    uvicorn.run = run_with_recording
    superlink.main()


def open_superlink():
    """A SuperLink that ignores our plugin, as it would if Flower renamed the setting."""
    from federated.deployment import flower, superlink

    flower.server._SharedSecretAuthPlugin = lambda _: flower.server.NoOpControlAuthnPlugin()
    superlink.main()


def print_network_settings():
    from httpx._utils import get_environment_proxies

    settings = {"proxies": get_environment_proxies(), "telemetry": os.environ["FLWR_TELEMETRY_ENABLED"]}
    print(json.dumps(settings), flush=True)
