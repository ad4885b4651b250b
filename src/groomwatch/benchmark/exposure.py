"""The fraction of the training set that a plan's private systems treat as public."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from chatcore.corpus.devices import DeviceAssignment
from federated.config import FederatedConfig
from federated.public_data import select_public_conversations
from groomwatch.benchmark.data import PlanData
from groomwatch.benchmark.plan import Plan
from groomwatch.benchmark.systems import SystemVariant


def describe_public_exposure(plan: Plan, variants: Sequence[SystemVariant], data: PlanData) -> list[str]:
    """Return a note on the union of the models' public parts, if the models have more than one."""
    configs = [
        variant.build_config(seed)
        for variant in variants
        if variant.system.command and "public" not in variant.options
        for seed in variant.system.seeds or plan.seeds
    ]
    public_parts = {
        frozenset(
            compress(
                train.corpus.conversations, select_public_conversations(train.corpus, train.labels, config)
            )
        )
        for config in configs
        if isinstance(config, FederatedConfig) and (config.privacy.is_private or config.mode == "warmup")
        for train in (fold.train for fold in data.folds)
    }
    if len(public_parts) < 2 or data.train is None:
        return []
    union, devices = frozenset().union(*public_parts), DeviceAssignment.from_corpus(data.train.corpus)
    exposed = np.array([conversation_id in union for conversation_id in data.train.corpus.conversations])
    user_fraction = len(np.unique(devices.device_index[exposed])) / len(devices)
    return [
        f"The runs use {len(public_parts)} different public parts, which together expose "
        f"{user_fraction:.0%} of the users "
        f"and {exposed.mean():.0%} of the training conversations. No guarantee covers those."
    ]
