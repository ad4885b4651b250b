"""A mechanism defines a run's sampling, clipping, noise and accounting. Each has its own module.

Every parameter of a mechanism is public. Ledgers and checkpoints store its fields under its tag.
"""

from federated.privacy.federation import LocalTraining
from federated.privacy.mechanisms.dpfedavg import DpFedAvg, DpFedAvgConfig
from federated.privacy.mechanisms.dpsgd import DpSgd, DpSgdConfig
from federated.privacy.mechanisms.fedavg import Mechanism, MechanismConfig, MechanismName
from federated.privacy.mechanisms.metric import MetricConfig, MetricPrivacy
from federated.privacy.mechanisms.secure import (
    SecureDpSgd,
    SecureDpSgdConfig,
    SecureFedAvg,
    SecureFedAvgConfig,
    SecureMechanism,
)

__all__ = [
    "CONFIGS",
    "SECURE_CONFIGS",
    "AnyMechanism",
    "DpFedAvg",
    "DpSgd",
    "LocalTraining",
    "Mechanism",
    "MechanismConfig",
    "MechanismName",
    "MetricPrivacy",
    "SecureDpSgd",
    "SecureFedAvg",
    "SecureMechanism",
]

# The tagged union that msgspec decodes:
AnyMechanism = Mechanism | MetricPrivacy | DpSgd | DpFedAvg | SecureDpSgd | SecureFedAvg
CONFIGS: dict[MechanismName, type[MechanismConfig]] = {
    config.name: config for config in (MechanismConfig, MetricConfig, DpSgdConfig, DpFedAvgConfig)
}
SECURE_CONFIGS: dict[MechanismName, type[MechanismConfig]] = {
    config.name: config for config in (SecureDpSgdConfig, SecureFedAvgConfig)
}
