"""The SuperLink process: Flower's ASGI app, with authentication and rate limiting added."""

import gc
import hmac
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import Message
from flwr.common.constant import ACCESS_TOKEN_KEY, SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.auth.typing import AuthenticatedUser
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from starlette.middleware import Middleware

from federated.deployment.flower.middleware import inline_middleware, limit_request_rate

# With less, a busy SuperLink disconnects between a node's polls, forcing a new TLS handshake.
_KEEP_ALIVE_SECONDS = 60
_UNARY_API_PREFIXES = ("/v1/fleet/", "/v1/runtime/")  # Each request has one short response.
_POLL_PATH = "/v1/fleet/pull-messages"
_MAX_POLLS_PER_SECOND = (
    80  # About a tenth of a core. Up to 240 nodes are never delayed, and 2,400 would time out.
)


class _SharedSecretAuthPlugin(NoOpControlAuthnPlugin):
    """Requires the secret: Flower's open-source edition lets any client register a node or start a run."""

    def __init__(self, secret: bytes = b"") -> None:
        self._secret = secret

    def validate_tokens_in_metadata(
        self, metadata: Sequence[tuple[str, str | bytes]]
    ) -> tuple[bool, AuthenticatedUser | None]:
        token = str(dict(metadata).get(ACCESS_TOKEN_KEY, "")).encode()
        if token and hmac.compare_digest(token, self._secret):
            return super().validate_tokens_in_metadata(metadata)
        return False, None


def run_superlink(wrap_app: Callable[[Any, bytes], Any]) -> None:
    """Run `flower-superlink` on `sys.argv`, requiring the SuperExec secret for the Control API.

    `wrap_app` receives the ASGI app and that secret, and returns the app to serve.
    """
    import uvicorn
    from flwr.superlink.cli.flower_superlink import _parse_superlink_lifespan_config

    config = _parse_superlink_lifespan_config()
    secret = config.superexec_auth_secret or b""
    app = _create_superlink_app(config, secret)
    gc.freeze()  # Otherwise every full garbage collection traverses all imported objects.
    uvicorn.run(
        wrap_app(app, secret),
        host=config.host,
        port=config.port,
        ssl_keyfile=config.ssl_keyfile,
        ssl_certfile=config.ssl_certfile,
        ws="none",
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )


def _create_superlink_app(config: Any, secret: bytes) -> Any:
    from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
    from flwr.superlink.main import create_app

    config.authn_plugin = _SharedSecretAuthPlugin(secret)
    app = create_app(config, SuperLinkLifespan)
    _restrict_nodes_to_replies(app.state.linkstate_factory.state())
    app.user_middleware = [
        *(Middleware(inline_middleware, layer, _UNARY_API_PREFIXES) for layer in app.user_middleware),
        # Last, so that only authenticated nodes count toward the rate limit.
        Middleware(limit_request_rate, _POLL_PATH, _MAX_POLLS_PER_SECOND),
    ]
    return app


def _restrict_nodes_to_replies(state: Any) -> None:
    """Make an in-memory link state accept from a node only its replies to the server's requests.

    Flower lets a node reply in place of another, and send a request to another. With such a request it could
    spend the other node's privacy budget, and receive its update.
    """
    store_message = state.store_message_and_object_tree

    def store_allowed_message(message: Message, tree: ObjectTree, session_id: str) -> tuple[bool, list[str]]:
        header = message.metadata
        if header.src_node_id != SUPERLINK_NODE_ID:
            request = state.message_store.get(header.reply_to_message_id)
            is_addressee = request is not None and request.metadata.dst_node_id == header.src_node_id
            if not is_addressee or header.dst_node_id != SUPERLINK_NODE_ID:
                return False, []
        return store_message(message, tree, session_id)

    state.store_message_and_object_tree = store_allowed_message
