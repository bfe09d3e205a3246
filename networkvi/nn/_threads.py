"""Kernels that share torch's threads."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba
import torch

from networkvi._jit import kernel


class _Pool:
    """What numba's thread pool allows in this process."""

    lock = threading.Lock()
    is_lost = False

    @classmethod
    def after_fork(cls) -> None:
        cls.lock = threading.Lock()
        with suppress(ValueError):  # The parent started no pool.
            cls.is_lost = numba.threading_layer() == "omp"
        if cls.is_lost:
            # GNU OpenMP's threads do not survive a fork: numba would abort, and torch would hang.
            torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.after_fork)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., None]:
    """A kernel whose `prange` runs on as many threads as torch does."""
    compiled = kernel(function, parallel=True)

    @cache
    def serial() -> Callable[..., Any]:
        # A name of its own, because numba's cache does not tell options apart.
        twin = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
        twin.__qualname__ += "_serial"
        return kernel(twin)

    def run(*args: Any) -> None:
        if _Pool.is_lost:
            serial()(*args)
            return
        wanted = torch.get_num_threads()
        before = numba.get_num_threads()
        if torch.get_num_threads() != wanted:  # Starting numba's OpenMP pool resets the shared count.
            torch.set_num_threads(wanted)
        numba.set_num_threads(min(wanted, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        try:
            # The workqueue layer aborts the process if two Python threads use it at once.
            with _Pool.lock if numba.threading_layer() == "workqueue" else nullcontext():
                compiled(*args)
        finally:
            numba.set_num_threads(before)

    return run
