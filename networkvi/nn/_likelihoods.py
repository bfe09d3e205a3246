"""Log-likelihoods of each cell. The costly terms are evaluated at non-zero counts only."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from networkvi.nn._backend import backend
from networkvi.nn._likelihood_kernels import MIN_MEAN
from networkvi.nn._plain import at_least_float32, log_binomial, mean_counts, nb_parts
from networkvi.nn._sparse_rows import SparseRows


def negative_binomial(counts: SparseRows, logits: Tensor, theta: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`, with inverse dispersion `theta`."""
    logits = at_least_float32(logits)
    return backend(logits).negative_binomial(logits, theta, counts)


def zero_inflated(counts: SparseRows, logits: Tensor, theta: Tensor, dropout_logits: Tensor) -> Tensor:
    """:func:`negative_binomial`, with each count set to zero with probability `sigmoid(dropout_logits)`."""
    zeros, added = nb_parts(counts, logits, theta)
    dropout_logits = at_least_float32(dropout_logits)
    either = torch.logaddexp(dropout_logits, zeros)
    added = added + (zeros - either)[counts.cell, counts.feature]
    return (either + logsigmoid(-dropout_logits)).sum(1) + counts.sum_by_cell(added)


def poisson(counts: SparseRows, logits: Tensor) -> Tensor:
    """Counts whose mean is the cell's total times `softmax(logits)`."""
    x, stored = counts.values, mean_counts(counts, logits)[counts.cell, counts.feature] + MIN_MEAN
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
    return mixed + logsigmoid(-foreground_logits) + theta * log_theta + log_binomial(x, theta)


def bernoulli(ones: SparseRows, logits: Tensor, log_cell: Tensor, log_region: Tensor) -> Tensor:
    """Peaks seen with probability `sigmoid(logits)` times a cell's and a region's factor, each at most 1."""
    logits = at_least_float32(logits)
    return backend(logits).bernoulli(logits, at_least_float32(log_cell), log_region, ones)
