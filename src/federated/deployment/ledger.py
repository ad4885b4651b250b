"""A node's policy and privacy ledger. The ledger is written to disk before an update is sent."""

import threading
import time
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, get_args

import msgspec

from chatcore.detection.model_files import read_json
from chatcore.errors import InputError
from chatcore.storage.atomic_write import write_durably
from federated.config import DEFAULT_ENCODERS
from federated.privacy.accounting import compute_total_epsilon, round_up_epsilon
from federated.privacy.mechanisms import AnyMechanism, Mechanism, MechanismName, SecureMechanism
from federated.privacy.secure.shares import Hex32

POLICY_FILE = "policy.toml"
LEDGER_FILE = "ledger.json"
LEDGER_VERSION = 1
# An update is stored only to be sent again after an interruption. It may be un-noised, and reveal words.
UPDATE_RETENTION_SECONDS = 24 * 3600
_WRITE_LOCK = threading.Lock()  # a timer thread discards expired updates

NOT_ALLOWED = "refused: the owner does not allow this mechanism"
TOO_LITTLE_NOISE = "refused: less noise than the owner asks for"
OVER_BUDGET = "refused: more than the remaining budget"
TOO_MANY_RUNS = "refused: more runs than the owner allows"
ROUND_OVER = "refused: this round has had its update"

NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class RequestRefusedError(Exception):
    """A rejected request. The message is a fixed string, and raising never depends on the conversations."""


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    encoder: str = msgspec.field(default=DEFAULT_ENCODERS["tuned"], name="encoder")
    allow: tuple[MechanismName, ...] = msgspec.field(default=("dpsgd", "dpfedavg"), name="allow")
    epsilon: NonNegativeFloat = msgspec.field(default=1.0, name="epsilon")  # Total over all runs.
    delta: Annotated[float, msgspec.Meta(ge=1e-12, lt=1)] = msgspec.field(default=1e-5, name="delta")
    min_noise: NonNegativeFloat = msgspec.field(default=0.0, name="min_noise")  # Minimum noise multiplier.
    eta: NonNegativeFloat = msgspec.field(default=0.0, name="eta")  # Metric privacy's η, total over all runs.
    # A run with high noise costs almost no ε, so the run count is limited too.
    max_runs: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=20, name="max_runs")
    # See `response_padding`.
    reply_seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)] | None = msgspec.field(
        default=None, name="reply_seconds"
    )
    # The helper's public key. If set, the node accepts only secure aggregation through that helper.
    helper: Hex32 | None = msgspec.field(default=None, name="helper")

    @classmethod
    def read(cls, directory: Path) -> Policy:
        path = directory / POLICY_FILE
        try:
            return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), cls)
        except (msgspec.ValidationError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a valid policy: {error}.") from None

    def write(self, directory: Path) -> None:
        choices = ", ".join(get_args(MechanismName))
        lines = [f"# What this node agrees to. `allow` takes {choices}. Budgets are totals over all runs."]
        lines += [
            f"{name} = {msgspec.json.encode(value).decode()}"
            for name, value in msgspec.to_builtins(self).items()
            if value is not None
        ]
        write_durably(directory / POLICY_FILE, "\n".join([*lines, ""]).encode())


class LedgerEntry(msgspec.Struct, kw_only=True):
    plan: AnyMechanism = msgspec.field(name="plan")
    updates: int = msgspec.field(default=0, name="updates")
    last_round: int = msgspec.field(default=-1, name="last_round")
    last_request: str = msgspec.field(default="", name="last_request")
    last_update: bytes = msgspec.field(default=b"", name="last_update")
    # False for a run that began with the features of model format version 2.
    has_spans: bool = msgspec.field(default=False, name="has_spans")


class _LedgerFile(msgspec.Struct, kw_only=True):
    format_version: int = msgspec.field(default=LEDGER_VERSION, name="format_version")
    runs: dict[str, LedgerEntry] = msgspec.field(name="runs")


def _is_noised(plan: Mechanism) -> bool:
    """Return whether `plan` adds Gaussian noise, so that an ε covers it."""
    releases = plan.get_releases()
    return releases is not None and releases.noise_multiplier > 0


class Ledger:
    """Charges a run in full at its first update, then limits it to its declared number of updates."""

    def __init__(self, directory: Path, policy: Policy) -> None:
        self._path, self.policy = directory / LEDGER_FILE, policy
        self.runs = self._read_runs()
        self._approved_run_ids: set[str] = set()  # The accountant is slow, so it runs once per run.

    def _read_runs(self) -> dict[str, LedgerEntry]:
        return read_json(self._path, _LedgerFile, LEDGER_VERSION).runs if self._path.exists() else {}

    def _write_runs(self, runs: dict[str, LedgerEntry]) -> None:
        write_durably(self._path, msgspec.json.format(msgspec.json.encode(_LedgerFile(runs=runs))))
        self.runs = runs

    def _list_plans(self, *additional_plans: Mechanism) -> list[Mechanism]:
        return [*(entry.plan for entry in self.runs.values()), *additional_plans]

    def compute_epsilon(self, *additional_plans: Mechanism) -> float:
        """Return the total ε of the recorded runs and `additional_plans` that add Gaussian noise.

        The privacy unit is the whole node, unless one of the runs protects only a conversation.
        """
        plans = list(filter(_is_noised, self._list_plans(*additional_plans)))
        by_conversation = any(plan.clips_records for plan in plans)
        history = [plan.get_record_releases() if by_conversation else plan.get_releases() for plan in plans]
        return compute_total_epsilon(filter(None, history), self.policy.delta)

    def compute_eta(self, *additional_plans: Mechanism) -> float:
        return sum(plan.spent_eta for plan in self._list_plans(*additional_plans))

    def has_unfinished_version_2_run(self) -> bool:
        return any(not run.has_spans and run.updates < run.plan.max_updates for run in self.runs.values())

    def format_summary(self) -> str:
        policy, spent = self.policy, round_up_epsilon(self.compute_epsilon())
        lines = [
            f"Run {run_id[:8]}: {entry.plan.name}, updates sent: {entry.updates}"
            for run_id, entry in self.runs.items()
        ]
        lines.append(f"Spent: ε = {spent:g} of {policy.epsilon:g}, at δ = {policy.delta:g}.")
        if policy.eta or self.compute_eta():
            lines.append(f"Spent under metric privacy: η = {self.compute_eta():.4g} of {policy.eta:.4g}.")
        if not all(map(_is_noised, self._list_plans())):
            lines.append("That ε does not cover the runs without Gaussian noise.")
        return "\n".join(lines)

    def get_sent_update(self, run_id: str, request_id: str) -> bytes | None:
        """Return the update already sent for this request, `b""` if it was discarded, or None if new."""
        entry = self.runs.get(run_id)
        return entry.last_update if entry is not None and entry.last_request == request_id else None

    def check_update(self, run_id: str, plan: Mechanism, round_index: int = 0) -> None:
        """Raise `RequestRefusedError` unless the policy allows this run an update in `round_index`."""
        if run_id not in self._approved_run_ids:
            self._check_policy(plan, () if run_id in self.runs else (plan,))
            if run_id in self.runs:  # Until it is charged, another run may take the budget.
                self._approved_run_ids.add(run_id)
        if run_id in self.runs and self.runs[run_id].updates >= plan.max_updates:
            raise RequestRefusedError(OVER_BUDGET)
        # Two updates in one round would go into one sum, and share noise that was meant for one.
        if (
            isinstance(plan, SecureMechanism)
            and run_id in self.runs
            and round_index <= self.runs[run_id].last_round
        ):
            raise RequestRefusedError(ROUND_OVER)

    def _check_policy(self, plan: Mechanism, uncharged_plans: tuple[Mechanism, ...]) -> None:
        policy, releases = self.policy, plan.get_releases()
        if plan.name not in policy.allow:
            raise RequestRefusedError(NOT_ALLOWED)
        if uncharged_plans and len(self.runs) >= policy.max_runs:
            raise RequestRefusedError(TOO_MANY_RUNS)
        if plan.spent_eta and self.compute_eta(*uncharged_plans) > policy.eta:
            raise RequestRefusedError(OVER_BUDGET)
        if releases is None:
            return
        noise_multiplier = releases.noise_multiplier
        if noise_multiplier < policy.min_noise or (noise_multiplier == 0 and "none" not in policy.allow):
            raise RequestRefusedError(TOO_LITTLE_NOISE)
        if noise_multiplier and not self.compute_epsilon(*uncharged_plans) <= policy.epsilon:
            raise RequestRefusedError(OVER_BUDGET)

    def record_update(
        self, run_id: str, plan: Mechanism, request_id: str, update: bytes, round_index: int = 0
    ) -> None:
        """Persist `update` and its charge. Call this before sending, and do not send if it raises."""
        updates = self.runs[run_id].updates + 1 if run_id in self.runs else 1
        entry = LedgerEntry(
            plan=plan,
            updates=updates,
            last_round=round_index,
            last_request=request_id,
            last_update=update,
            has_spans=run_id not in self.runs or self.runs[run_id].has_spans,
        )
        with _WRITE_LOCK:
            self._write_runs(_strip_updates(self.runs, self.runs) | {run_id: entry})

    def discard_updates(self, run_ids: Collection[str] | None = None) -> None:
        """Delete the stored update of these runs, or of all runs. The caller must hold the node's lock."""
        with _WRITE_LOCK:
            stored = self._read_runs()
            if (runs := _strip_updates(stored, stored if run_ids is None else run_ids)) != stored:
                self._write_runs(runs)

    def discard_stale_updates(self) -> None:
        """Delete the updates that have expired, and those of runs whose model has been delivered."""
        if self.compute_seconds_to_expiry() == 0:
            self.discard_updates()
        else:
            self.discard_updates(
                [run_id for run_id in self.runs if get_model_path(self._path.parent, run_id).exists()]
            )

    def compute_seconds_to_expiry(self) -> float | None:
        """Return how long the stored updates may still be kept, or None if there is none."""
        if not any(entry.last_update for entry in self.runs.values()):
            return None
        age = time.time() - self._path.stat().st_mtime
        return min(max(UPDATE_RETENTION_SECONDS - age, 0), UPDATE_RETENTION_SECONDS)


def _strip_updates(runs: dict[str, LedgerEntry], run_ids: Collection[str]) -> dict[str, LedgerEntry]:
    return {
        run_id: msgspec.structs.replace(entry, last_update=b"") if run_id in run_ids else entry
        for run_id, entry in runs.items()
    }


def get_model_path(node_directory: Path, run_id: str) -> Path:
    """Return where a node stores the finished model of a run."""
    return node_directory / f"model-{run_id[:8]}"
