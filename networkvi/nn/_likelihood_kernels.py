"""CPU kernels that give each likelihood and its derivatives in one pass.

libm's exp and log1p are scalar calls. The series here vectorise, and are good to about 1e-6.
"""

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
MAX_LOG_MEAN = 15.0
MAX_PROBABILITY = 1 - 2.0**-20
_SMALL_COUNT = 12  # Up to here a product is cheaper than log-gamma.
_HUGE = F32(1e38)
_RUN = 256  # Peaks that share one partial sum, whatever the number of threads.

_intrinsic: Any = intrinsic  # Its signature drops the typing context, which mypy cannot see.


@_intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda c, b, s, args: b.bitcast(
        args[0], c.get_value_type(types.float32)
    )


@_intrinsic
def _as_bits(_: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda c, b, s, args: b.bitcast(args[0], c.get_value_type(types.int32))


@kernel
def exp(x: Any) -> Any:
    x = F32(-80) if x < F32(-80) else (F32(80) if x > F32(80) else x)
    n = np.floor(x * F32(1 / math.log(2)) + F32(0.5))
    r = x - n * F32(math.log(2))
    series = F32(1 / 6) + r * (F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720)))
    series = F32(1) + r * (F32(1) + r * (F32(0.5) + r * series))
    return series * _as_float(np.int32((np.int32(n) + 127) << 23))


@kernel
def log1p(x: Any) -> Any:
    # 1 + x = m * 2**n with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
    bits = _as_bits(F32(1) + x)
    n = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    excess = x if n == 0 else _as_float(np.int32(bits - (n << 23))) - F32(1)
    s = excess / (excess + F32(2))
    square = s * s
    series = F32(2) + square * (F32(2 / 3) + square * (F32(2 / 5) + square * F32(2 / 7)))
    return F32(n) * F32(math.log(2)) + s * series + F32(0) * x  # The last term passes a NaN on.


@kernel
def log(x: Any) -> Any:
    """For `x` of 1 or more."""
    return log1p(x - F32(1))


@kernel
def _digamma(x: float) -> float:
    shift = 0.0
    while x < 6:
        shift -= 1 / x
        x += 1
    square = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))


@kernel
def _ordered(bits: Any) -> Any:
    """A float's bits as an integer that sorts as the float does; and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel
def _nb_cell(
    d_logits: Array, levels: Array, theta: Array, feature: Array, counts: Array, d_theta: Array
) -> float:
    # The greatest logit is sought among integers of the same order, because that loop is vectorised.
    n_features, top = len(d_logits), np.int32(-(2**31))
    for f in range(n_features):
        d_logits[f] += levels[f]
        top = max(top, _ordered(_as_bits(d_logits[f])))
    peak, total, depth = _as_float(_ordered(top)), F32(0), F32(0)
    for f in range(n_features):
        d_logits[f] = exp(d_logits[f] - peak)
        total += d_logits[f]
    for k in range(len(counts)):
        depth += counts[k]
    factor = depth / total

    # At a zero count the log-gamma terms cancel, so every feature is first taken as zero.
    zeros, pull = F32(0), F32(0)
    for f in range(n_features):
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
    for f in range(n_features):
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
    products: Array,
    levels: Array,
    rows: Array,
    theta: Array,
    out: Array,
    d_theta: Array,
) -> None:
    """Softmax, log-likelihood and both derivatives. That for the logits overwrites `products`."""
    for c in prange(len(products)):
        a, b = indptr[c], indptr[c + 1]
        out[c] = _nb_cell(products[c], levels[rows[c]], theta, feature[a:b], counts[a:b], d_theta[c])


@kernel
def _log_ratio(a: Any, b: Any) -> Any:
    """log(a / b), with its digits kept where the two are near."""
    return log1p((a - b) / b) if a > b else -log1p((b - a) / a)


@kernel
def _shifted(y: Any) -> tuple[Any, Any, Any, Any]:
    """With w = y + 4: w; y(y+1)(y+2)(y+3) / w⁴; Stirling's series at w; and the digamma of y."""
    far = y + F32(4)
    inverse = F32(1) / far
    square = inverse * inverse
    low, high = y * inverse * (y + F32(1)) * inverse, (y + F32(2)) * inverse * (y + F32(3)) * inverse
    steps = ((y + y + F32(1)) / low + (y + y + F32(5)) / high) * square
    series = inverse * (F32(1 / 12) - square * (F32(1 / 360) - square * F32(1 / 1260)))
    slope = F32(0.5) * inverse + square * (F32(1 / 12) - square * (F32(1 / 120) - square * F32(1 / 252)))
    return far, low * high, series, log(far) - slope - steps


