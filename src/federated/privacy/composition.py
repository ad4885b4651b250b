"""The guarantee of a model that was warm-started from another model."""

from msgspec import structs

from chatcore.detection.model_files import ModelInfo, PrivacyInfo
from federated.privacy.accounting import GaussianReleases, compute_total_epsilon, round_up_epsilon
from federated.privacy.federation import CONVERSATION_UNIT


def compose_guarantees(start: ModelInfo, current: PrivacyInfo) -> PrivacyInfo:
    """Compose `current`, the guarantee of the latest run alone, with that of the `start` model.

    It is unknown whose data the earlier runs used, so the total is for a unit that participated in all runs.
    """
    earlier = start.privacy
    if start.training.mode == "warmup":
        note = "It went on from a model of other public data, which is not protected either."
        return structs.replace(current, statement=f"{current.statement} {note}")
    if current.epsilon is None and current.eta is None:
        return current
    if current.epsilon is None or earlier.epsilon is None:
        statement = (
            "No guarantee for the model as a whole, since not all of its runs have an ε. "
            f"For data that the earlier runs never saw: {current.statement}"
        )
        return PrivacyInfo(current.mechanism, current.unit, statement=statement)
    assert current.delta is not None and earlier.delta is not None
    unit, delta = (
        current.unit if current.unit == earlier.unit else CONVERSATION_UNIT,
        min(current.delta, earlier.delta),
    )
    history = [*_collect_releases(earlier, unit), *_collect_releases(current, unit)]
    epsilon = round_up_epsilon(compute_total_epsilon(history, delta))
    statement = (
        f"Differential privacy with a total ε = {epsilon:g} and δ = {delta:g} over the {len(history)} runs "
        f"that made this model, for a unit that took part in them all. The unit is {unit}. The earlier runs "
        f"had their own public data, and their own parties to trust. The last run alone: {current.statement}"
    )
    earlier_releases = tuple((noise, rate, steps) for noise, rate, steps in history[:-1])
    return PrivacyInfo(
        current.mechanism, unit, epsilon, delta, *history[-1], statement=statement, earlier=earlier_releases
    )


def _collect_releases(privacy: PrivacyInfo, unit: str | None) -> list[GaussianReleases]:
    """Return the releases of all runs in `privacy`, for its own unit or for one conversation within it."""
    assert privacy.noise_multiplier and privacy.sample_rate and privacy.steps
    last = privacy.noise_multiplier, privacy.sample_rate, privacy.steps
    history = [GaussianReleases(*run) for run in (*privacy.earlier, last)]
    return history if privacy.unit == unit else [releases.to_record_level() for releases in history]
