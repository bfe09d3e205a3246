"""CPU kernels that give a likelihood and its derivatives in one pass over each cell."""

import math
from typing import Any

import numpy as np
from numba import prange, types
from numba.extending import intrinsic

from networkvi._jit import kernel
from networkvi.nn._threads import parallel_kernel

Array = np.ndarray
F32 = np.float32

MIN_MEAN = 1e-8
MAX_PROBABILITY = 1 - 2.0**-20
_SMALL_COUNT = 12  # Up to here a product is cheaper than log-gamma.


_intrinsic: Any = intrinsic  # Its signature drops the typing context, which mypy cannot see.


@_intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda c, b, s, args: b.bitcast(
        args[0], c.get_value_type(types.float32)
    )


@_intrinsic
def _as_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda c, b, s, args: b.bitcast(args[0], c.get_value_type(types.int32))


# libm's exp and log are scalar calls. These series vectorise, and are good to about 1e-6.
@kernel
def _exp(x: Any) -> Any:
    x = F32(-80) if x < F32(-80) else (F32(80) if x > F32(80) else x)
    n = np.floor(x * F32(1 / math.log(2)) + F32(0.5))
    r = x - n * F32(math.log(2))
    series = F32(1 / 6) + r * (F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720)))
    series = F32(1) + r * (F32(1) + r * (F32(0.5) + r * series))
    return series * _as_float(np.int32((np.int32(n) + 127) << 23))


@kernel
def _log1p(x: Any) -> Any:
    # 1 + x = m * 2**n with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
    bits = _as_bits(F32(1) + x)
    n = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    excess = x if n == 0 else _as_float(np.int32(bits - (n << 23))) - F32(1)
    s = excess / (excess + F32(2))
    square = s * s
    series = F32(2) + square * (F32(2 / 3) + square * (F32(2 / 5) + square * F32(2 / 7)))
    return F32(n) * F32(math.log(2)) + s * series + F32(0) * x  # The last term passes a NaN on.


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
        d_logits[f] = _exp(logits[f] - peak)
        total += d_logits[f]
    factor = counts.sum() / total

    # At a zero count the log-gamma terms cancel, so every feature is first taken as zero.
    zeros, pull = F32(0), F32(0)
    for f in range(len(logits)):
        mean = d_logits[f] * factor
        log_ratio, share = _log1p(mean / theta[f]), mean / (mean + theta[f])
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


@kernel
def _bernoulli_cell(
    logits: Array, cell: Any, region: Array, ones: Array, d_logits: Array, d_factor: Array
) -> float:
    zeros = F32(0)
    scale = cell * F32(MAX_PROBABILITY)
    for f in range(len(logits)):
        openness = F32(1) / (F32(1) + _exp(-logits[f]))
        p = openness * scale * region[f]
        zeros += _log1p(-p)
        odds = p / (F32(1) - p)
        d_factor[f] = -odds
        d_logits[f] = odds * (openness - F32(1))
    result = float(zeros)
    for f in ones:
        openness = 1 / (1 + math.exp(-max(logits[f], -80.0)))
        p = openness * scale * region[f]
        result += math.log(p / (1 - p))
        d_factor[f], d_logits[f] = 1, 1 - openness
    return result


@parallel_kernel
def bernoulli(
    indptr: Array,
    feature: Array,
    logits: Array,
    cell: Array,
    region: Array,
    out: Array,
    d_logits: Array,
    d_factor: Array,
) -> None:
    """Log-likelihood, and its derivatives for the logits and for the log of either factor."""
    for c in prange(len(logits)):
        ones = feature[indptr[c] : indptr[c + 1]]
        out[c] = _bernoulli_cell(logits[c], cell[c], region, ones, d_logits[c], d_factor[c])
