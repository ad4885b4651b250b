"""The options of each trainer. A config's fields are the options of its command."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import msgspec

from chatcore.detection.model_files import TrainingInfo
from chatcore.encoders.cache import CacheOption
from chatcore.errors import InputError
from chatcore.execution.ray_cluster import require_ray
from chatcore.options import OpenUnitFloat, Options, PositiveFloat, PositiveInt, Rate, Seed, format_flag
from federated.privacy.mechanisms import CONFIGS, SECURE_CONFIGS, MechanismConfig, MechanismName

DEFAULT_ENCODERS = {
    "paper": "google-bert/bert-base-uncased",
    "tuned": "sentence-transformers/all-MiniLM-L6-v2",
}
PAPER_PUBLIC_FRACTION = 0.19  # 10% warm-up and 9% validation

_MECHANISM_OPTIONS = sorted({option for config in CONFIGS.values() for option in config.get_field_names()})
_SCHEDULE_OPTIONS = ["rounds", "client_rate", "clients"]


def _reject_options(config: Options, options: list[str], context: str) -> None:
    """Raise `InputError` if any of `options` is set. `context` names what they do not apply to."""
    for option in options:
        if getattr(config, option) is not None:
            raise InputError(f"{format_flag(option)} does not apply to {context}.")


@dataclass(frozen=True, kw_only=True)
class FederatedConfig(Options):
    """The options of `fl train`. None selects the preset's default."""

    preset: Literal["paper", "tuned"] = "tuned"
    mode: Literal["federated", "central", "warmup"] = "federated"
    encoder: str | None = None
    start: str | None = None  # The directory of the model to continue from.
    dp: MechanismName | None = None
    aggregation: Literal["plain", "secure"] = "plain"
    epsilon: PositiveFloat | None = None
    delta: PositiveFloat | None = None
    clip: PositiveFloat | None = None
    clipping: Literal["fixed", "adaptive"] | None = None
    max_participation: PositiveInt | None = None
    eta: PositiveFloat | None = None
    label_epsilon: PositiveFloat | None = None
    rounds: PositiveInt | None = None
    client_rate: Rate | None = None
    clients: PositiveInt | None = None
    search: PositiveInt | None = None
    engine: Literal["threads", "ray"] | None = None
    public_share: OpenUnitFloat | None = None
    paper_split: bool = False  # Ignored if a public corpus or `public_share` is given.
    public_seed: Seed | None = None  # Selects the public users. Defaults to `seed`.
    max_fpr: OpenUnitFloat | None = None
    seed: Seed = 0
    noise_seed: int | None = None
    cache: CacheOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aggregation == "secure":
            self._check_secure()
        config_class = self._mechanism_config
        if self.mode != "federated":
            if config_class.is_private:
                raise InputError(f"--dp does not apply to --mode {self.mode}.")
            _reject_options(self, [*_MECHANISM_OPTIONS, *_SCHEDULE_OPTIONS, "search"], f"--mode {self.mode}")
        if self.mode == "warmup":
            _reject_options(self, ["start"], "--mode warmup, which learns from the public data alone")
        inapplicable = [
            option for option in _MECHANISM_OPTIONS if option not in config_class.get_field_names()
        ]
        _reject_options(self, inapplicable, f"--dp {config_class.name}")
        if self.preset == "paper":
            _reject_options(self, ["max_participation"], "--preset paper, which has no cap")
            _reject_options(self, ["start"], "--preset paper, only to --preset tuned")
        else:
            _reject_options(self, ["search"], "--preset tuned, only to --preset paper")
        if self.paper_split and self.preset != "paper":
            raise InputError("--paper-split does not apply to --preset tuned, only to --preset paper.")
        _ = self.privacy  # Constructing the mechanism's config validates its options.
        if self.engine == "ray":
            require_ray()

    def _check_secure(self) -> None:
        if self.mode != "federated":
            raise InputError(f"--aggregation secure does not apply to --mode {self.mode}.")
        if self.preset == "paper":
            raise InputError("--aggregation secure does not apply to --preset paper, only to --preset tuned.")
        if self.mechanism_name not in SECURE_CONFIGS:
            raise InputError(f"--aggregation secure needs --dp {' or '.join(SECURE_CONFIGS)}.")

    @property
    def _mechanism_config(self) -> type[MechanismConfig]:
        return (SECURE_CONFIGS if self.aggregation == "secure" else CONFIGS)[self.mechanism_name]

    @property
    def mechanism_name(self) -> MechanismName:
        return self.dp or ("dpfedavg" if self.mode == "federated" else "none")

    @property
    def privacy(self) -> MechanismConfig:
        """The config of the selected mechanism."""
        config_class = self._mechanism_config
        return config_class.from_options(
            **{option: getattr(self, option) for option in config_class.get_field_names()}
        )

    @property
    def encoder_name(self) -> str:
        return self.encoder or DEFAULT_ENCODERS[self.preset]

    def resolve_budget(self, *, clients: int, records: int) -> Self:
        """Return a copy with δ resolved and the budget validated. Both counts must be public."""
        privacy = self.privacy.resolve_budget(clients=clients, records=records)
        return replace(self, delta=privacy.get_budget()[1]) if privacy.is_accounted else self

    def to_training_metadata(self, **overrides: Any) -> TrainingInfo:
        """Return the model's training metadata. `overrides` holds values that the run determined."""
        return msgspec.convert(
            {"mode": self.mode, "seed": self.seed, "max_fpr": self.max_fpr, "continued": bool(self.start)}
            | overrides,
            TrainingInfo,
        )


@dataclass(frozen=True, kw_only=True)
class FewShotConfig(Options):
    """The options of `fl few-shot`."""

    encoder: str | None = None
    start: str | None = None  # The directory of the model to continue from.
    alert_rate: OpenUnitFloat | None = None
    seed: Seed = 0
    cache: CacheOption = None

    @property
    def encoder_name(self) -> str:
        return self.encoder or DEFAULT_ENCODERS["tuned"]

    def to_training_metadata(self) -> TrainingInfo:
        return TrainingInfo(mode="few-shot", seed=self.seed, continued=bool(self.start))


@dataclass(frozen=True, kw_only=True)
class FinetuneConfig(Options):
    """The options of `fl finetune`. The paper gives no settings, so the defaults are this project's."""

    mode: Literal["federated", "central"] = "federated"
    encoder: str = "google/mobilebert-uncased"
    epochs: PositiveInt | None = None
    learning_rate: OpenUnitFloat = 1e-4
    rounds: PositiveInt | None = None
    clients: PositiveInt | None = None
    client_rate: Rate | None = None
    public_share: OpenUnitFloat | None = None
    public_seed: Seed | None = None  # Selects the public users. Defaults to `seed`.
    max_fpr: OpenUnitFloat | None = None
    seed: Seed = 0
    cache: CacheOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.to_federated_config()

    def to_federated_config(self) -> FederatedConfig:
        """Return the options shared with `fl train --preset paper --dp none`."""
        shared = {
            option: getattr(self, option)
            for option in self.get_field_names()
            if option in FederatedConfig.get_field_names()
        }
        return FederatedConfig(preset="paper", dp="none", **shared)
