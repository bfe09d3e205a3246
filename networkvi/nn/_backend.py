"""The one place that picks how the costly steps are computed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import torch
from torch import Tensor

from networkvi.nn import _bags, _fused, _plain

_FIXED = ContextVar("fixed_shapes", default=False)


@contextmanager
def fixed_shapes(wanted: bool = True) -> Iterator[None]:
    """Within this, counts are dense tiles, and no layer makes a shape that depends on values."""
    token = _FIXED.set(wanted)
    try:
        yield
    finally:
        _FIXED.reset(token)


def has_fixed_shapes() -> bool:
    return _FIXED.get()


def backend(*tensors: Tensor) -> ModuleType:
    """The back end for these tensors.

    Each is a module with `walk`, `linear`, `negative_binomial`, `mixture` and `bernoulli`. Those that take
    sparse counts also have `spread` and `project`.
    """
    if has_fixed_shapes():
        return _bags
    fits_kernels = all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in tensors)
    return _fused if fits_kernels else _plain
