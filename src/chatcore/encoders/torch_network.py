"""Inference for any architecture that transformers supports, on a GPU if one is available."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from safetensors import SafetensorError

from chatcore.arrays import Floats
from chatcore.encoders.files import EncoderFiles
from chatcore.errors import InputError
from chatcore.execution.hardware import get_torch_device
from chatcore.extras import guard_extra_imports

with guard_extra_imports("torch", "An encoder other than BERT in safetensors"):
    import torch
    import transformers


def load_model(source: EncoderFiles) -> torch.nn.Module:
    """Load the model in float32 on the best device, without executing any downloaded code."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(
            source.directory,
            dtype=torch.float32,
            local_files_only=True,
            trust_remote_code=False,
            # Otherwise transformers downloads and runs kernels: on any GPU, and if the config names one.
            use_kernels=False,
            attn_implementation=None,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"The encoder in {source.directory} cannot be loaded: {error}") from None
    return model.to(get_torch_device())


def compute_pooled_states(
    model: torch.nn.Module, sequences: Sequence[Sequence[int]], first_token: bool
) -> torch.Tensor:
    """Return the last hidden state of the first token if `first_token`, and otherwise the mean state."""
    lengths = np.array([len(tokens) for tokens in sequences])
    is_token = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(is_token.shape, model.config.pad_token_id or 0)
    padded[is_token] = np.concatenate(sequences)
    ids, mask = (
        torch.as_tensor(array, dtype=torch.long, device=model.device) for array in (padded, is_token)
    )
    states = model(input_ids=ids, attention_mask=mask).last_hidden_state
    return states[:, 0] if first_token else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@contextmanager
def _set_cuda_precision(precision: str) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = previous


class TorchNetwork:
    """A `Network` that runs padded batches of sequences, sorted by length."""

    def __init__(self, source: EncoderFiles, first_token: bool, exact: bool) -> None:
        self._model = load_model(source).eval()
        self._first_token = first_token
        # TensorFloat-32 is three times as fast, with an error similar to float16 rounding.
        self._precision = "ieee" if exact else "tf32"
        self._tokens_per_batch = 2048 if get_torch_device() == "cpu" else 32768

    @torch.inference_mode()
    def __call__(self, sequences: Sequence[Sequence[int]]) -> Floats:
        order = np.argsort([-len(tokens) for tokens in sequences])
        batches, start = [], 0
        while start < len(order):
            rows = order[start : start + max(1, self._tokens_per_batch // len(sequences[order[start]]))]
            with _set_cuda_precision(self._precision):
                batches.append(
                    compute_pooled_states(self._model, [sequences[i] for i in rows], self._first_token)
                )
            start += len(rows)
        return torch.cat(batches).cpu().numpy()[np.argsort(order)]
