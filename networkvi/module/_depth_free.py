"""The inputs from which term activities are read, which say nothing of a cell's depth or staining."""

import torch
from torch import Tensor

from networkvi.module._minibatch import Measured
from networkvi.module._scaler import Scaler
from networkvi.nn import SparseRows

_NEWTON_STEPS = 12


def depth_free(scaler: Scaler, part: Measured, counts: Tensor | None = None) -> Tensor | SparseRows:
    """The scaler's inputs, had every cell the depth of the reference cells.

    `counts`, `(n_cells, n_features)`, are read in place of the cells' own, which still set the depth. They
    are for a scaler that does not itself scale by depth.
    """
    if scaler.kind == "depth_scaled":
        return scaler(part)
    own = part.counts.to_dense()
    counts = own if counts is None else counts
    if scaler.kind == "seen":
        values = _residuals(counts > 0, scaler.totals(part).clamp(min=1)[:, None], scaler.mean)
    else:
        target = (scaler.mean if part.mask is None else scaler.mean * part.mask).sum(-1, keepdim=True)
        values = (counts * _staining(own, target)).log1p()
    return (values if part.mask is None else torch.where(part.mask, values, scaler.mean)).T


def _residuals(seen: Tensor, totals: Tensor, mean: Tensor) -> Tensor:
    """What each cell shows beyond an average cell of its depth, with the noise of a typical cell.

    Dividing by the depth would leave shallow cells noisier, and the terms' activations turn noise into bias.
    """
    depth = totals / mean.sum().clamp(min=1e-6)
    expected = (depth * (-mean.clamp(max=0.99)).log1p()).expm1_().neg_()
    expected *= totals / expected.sum(1, keepdim=True).clamp(min=1e-6)
    return expected.neg_().add_(seen).mul_(depth.rsqrt()).add_(mean)


def _staining(counts: Tensor, target: Tensor) -> Tensor:
    """The factor for each cell that brings its sum of log1p(counts) to `target`."""
    # The sum is convex in the factor's logarithm, so Newton's steps close in on it from this upper bound.
    n_seen = (counts > 0).sum(1, keepdim=True).clamp(min=1)
    log_factor = (target - counts.log().nan_to_num(neginf=0.0).sum(1, keepdim=True)) / n_seen
    # A cell with counts of only a few proteins cannot reach the target by any sensible factor.
    log_factor = log_factor.clamp(max=8)
    for _ in range(_NEWTON_STEPS):
        scaled = counts * log_factor.exp()
        slope = (scaled / (1 + scaled)).sum(1, keepdim=True).clamp(min=1e-6)
        log_factor = log_factor - ((scaled.log1p().sum(1, keepdim=True) - target) / slope).clamp(min=0)
    return log_factor.exp()
