"""A CPU kernel that gives the mixture of two negative binomials and its derivatives in one pass."""

from typing import Any

import numpy as np
from numba import prange

from networkvi._jit import kernel
from networkvi.nn._threads import parallel_kernel
from networkvi.nn._vector_maths import F32, exp, log, log1p

Array = np.ndarray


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


@parallel_kernel
def mixture(
    counts: Array, back: Array, fore: Array, logits: Array, log_theta: Array, theta: Array, out: Array
) -> None:
    """`out` gets the log-probabilities, then the derivatives for `back`, `fore`, `logits` and `log_theta`.

    The terms of `theta` alone are left out.
    """
    for c in prange(len(counts)):
        each, d_back, d_fore, d_logits, d_theta = out[0, c], out[1, c], out[2, c], out[3, c], out[4, c]
        own, low, high, odds = counts[c], back[c], fore[c], logits[c]
        # Short loops, because one that touches many arrays is not vectorised.
        for f in range(len(own)):
            a, a_product, a_series, d_theta[f] = _shifted(own[f] + theta[f])
            b, b_product, b_series, _ = _shifted(own[f] + F32(1))
            excess = theta[f] - F32(1)
            steps = _log_ratio(b_product, a_product) + a_series - b_series
            each[f] = (b - F32(4.5)) * _log_ratio(a, b) + excess * (log(a) - F32(1)) + steps
        first, second, first_up, second_up = np.empty((4, len(own)), np.float32)
        for f in range(len(own)):
            first[f], first_up[f], d_back[f] = _component(own[f], theta[f], low[f] - log_theta[f])
        for f in range(len(own)):
            second[f], second_up[f], d_fore[f] = _component(own[f], theta[f], high[f] - log_theta[f])
        for f in range(len(own)):
            gap = second[f] + odds[f] - first[f]
            small, prior = exp(-abs(gap)), exp(-abs(odds[f]))
            best = second[f] + odds[f] if gap > 0 else first[f]
            each[f] += best + log1p(small) - max(odds[f], F32(0)) - log1p(prior)
            first[f] = (F32(1) if gap > 0 else small) / (F32(1) + small)
            d_logits[f] = first[f] - (F32(1) if odds[f] > 0 else prior) / (F32(1) + prior)
        for f in range(len(own)):
            is_fore = first[f]
            d_back[f] *= F32(1) - is_fore
            d_fore[f] *= is_fore
            up = first_up[f] + is_fore * (second_up[f] - first_up[f])
            d_theta[f] = theta[f] * (d_theta[f] - up) - d_back[f] - d_fore[f]
