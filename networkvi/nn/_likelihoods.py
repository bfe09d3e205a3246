"""Log-likelihoods of each cell. For sparse counts, the costly terms are evaluated only where there is one."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from networkvi.nn._backend import backend
from networkvi.nn._bags import log_zero_and_count
from networkvi.nn._plain import at_least_float32, mean_counts, nb_parts
from networkvi.nn._rna_kernels import MIN_MEAN
from networkvi.nn._sparse_rows import SparseRows

Counts = SparseRows | Tensor
"""Cells × features. Dense counts need `fixed_shapes`."""


def negative_binomial(counts: Counts, logits: Tensor, theta: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`, with inverse dispersion `theta`."""
    logits = at_least_float32(logits)
    return backend(logits).negative_binomial(logits, theta, counts)


def zero_inflated(counts: Counts, logits: Tensor, theta: Tensor, dropout_logits: Tensor) -> Tensor:
    """:func:`negative_binomial`, with each count set to zero with probability `sigmoid(dropout_logits)`."""
    logits, dropout_logits = at_least_float32(logits), at_least_float32(dropout_logits)
    if isinstance(counts, Tensor):
        zeros, added = log_zero_and_count(counts, logits, theta)
        each = torch.where(counts > 0, zeros + added, torch.logaddexp(dropout_logits, zeros))
        return (each + logsigmoid(-dropout_logits)).sum(1)
    zeros, added = nb_parts(counts, logits, theta)
    either = torch.logaddexp(dropout_logits, zeros)
    added = added + (zeros - either)[counts.cell, counts.feature]
    return (either + logsigmoid(-dropout_logits)).sum(1) + counts.sum_by_cell(added)


def poisson(counts: Counts, logits: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`."""
    if isinstance(counts, Tensor):
        mean = at_least_float32(logits).softmax(1) * counts.sum(1, keepdim=True) + MIN_MEAN
        return (counts * mean.log() - torch.lgamma(counts + 1) - counts).sum(1)
    x, stored = counts.values, mean_counts(counts, logits)[counts.cell, counts.feature] + MIN_MEAN
    return counts.sum_by_cell(x * torch.log(stored) - torch.lgamma(x + 1) - x)


def negative_binomial_mixture(
    x: Tensor, log_background: Tensor, log_foreground: Tensor, log_theta: Tensor, foreground_logits: Tensor
) -> Tensor:
    """Dense counts from a background or a foreground of one dispersion, `(n_cells, n_features)`."""
    given = log_background, log_foreground, foreground_logits, log_theta, x
    return backend(*given).mixture(*given)


def bernoulli(ones: Counts, logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor) -> Tensor:
    """Peaks seen with probability `sigmoid(logits + bias)` times a cell's and a region's factor up to 1."""
    logits = at_least_float32(logits)
    return backend(logits).bernoulli(logits, bias, at_least_float32(log_cell), log_region, ones)
