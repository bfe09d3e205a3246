"""The one place that picks how the costly steps are computed."""

from types import ModuleType

import torch
from torch import Tensor

from networkvi.nn import _fused, _plain


def backend(*tensors: Tensor) -> ModuleType:
    """The back end for these tensors.

    Each is a module with `walk`, `spread`, `project`, `negative_binomial` and `bernoulli`.
    """
    fits_kernels = all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in tensors)
    return _fused if fits_kernels else _plain
