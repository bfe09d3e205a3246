"""Size factors for antibodies."""

import numpy as np
import torch
from torch import Tensor

from networkvi._jit import kernel
from networkvi.nn import _backend as backend
from networkvi.nn._likelihood_kernels import F32, log1p

_NEWTON_STEPS = 6
_MAX_LOG_STAINING = 8.0  # A cell with counts of only a few proteins reaches its target by no sensible factor.


def staining(counts: Tensor, target: Tensor) -> Tensor:
    """The factor for each cell that brings its sum of log1p(counts) to `target`."""
    if backend.uses_numba(counts) and not counts.requires_grad:
        return torch.from_numpy(_factors(*backend.arrays(counts, target.reshape(-1))))
    # The sum is convex in the factor's logarithm, so Newton's steps close in on it from this upper bound.
    seen = counts.sign()
    logs = (counts + (1 - seen)).log_().sum(1, keepdim=True)
    log_factor = ((target - logs) / seen.sum(1, keepdim=True).clamp(min=1)).clamp(max=_MAX_LOG_STAINING)
    for _ in range(_NEWTON_STEPS):
        scaled = counts * log_factor.exp()
        plus_one = scaled + 1
        slope = (scaled / plus_one).sum(1, keepdim=True)
        excess = plus_one.log().sum(1, keepdim=True) - target
        log_factor = log_factor.addcdiv(excess, slope, value=-1).clamp(max=_MAX_LOG_STAINING)
    # An empty row, as in a tile, has no solution.
    return log_factor.nan_to_num().exp()


@kernel
def _factors(counts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    factors = np.ones((len(counts), 1), np.float32)
    for cell in range(len(counts)):
        own, target, n_seen, logs = counts[cell], targets[cell % len(targets)], 0, F32(0)
        for f in range(len(own)):
            n_seen += own[f] > 0
            logs += log1p(max(own[f], F32(1e-6)) - F32(1)) if own[f] > 0 else F32(0)
        log_factor = min((target - logs) / max(n_seen, 1), _MAX_LOG_STAINING)
        for _ in range(_NEWTON_STEPS if n_seen else 0):
            factor, total, slope = F32(np.exp(log_factor)), F32(0), F32(0)
            for f in range(len(own)):
                total += log1p(own[f] * factor)
                slope += own[f] * factor / (own[f] * factor + F32(1))
            log_factor = min(log_factor - (total - target) / slope, _MAX_LOG_STAINING)
        factors[cell, 0] = np.exp(log_factor)
    return factors
