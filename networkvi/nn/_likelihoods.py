"""Log-likelihoods of each cell: numba kernels for sparse counts on a CPU, and torch for all else."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import logsigmoid, softplus

from networkvi.nn import _backend as backend
from networkvi.nn import _likelihood_kernels as kernels
from networkvi.nn._backend import arrays, at_least_float32
from networkvi.nn._likelihood_kernels import MAX_LOG_MEAN, MAX_PROBABILITY, MIN_MEAN
from networkvi.nn._sparse_rows import SparseRows

Counts = SparseRows | Tensor
"""Cells × features."""


class Logits(NamedTuple):
    """The last layer of a decoder, not yet multiplied out. Each cell has the `levels` of its `rows`."""

    hidden: Tensor
    weight: Tensor
    levels: Tensor
    rows: Tensor

    def dense(self) -> Tensor:
        """`(n_cells, n_features)`."""
        return torch.addmm(self.levels.index_select(0, self.rows), self.hidden, self.weight.T)


def negative_binomial(counts: Counts, logits: Logits, theta: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`, with inverse dispersion `theta`."""
    if isinstance(counts, SparseRows) and backend.uses_numba(logits.weight):
        return _FusedNegativeBinomial.apply(*logits, theta, counts)
    return _dense_negative_binomial(counts.to_dense(), logits.dense(), theta)


def _dense_negative_binomial(x: Tensor, logits: Tensor, theta: Tensor) -> Tensor:
    odds = (_means(x, logits) + MIN_MEAN) / theta
    both = x + theta
    return (x * odds.log() - both * odds.log1p() + (both.lgamma() - theta.lgamma()) - (x + 1).lgamma()).sum(1)


def zero_inflated(counts: Counts, logits: Tensor, theta: Tensor, dropout_logits: Tensor) -> Tensor:
    """:func:`negative_binomial`, with each count set to zero with probability `sigmoid(dropout_logits)`."""
    x, dropout_logits = counts.to_dense(), at_least_float32(dropout_logits)
    log_p_zero = -theta * (_means(x, logits) / theta).log1p()
    inflation = logsigmoid(-dropout_logits) - (x == 0) * logsigmoid(log_p_zero - dropout_logits)
    return _dense_negative_binomial(x, logits, theta) + inflation.sum(1)


def poisson(counts: Counts, logits: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`."""
    x = counts.to_dense()
    return (x * (_means(x, logits) + MIN_MEAN).log() - (x + 1).lgamma() - x).sum(1)


def components(log_background: Tensor, gap: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """The log means of a mixture, at each cell's `level`. The foreground is higher by `softplus(gap)`."""
    log_foreground = log_background + softplus(gap)
    return log_background.clamp(max=MAX_LOG_MEAN) + level, log_foreground.clamp(max=MAX_LOG_MEAN) + level


def negative_binomial_mixture(
    x: Tensor,
    log_background: Tensor,
    gap: Tensor,
    foreground_logits: Tensor,
    level: Tensor,
    log_theta: Tensor,
    mask: Tensor,
) -> Tensor:
    """Dense counts from two :func:`components` of one dispersion. `mask` has one row, or one for each cell.

    Like `x`, the `level` is observed.
    """
    if backend.uses_numba(log_background):
        return _FusedMixture.apply(log_background, gap, foreground_logits, log_theta, x, level, mask)
    theta = log_theta.exp()
    both = x + theta
    log_means = torch.stack(components(log_background, gap, level))
    background, foreground = x * log_means - both * (theta + log_means.exp()).log()
    mixed = torch.logaddexp(background, foreground + foreground_logits) + logsigmoid(-foreground_logits)
    return ((mixed + (theta * log_theta - theta.lgamma()) + both.lgamma() - (x + 1).lgamma()) * mask).sum(1)


def bernoulli(ones: Counts, logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor) -> Tensor:
    """Peaks seen with probability `sigmoid(logits + bias)` times a cell's and a region's factor up to 1."""
    logits, log_cell = at_least_float32(logits), at_least_float32(log_cell)
    if isinstance(ones, SparseRows) and backend.uses_numba(logits):
        return _FusedBernoulli.apply(logits, bias, log_cell, log_region, ones)
    log_p = logsigmoid(logits + bias) + log_cell[:, None] + log_region
    return torch.where(ones.to_dense() > 0, log_p, torch.log1p(-MAX_PROBABILITY * log_p.exp())).sum(1)


def _means(counts: Tensor, logits: Tensor) -> Tensor:
    return at_least_float32(logits).softmax(1) * counts.sum(1, keepdim=True)


class _FusedNegativeBinomial(torch.autograd.Function):
    """Takes the last layer too, so that nothing but its products and the kernel passes over cells × genes."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        levels: Tensor,
        rows: Tensor,
        theta: Tensor,
        counts: SparseRows,
    ) -> Tensor:
        d_logits, out = hidden @ weight.T, hidden.new_empty(len(hidden))
        d_theta, given = torch.empty_like(d_logits), (counts.indptr, counts.feature, counts.values)
        kernels.negative_binomial(*arrays(*given, d_logits, levels, rows, theta, out, d_theta))
        ctx.save_for_backward(hidden, weight, rows, d_logits, d_theta)
        ctx.n_levels = len(levels)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, rows, d_logits, d_theta = ctx.saved_tensors
        needs, column = ctx.needs_input_grad, grad[:, None]
        by_row = grad.new_zeros(ctx.n_levels, len(grad)).scatter_(0, rows[None], grad[None])
        return (
            (d_logits @ weight).mul_(column) if needs[0] else None,
            d_logits.T @ (hidden * column) if needs[1] else None,
            by_row @ d_logits if needs[2] else None,
            None,
            grad.contiguous() @ d_theta if needs[4] else None,
            None,
        )


class _FusedMixture(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, back: Tensor, gap: Tensor, logits: Tensor, log_theta: Tensor, x: Tensor, *observed: Tensor
    ) -> Tensor:
        out, grads, theta = x.new_empty(len(x)), x.new_empty(len(x), 4, x.shape[1]), log_theta.exp()
        of_theta = torch.stack([log_theta, theta, theta.lgamma(), theta.digamma()])
        kernels.mixture(*arrays(x, back, gap, logits, *observed, of_theta, out, grads))
        ctx.save_for_backward(grads)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *grads, for_theta = (ctx.saved_tensors[0] * grad[:, None, None]).unbind(1)
        return *grads, for_theta.sum(0), None, None, None


class _FusedBernoulli(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor, ones: SparseRows
    ) -> Tensor:
        out, seen = logits.new_empty(len(logits)), torch.zeros(logits.T.shape, dtype=torch.uint8)
        given = logits.T.contiguous(), bias, log_cell.exp(), log_region.exp(), seen
        kernels.bernoulli(*arrays(ones.indptr, ones.feature, *given, out))
        ctx.save_for_backward(*given)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, *rest = grads = [part.new_empty(part.shape) for part in ctx.saved_tensors[:4]]
        kernels.bernoulli_backward(*arrays(*ctx.saved_tensors, grad, *grads))
        return d_logits.T, *rest, None
