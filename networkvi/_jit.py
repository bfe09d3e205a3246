"""Compiling CPU kernels."""

from collections.abc import Callable
from typing import Any

import numba

# Every fast-math flag but those that assume finite values: a diverged run must still show its NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[..., Any], *, parallel: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if any cache folder can be written."""
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "parallel": parallel}
    try:
        return numba.njit(cache=True, nogil=True, **options)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **options)(function)
