"""A small convolutional network on token ids that selects the sentences worth encoding.

It learns from the classifier's labels. In ONNX terms it is Gather, two Conv and Relu pairs with a
skip connection, ReduceMax, and two Gemm.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from chatcore.arrays import Floats, Ints
from groomwatch.signals.token_sequences import TokenSequences

DILATIONS = (1, 2)  # Of the convolutions, whose kernel size is 3.
_BATCH_TOKENS = 2_048  # Keeps a layer's activations in the processor's cache.
_get_thread_pools = cache(ThreadpoolController)  # It scans the loaded libraries.


class Prefilter:
    """Estimates the logit of each signal, shifted so that a sentence passes if any is positive."""

    def __init__(self, tensors: Mapping[str, Floats]) -> None:
        """Take the `state_dict` of the trained network."""
        self._tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        # [output, input, tap] becomes [tap, input, output].
        self._kernels = [
            np.ascontiguousarray(self._tensors[f"convolutions.{layer}.weight"].T) for layer in (0, 1)
        ]

    def compute_margins(self, tokens: TokenSequences) -> Floats:
        """Return a margin for each sentence and signal, which depends on that sentence alone."""
        # Idle BLAS threads spin, which would take the cores from the encoder.
        with _get_thread_pools().limit(limits=1, user_api="blas"):
            return self._compute_margins(tokens)

    def _compute_margins(self, tokens: TokenSequences) -> Floats:
        tensors, lengths = self._tensors, tokens.lengths
        pooled = np.zeros((len(tokens), len(tensors["hidden.weight"].T)), np.float32)
        for length in np.unique(lengths[lengths > 0]).tolist():
            rows = np.flatnonzero(lengths == length)
            for batch in np.array_split(rows, -(-len(rows) * length // _BATCH_TOKENS)):
                pooled[batch] = self._pool_features(
                    tokens.ids[tokens.offsets[batch] + np.arange(length)[:, None]]
                )
        hidden = np.maximum(pooled @ tensors["hidden.weight"].T + tensors["hidden.bias"], 0)
        logits = hidden @ tensors["output.weight"].T + tensors["output.bias"]
        return (
            logits - np.log(lengths + 2, dtype=np.float32)[:, None]
        )  # A long sentence costs more to encode.

    def _pool_features(self, token_ids: Ints) -> Floats:
        """Map ids of shape [position, sentence] to the maximum of each channel over the positions."""
        states = self._tensors["embedding.weight"][token_ids]
        shift = token_ids.shape[1]  # Rows between two positions of one sentence.
        states = states.reshape(-1, states.shape[-1])
        for layer, (dilation, kernel) in enumerate(zip(DILATIONS, self._kernels, strict=True)):
            step = dilation * shift
            output = states @ kernel[1] + self._tensors[f"convolutions.{layer}.bias"]
            output[step:] += states[:-step] @ kernel[0]
            output[:-step] += states[step:] @ kernel[2]
            np.maximum(output, 0, out=output)
            states = output + states if layer else output
        return states.reshape(*token_ids.shape, -1).max(axis=0)
