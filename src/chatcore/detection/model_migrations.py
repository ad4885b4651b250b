"""Migrate the `model.json` of an earlier release. Each model family migrates its own weights."""

from typing import Any

JsonObject = dict[str, Any]


def upgrade_model_info(content: JsonObject) -> JsonObject:
    """Convert to format version 3, which differs from 2 only in the tuned models' weights.

    Version 1's free-form `settings` became `training` in version 2.
    """
    if content.get("format_version") == 2:
        return content | {"format_version": 3}
    if content.get("format_version") != 1:
        return content
    training = dict(content.get("settings", {}))
    mechanism = training.pop("plan", None) or {}
    training |= mechanism | mechanism.get("local", {})
    if mechanism.get("mechanism") == "dpfedavg":
        training["clipping"] = "adaptive" if mechanism.get("quantile") else "fixed"
    return content | {"format_version": 3, "training": training}
