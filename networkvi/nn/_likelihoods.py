"""Log-likelihoods of each cell. The costly terms are evaluated at non-zero counts only."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import logsigmoid

from networkvi.nn import _likelihood_kernels as kernels
from networkvi.nn._jit import arrays, at_least_float32, is_fused
from networkvi.nn._likelihood_kernels import MAX_PROBABILITY, MIN_MEAN
from networkvi.nn._rows import SparseRows


def _mean(counts: SparseRows, logits: Tensor) -> Tensor:
    return at_least_float32(logits).softmax(1) * counts.sum_by_cell(counts.values)[:, None]


def _log_binomial(x: Tensor, theta: Tensor) -> Tensor:
    return torch.lgamma(x + theta) - torch.lgamma(theta) - torch.lgamma(x + 1)


def _nb_parts(counts: SparseRows, logits: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of zero everywhere, and what each stored count adds to it."""
    mean = _mean(counts, logits)
    stored, size = mean[counts.cell, counts.feature] + MIN_MEAN, theta[counts.feature]
    added = _log_binomial(counts.values, size) - counts.values * torch.log1p(size / stored)
    return -theta * torch.log1p(mean / theta), added


def negative_binomial(counts: SparseRows, logits: Tensor, theta: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`, with inverse dispersion `theta`."""
    logits = at_least_float32(logits)
    if is_fused(logits):
        return _FusedNegativeBinomial.apply(logits, theta, counts)
    zeros, added = _nb_parts(counts, logits, theta)
    return zeros.sum(1) + counts.sum_by_cell(added)


def zero_inflated(counts: SparseRows, logits: Tensor, theta: Tensor, dropout_logits: Tensor) -> Tensor:
    """:func:`negative_binomial`, with each count set to zero with probability `sigmoid(dropout_logits)`."""
    zeros, added = _nb_parts(counts, logits, theta)
    dropout_logits = at_least_float32(dropout_logits)
    either = torch.logaddexp(dropout_logits, zeros)
    added = added + (zeros - either)[counts.cell, counts.feature]
    return (either + logsigmoid(-dropout_logits)).sum(1) + counts.sum_by_cell(added)


def poisson(counts: SparseRows, logits: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`."""
    x, stored = counts.values, _mean(counts, logits)[counts.cell, counts.feature] + MIN_MEAN
    return counts.sum_by_cell(x * torch.log(stored) - torch.lgamma(x + 1) - x)


def negative_binomial_mixture(
    x: Tensor, log_background: Tensor, log_foreground: Tensor, log_theta: Tensor, foreground_logits: Tensor
) -> Tensor:
    """Dense counts from a background or a foreground of one dispersion, `(n_cells, n_features)`."""
    theta = log_theta.exp()
    both = x + theta

    def component(log_mean: Tensor) -> Tensor:
        return x * log_mean - both * torch.log(theta + log_mean.exp())

    mixed = torch.logaddexp(component(log_background), component(log_foreground) + foreground_logits)
    return mixed + logsigmoid(-foreground_logits) + theta * log_theta + _log_binomial(x, theta)


def bernoulli(ones: SparseRows, logits: Tensor, log_cell: Tensor, log_region: Tensor) -> Tensor:
    """Peaks seen with probability `sigmoid(logits)` times a cell's and a region's factor, each at most 1."""
    logits, log_cell = at_least_float32(logits), at_least_float32(log_cell)
    if is_fused(logits):
        return _FusedBernoulli.apply(logits, log_cell, log_region, ones)
    log_p = logsigmoid(logits) + log_cell[:, None] + log_region
    zeros = torch.log1p(-MAX_PROBABILITY * log_p.exp())
    stored = (ones.cell, ones.feature)
    return zeros.sum(1) + ones.sum_by_cell(log_p[stored] - zeros[stored])


def _results(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return logits.new_empty(len(logits)), logits.new_empty(logits.shape), logits.new_empty(logits.shape)


class _FusedNegativeBinomial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, theta: Tensor, counts: SparseRows) -> Tensor:
        out, *derivatives = _results(logits)
        given = (counts.indptr, counts.feature, counts.values, logits, logits.amax(1), theta)
        kernels.negative_binomial(*arrays(*given, out, *derivatives))
        ctx.save_for_backward(*derivatives)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, d_theta = ctx.saved_tensors
        return grad[:, None] * d_logits, grad.contiguous() @ d_theta, None


class _FusedBernoulli(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, log_cell: Tensor, log_region: Tensor, ones: SparseRows) -> Tensor:
        out, *derivatives = _results(logits)
        given = (ones.indptr, ones.feature, logits, log_cell.exp(), log_region.exp())
        kernels.bernoulli(*arrays(*given, out, *derivatives))
        ctx.save_for_backward(*derivatives)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, d_factor = ctx.saved_tensors
        return grad[:, None] * d_logits, grad * d_factor.sum(1), grad.contiguous() @ d_factor, None
