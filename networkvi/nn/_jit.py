"""What the CPU kernels share."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Every fast-math flag but those that assume finite values: a diverged run must still show its NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[..., Any], *, parallel: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if any cache folder can be written."""
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "parallel": parallel}
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **options)(function)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., None]:
    """A kernel whose `prange` runs on as many threads as torch does."""
    compiled = kernel(function, parallel=True)

    def run(*args: Any) -> None:
        wanted = torch.get_num_threads()
        before = numba.get_num_threads()
        if torch.get_num_threads() != wanted:  # Starting numba's OpenMP pool resets the shared count.
            torch.set_num_threads(wanted)
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        try:
            compiled(*args)
        finally:
            numba.set_num_threads(before)

    return run


def is_fused(tensor: Tensor) -> bool:
    """Whether the kernels take this tensor; all others go the torch way."""
    return tensor.device.type == "cpu" and tensor.dtype == torch.float32


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Numpy views of CPU tensors, copied only where they are not contiguous."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def at_least_float32(tensor: Tensor) -> Tensor:
    """Undo mixed precision where a sum over thousands of features would lose its digits."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
