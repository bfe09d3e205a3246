"""Kernels that share torch's threads."""

from collections.abc import Callable
from typing import Any

import numba
import torch

from networkvi._jit import kernel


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
