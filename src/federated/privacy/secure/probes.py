"""Measure what each party learns from one node's share, with the code that deployments run."""

from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from federated.privacy.secure.helper import Helper, HelperRejectedError
from federated.privacy.secure.shares import MaskedSum, RoundParameters, Words, create_share, dequantize


class ProtocolProbe(NamedTuple):
    # In units of the clip norm: the noise that remains if the server submits a single node.
    helper_noise: float
    server_noise: float  # The noise that remains if the helper subtracts its own.
    set_bit_fraction: float  # The fraction of set bits in a masked zero update.
    accepted_forbidden_count: int  # How many of three forbidden requests the helper accepts.

    @classmethod
    def measure(cls, parameters: RoundParameters) -> ProtocolProbe:
        helper = Helper(X25519PrivateKey.generate(), {})

        def mask_zero_update(parameters: RoundParameters) -> MaskedSum:
            return MaskedSum.from_shares(
                [create_share(np.zeros(parameters.length), parameters, helper.public_key)], parameters.length
            )

        def is_accepted(parameters: RoundParameters, encrypted_seeds: Words) -> bool:
            try:
                helper.sum_masks(parameters, encrypted_seeds)
            except HelperRejectedError:
                return False
            return True

        single_node = mask_zero_update(parameters)
        masks = helper.sum_masks(parameters, single_node.encrypted_seeds)
        helper_noise = dequantize(single_node.total - masks, parameters)
        second, third = (replace(parameters, round=parameters.round + step) for step in (1, 2))
        accepted = [
            is_accepted(parameters, mask_zero_update(parameters).encrypted_seeds),
            is_accepted(second, mask_zero_update(second).encrypted_seeds.repeat(2, axis=0)),
            is_accepted(
                replace(third, noise_multiplier=parameters.noise_multiplier / 2),
                mask_zero_update(third).encrypted_seeds,
            ),
        ]
        return cls(
            float(helper_noise.std()) / parameters.clip,
            float((single_node.unmask(masks, parameters) - helper_noise).std()) / parameters.clip,
            float(np.unpackbits(single_node.total.view(np.uint8)).mean()),
            sum(accepted),
        )
