"""GPU detection."""

import ctypes
import sys
from functools import cache

from chatcore.extras import has_extra


@cache
def is_gpu_available() -> bool:
    """Return whether torch can use a GPU. Importing torch takes seconds, so cheap checks come first."""
    if not has_extra("torch"):
        return False
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return False
    return get_torch_device() != "cpu"


def get_torch_device() -> str:
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if accelerator is None else accelerator.type