@kernel
def _component(x: Any, theta: Any, log_odds: Any) -> tuple[Any, Any, Any]:
    """For log(mean / theta): the log-probability less its binomial, log(1 + odds), and the slope."""
    small = exp(-abs(log_odds))
    rest = log1p(small)
    up, down = max(log_odds, F32(0)) + rest, max(-log_odds, F32(0)) + rest
    share = (F32(1) if log_odds > 0 else small) / (F32(1) + small)
    return -x * down - theta * up, up, x - (x + theta) * share


@kernel
def _mixture_cell(
    own: Array, back: Array, gap: Array, odds: Array, level: Any, mask: Array, of_theta: Array, grads: Array
) -> Any:
    log_theta, theta, log_gamma, digamma = of_theta[0], of_theta[1], of_theta[2], of_theta[3]
    d_back, d_gap, d_logits, d_theta = grads[0], grads[1], grads[2], grads[3]
    work, most, total = np.empty((7, len(own)), np.float32), F32(MAX_LOG_MEAN), F32(0)
    each, first, second, first_up, second_up = work[0], work[1], work[2], work[3], work[4]
    fore, slope = work[5], work[6]
    # Short loops, because one that touches many arrays is not vectorised.
    for f in range(len(own)):
        a, a_product, a_series, d_theta[f] = _shifted(own[f] + theta[f])
        b, b_product, b_series, _ = _shifted(own[f] + F32(1))
        excess = theta[f] - F32(1)
        steps = _log_ratio(b_product, a_product) + a_series - b_series
        each[f] = (b - F32(4.5)) * _log_ratio(a, b) + excess * (log(a) - F32(1)) + steps
    for f in range(len(own)):
        small = exp(-abs(gap[f]))
        fore[f] = back[f] + max(gap[f], F32(0)) + log1p(small)
        slope[f] = (F32(1) if gap[f] > 0 else small) / (F32(1) + small)
    for f in range(len(own)):
        log_odds = (most if back[f] > most else back[f]) + level - log_theta[f]
        first[f], first_up[f], d_back[f] = _component(own[f], theta[f], log_odds)
    for f in range(len(own)):
        log_odds = (most if fore[f] > most else fore[f]) + level - log_theta[f]
        second[f], second_up[f], d_gap[f] = _component(own[f], theta[f], log_odds)
    for f in range(len(own)):
        lead = second[f] + odds[f] - first[f]
        small, prior = exp(-abs(lead)), exp(-abs(odds[f]))
        best = second[f] + odds[f] if lead > 0 else first[f]
        each[f] += best + log1p(small) - max(odds[f], F32(0)) - log1p(prior)
        first[f] = (F32(1) if lead > 0 else small) / (F32(1) + small)
        d_logits[f] = first[f] - (F32(1) if odds[f] > 0 else prior) / (F32(1) + prior)
    for f in range(len(own)):
        is_fore = first[f]
        d_back[f] *= F32(1) - is_fore
        d_gap[f] *= is_fore
        up = first_up[f] + is_fore * (second_up[f] - first_up[f])
        d_theta[f] = theta[f] * (d_theta[f] - up - digamma[f]) - d_back[f] - d_gap[f]
    for f in range(len(own)):
        d_fore = F32(0) if fore[f] > most else d_gap[f] * mask[f]
        d_back[f] = (F32(0) if back[f] > most else d_back[f] * mask[f]) + d_fore
        d_gap[f] = d_fore * slope[f]
    for f in range(len(own)):
        d_logits[f] *= mask[f]
        d_theta[f] *= mask[f]
        total += (each[f] - log_gamma[f]) * mask[f]
    return total


