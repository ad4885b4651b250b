"""The ServerApp: the simulator's sampling and server step, with remote nodes that can fail."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping

from numpy.typing import NDArray

from chatcore.arrays import Floats
from chatcore.errors import InputError
from federated.deployment import wire
from federated.deployment.checkpoint import Checkpoint
from federated.deployment.flower import Context, Grid, Message, MessageType, RecordDict, ServerApp
from federated.deployment.helper_service import RemoteHelper
from federated.privacy.mechanisms import SecureMechanism
from federated.privacy.randomness import SecureRandom
from federated.privacy.secure.helper import HelperRejectedError
from federated.privacy.secure.shares import MaskedSum

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.2  # One poll requests all missing replies.
# Flower announces requests before uploading them, and nodes polling for missing parts starve the upload.
_PUSH_BATCH_SIZE = 16
# A request's TTL as a multiple of the timeout: sending it and fetching its reply also take time.
_REQUEST_TTL_FACTOR = 2


def create_server_app(
    checkpoint: Checkpoint,
    nodes: Mapping[str, int],
    rng: SecureRandom,
    timeout: float,
    quorum: float,
    helper: RemoteHelper | None = None,
) -> ServerApp:
    """Create the ServerApp. `nodes` maps node names to Flower IDs, in the plan's client order."""
    app, server, names = ServerApp(), checkpoint.job.server, list(nodes)
    plan = server.mechanism

    def run_cohort(federation: _Federation) -> list[NDArray]:
        federation.check_online()  # Before any node spends budget.
        # An interrupted round reuses its cohort, and those nodes resend the same updates.
        if checkpoint.cohort is None:
            checkpoint.cohort = server.sample_clients(rng)
            checkpoint.save()
        state, cohort = server.state, [names[client] for client in checkpoint.cohort]
        request = wire.Request(checkpoint.nonce, checkpoint.packed, state.round, state.bound, state.weights)
        updates = federation.collect_updates(request, wire.ArraySpec.from_plan(plan, state.weights), cohort)
        federation.check_replies(is_sampled=plan.client_rate < 1)
        return updates

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        federation = _Federation(grid, nodes, timeout, quorum)
        for round_index in range(server.state.round, plan.rounds):
            if helper is None:
                server.run_round([update[None] for update in run_cohort(federation)], rng)
            else:
                if checkpoint.masked is None:
                    checkpoint.masked = MaskedSum.from_shares(
                        run_cohort(federation), server.state.weights.size
                    )
                    checkpoint.save()
                server.finish_round(_compute_unmasked_mean(checkpoint, helper), server.state.bound)
            checkpoint.cohort = checkpoint.masked = None
            # Save before the new weights are sent, so that no round's noise is drawn twice.
            checkpoint.save()
            _log.info("Round %d of %d is done.", round_index + 1, plan.rounds)

    return app


def _compute_unmasked_mean(checkpoint: Checkpoint, helper: RemoteHelper) -> Floats | None:
    """Return the round's mean update, or None if a share was invalid. Its sender is unidentifiable."""
    server, masked = checkpoint.job.server, checkpoint.masked
    plan, state = server.mechanism, server.state
    assert isinstance(plan, SecureMechanism) and masked is not None
    terms = plan.build_round_parameters(checkpoint.run, state.round, state.weights.size)
    try:
        noised_sum = masked.unmask(helper.sum_masks(terms, masked.encrypted_seeds), terms)
    except HelperRejectedError as refusal:
        _log.warning("Round %d is dropped: the helper refuses it, as %s.", state.round + 1, refusal)
        return None
    mean = plan.compute_validated_mean(noised_sum.reshape(state.weights.shape), len(masked.encrypted_seeds))
    if mean is None:
        _log.warning("Round %d is dropped: its sum is longer than honest nodes can make.", state.round + 1)
    return mean


