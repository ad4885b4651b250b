from pathlib import Path

import numpy as np
import pytest

from chatcore.errors import InputError
from federated.config import FederatedConfig, FewShotConfig, FinetuneConfig


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (FederatedConfig, {"epsilon": "1"}, "--epsilon must be a number above 0, not '1'"),
        (FederatedConfig, {"epsilon": float("inf")}, "--epsilon must be"),
        (FederatedConfig, {"epsilon": [1, 2]}, "--epsilon must be"),
        (FederatedConfig, {"rounds": 2.5}, "--rounds must be an integer above 0"),
        (FederatedConfig, {"rounds": True}, "--rounds must be"),
        (FederatedConfig, {"seed": -1}, "--seed must be"),
        (FederatedConfig, {"dp": "sgd"}, "--dp must be one of none, metric, dpsgd, dpfedavg"),
        (FederatedConfig, {"epsilom": 1}, "no option 'epsilom'"),
        (FederatedConfig, {"dp": "none", "noise_seed": 0}, "--noise-seed does not apply to --dp none"),
        (FederatedConfig, {"mode": "warmup", "rounds": 3}, "--rounds does not apply to --mode warmup"),
        (FederatedConfig, {"search": 3}, "only to --preset paper"),
        (FewShotConfig, {"alert_rate": 1}, "--alert-rate must be between 0 and 1"),
        (FewShotConfig, {"encoder": 3}, "--encoder must be text"),
        (FinetuneConfig, {"mode": "warmup"}, "--mode must be one of federated, central"),
        (FinetuneConfig, {"mode": "central", "clients": 3}, "--clients does not apply"),
    ],
)
def test_from_options_with_invalid_option_names_it(config, options, message):
    with pytest.raises(InputError, match=message):
        config.from_options(**options)


def test_from_options_with_numpy_and_pathlib_values_equals_plain_config():
    config = FederatedConfig.from_options(
        epsilon=np.int64(2), rounds=np.int32(3), encoder=Path("e"), seed=None
    )
    assert repr(config) == repr(FederatedConfig(epsilon=2.0, rounds=3, encoder="e"))


@pytest.mark.parametrize(("dp", "delta"), [("dpfedavg", 1e-5), ("dpsgd", 1e-6), ("metric", None)])
def test_default_delta_for_each_mechanism_is_below_inverse_unit_count(dp, delta):
    assert FederatedConfig(dp=dp).resolve_budget(clients=99_999, records=100_000).delta == delta