@parallel_kernel
def mixture(
    counts: Array,
    back: Array,
    gap: Array,
    logits: Array,
    level: Array,
    mask: Array,
    of_theta: Array,
    out: Array,
    grads: Array,
) -> None:
    """Each cell's log-likelihood, and in `grads` its derivatives for `back`, `gap`, `logits` and log theta.

    `of_theta` holds the logarithm of theta, itself, and its log-gamma and digamma.
    """
    for c in prange(len(counts)):
        measured = mask[np.int64(c) % len(mask)]
        out[c] = _mixture_cell(
            counts[c], back[c], gap[c], logits[c], level[c, 0], measured, of_theta, grads[c]
        )


@parallel_kernel
def bernoulli(
    indptr: Array,
    peak: Array,
    logits: Array,
    bias: Array,
    cell: Array,
    region: Array,
    seen: Array,
    out: Array,
) -> None:
    """Each cell's log-likelihood. `seen` gets a 1 for each stored entry.

    Cells are last, which halves the time of the product before.
    """
    n_peaks, n_cells = logits.shape
    scale, flat, is_seen = cell * F32(MAX_PROBABILITY), logits.reshape(-1), seen.reshape(-1)
    for c in range(n_cells):
        for f in peak[indptr[c] : indptr[c + 1]]:
            seen[f, c] = 1
    sums = np.zeros((-(-n_peaks // _RUN), n_cells), np.float32)
    for run in prange(len(sums)):
        total = np.zeros(n_cells, np.float32)
        for f in range(run * _RUN, min((run + 1) * _RUN, n_peaks)):
            at, shift, factor = np.uint64(f * n_cells), bias[f], region[f]
            for c in range(np.uint64(n_cells)):
                # The odds of seeing the peak are top to rest.
                top = scale[c] * factor
                rest = F32(1) - top + exp(-flat[at + c] - shift)
                against = (rest if is_seen[at + c] else top) / (top if is_seen[at + c] else rest)
                total[c] -= log1p(_HUGE if against > _HUGE else against)
        sums[run] = total
    out[:] = sums.astype(np.float64).sum(0)


@parallel_kernel
def bernoulli_backward(
    logits: Array,
    bias: Array,
    cell: Array,
    region: Array,
    seen: Array,
    grad: Array,
    d_logits: Array,
    d_bias: Array,
    d_cell: Array,
    d_region: Array,
) -> None:
    """The gradients for the logits, their bias and the log of either factor."""
    n_peaks, n_cells = logits.shape
    scale, flat, is_seen = cell * F32(MAX_PROBABILITY), logits.reshape(-1), seen.reshape(-1)
    sums, d_flat = np.zeros((-(-n_peaks // _RUN), n_cells), np.float32), d_logits.reshape(-1)
    for run in prange(len(sums)):
        total = np.zeros(n_cells, np.float32)
        for f in range(run * _RUN, min((run + 1) * _RUN, n_peaks)):
            at, shift, factor = np.uint64(f * n_cells), bias[f], region[f]
            for_bias, for_region = F32(0), F32(0)
            for c in range(np.uint64(n_cells)):
                closed, top = exp(-flat[at + c] - shift), scale[c] * factor
                against = -top / (F32(1) - top + closed)
                d_log_p = grad[c] * (F32(1) if is_seen[at + c] else against)
                d_flat[at + c] = d_logit = d_log_p * closed / (F32(1) + closed)
                total[c] += d_log_p
                for_bias += d_logit
                for_region += d_log_p
            d_bias[f], d_region[f] = for_bias, for_region
        sums[run] = total
    d_cell[:] = sums.sum(0)