def create_delivery_app(delivery: wire.Delivery, nodes: Mapping[str, int], timeout: float) -> ServerApp:
    """Create a ServerApp that sends the final model to `nodes`. An offline node does not receive it."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        replies = _exchange_messages(grid, delivery.to_content(), MessageType.QUERY, nodes, timeout)
        delivered_count = sum(reply is not None and not reply.has_error() for _name, reply in replies)
        _log.info("%d of %d nodes have the finished model.", delivered_count, len(nodes))

    return app


class _Federation:
    """Tracks node failures and enforces the quorum. A round below the quorum stays open for resuming."""

    def __init__(self, grid: Grid, nodes: Mapping[str, int], timeout: float, quorum: float) -> None:
        self._grid, self._nodes, self._timeout = grid, nodes, timeout
        self._min_node_count = max(1, math.ceil(round(quorum * len(nodes), 6)))  # 0.07 * 100 is just over 7
        self._failures: dict[str, str] = {}  # Why each node's latest request returned no update.

    def collect_updates(
        self, request: wire.Request, array_spec: wire.ArraySpec, cohort: list[str]
    ) -> list[NDArray]:
        """Return the cohort's valid updates.

        A node that timed out has spent its budget, so it is retried once, unless its previous request timed
        out too.
        """
        results = self._request_updates(request, array_spec, cohort)
        late_names = [
            name
            for name in cohort
            if results[name] is wire.TIMED_OUT and self._failures.get(name) != wire.TIMED_OUT
        ]
        results |= self._request_updates(request, array_spec, late_names)
        for name, result in results.items():
            if not isinstance(result, str):
                self._failures.pop(name, None)
            elif self._failures.get(name) != result:
                _log.warning("Round %d: %s %s.", request.round + 1, name, result)
                self._failures[name] = result
        return [result for result in results.values() if not isinstance(result, str)]

    def _request_updates(
        self, request: wire.Request, array_spec: wire.ArraySpec, names: list[str]
    ) -> dict[str, NDArray | str]:
        return request_updates(
            self._grid, request, array_spec, {name: self._nodes[name] for name in names}, self._timeout
        )

    def check_online(self) -> None:
        online = set(self._grid.get_node_ids())
        self._check_quorum([wire.OFFLINE for node in self._nodes.values() if node not in online])

    def check_replies(self, is_sampled: bool) -> None:
        """Raise if too few nodes replied. If `is_sampled`, only refusals count as failures.

        Continuing only when enough sampled nodes reply would favour responsive nodes, which would then
        participate more often than the accountant assumes. A node that refuses contributes no data.
        """
        self._check_quorum(
            [reason for reason in self._failures.values() if not is_sampled or reason in wire.REFUSALS]
        )

    def _check_quorum(self, failures: list[str]) -> None:
        if (active_count := len(self._nodes) - len(failures)) < self._min_node_count:
            reasons = "; ".join(f"{count} × {reason}" for reason, count in Counter(failures).most_common())
            raise InputError(
                f"Only {active_count} of {len(self._nodes)} nodes take part, "
                f"and the quorum is {self._min_node_count} "
                f"({reasons}). The same command resumes at no further cost to the nodes, "
                "also with a longer --round-timeout or --wait, or a lower --quorum."
            )


def request_updates(
    grid: Grid, request: wire.Request, array_spec: wire.ArraySpec, nodes: Mapping[str, int], timeout: float
) -> dict[str, NDArray | str]:
    """Send `request` to `nodes`, and return each node's update or failure reason."""
    results: dict[str, NDArray | str] = dict.fromkeys(nodes, wire.OFFLINE)
    for name, reply in _exchange_messages(grid, request.to_content(), MessageType.TRAIN, nodes, timeout):
        results[name] = wire.TIMED_OUT if reply is None else wire.unpack_update(reply, array_spec)
    return results


def _exchange_messages(
    grid: Grid, content: RecordDict, message_type: str, nodes: Mapping[str, int], timeout: float
) -> Iterator[tuple[str, Message | None]]:
    """Yield each node's name and reply, or None on timeout. Fetching continues past the deadline."""
    if not nodes:
        return
    node_ids, message_ids = list(nodes.values()), list[str]()
    for start in range(0, len(node_ids), _PUSH_BATCH_SIZE):
        batch = node_ids[start : start + _PUSH_BATCH_SIZE]
        message_ids += grid.push_messages(
            [Message(content, node, message_type, ttl=_REQUEST_TTL_FACTOR * timeout) for node in batch]
        )
    # The SuperLink gives no id to a request for a node that has never connected.
    pending = {message_id: name for message_id, name in zip(message_ids, nodes, strict=True) if message_id}
    deadline = time.monotonic() + timeout
    while pending:
        is_last_poll = time.monotonic() >= deadline
        replies = list(grid.pull_messages(list(pending)))
        for reply in replies:
            yield pending.pop(reply.metadata.reply_to_message_id), reply
        if not replies:
            if is_last_poll:
                break
            time.sleep(_POLL_SECONDS)
    for name in pending.values():
        yield name, None
