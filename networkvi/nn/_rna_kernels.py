"""A CPU kernel that gives the negative binomial and its derivatives in one pass over each cell."""

import math
from typing import Any

import numpy as np
from numba import prange

from networkvi._jit import kernel
from networkvi.nn._threads import parallel_kernel
from networkvi.nn._vector_maths import F32, exp, log1p

Array = np.ndarray

MIN_MEAN = 1e-8
_SMALL_COUNT = 12  # Up to here a product is cheaper than log-gamma.


@kernel
def _digamma(x: float) -> float:
    shift = 0.0
    while x < 6:
        shift -= 1 / x
        x += 1
    square = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@kernel
def _nb_cell(
    logits: Array, peak: Any, theta: Array, feature: Array, counts: Array, d_logits: Array, d_theta: Array
) -> float:
    total = F32(0)
    for f in range(len(logits)):
        d_logits[f] = exp(logits[f] - peak)
        total += d_logits[f]
    factor = counts.sum() / total

    # At a zero count the log-gamma terms cancel, so every feature is first taken as zero.
    zeros, pull = F32(0), F32(0)
    for f in range(len(logits)):
        mean = d_logits[f] * factor
        log_ratio, share = log1p(mean / theta[f]), mean / (mean + theta[f])
        zeros -= theta[f] * log_ratio
        d_theta[f] = share - log_ratio
        pull -= theta[f] * share

    result, product = float(zeros), 1.0
    extra = np.empty(len(counts), np.float32)
    for k in range(len(counts)):
        f, x = feature[k], float(counts[k])
        mean, size = float(d_logits[f] * factor) + MIN_MEAN, float(theta[f])
        inverse = 1 / (mean + size)
        if x <= _SMALL_COUNT and x == int(x):
            rising, slope, rest = 1.0, 0.0, 1.0
            for i in range(int(x)):
                slope = slope * (size + i) + rising
                rising *= size + i
                rest *= mean * inverse / (i + 1)
            product *= rising * rest
            slope /= rising
            if not 1e-100 < product < 1e100:
                result, product = result + math.log(product), 1.0
        else:
            result += (
                math.lgamma(x + size) - math.lgamma(size) - math.lgamma(x + 1) + x * math.log(mean * inverse)
            )
            slope = _digamma(x + size) - _digamma(size)
        d_theta[f] += slope - x * inverse
        extra[k] = x * size * inverse * (1 - MIN_MEAN / mean)
        pull += extra[k]

    pull /= total
    for f in range(len(logits)):
        mean = d_logits[f] * factor
        d_logits[f] = -theta[f] * mean / (mean + theta[f]) - d_logits[f] * pull
    for k in range(len(counts)):
        d_logits[feature[k]] += extra[k]
    return result + math.log(product)


@parallel_kernel
def negative_binomial(
    indptr: Array,
    feature: Array,
    counts: Array,
    logits: Array,
    peak: Array,
    theta: Array,
    out: Array,
    d_logits: Array,
    d_theta: Array,
) -> None:
    """Softmax, log-likelihood and both derivatives. `peak` is each cell's greatest logit."""
    for c in prange(len(logits)):
        a, b = indptr[c], indptr[c + 1]
        out[c] = _nb_cell(logits[c], peak[c], theta, feature[a:b], counts[a:b], d_logits[c], d_theta[c])
