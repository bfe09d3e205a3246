"""The first test: whether the groups differ."""

import numpy as np
from scipy.special import stdtr

from networkvi.explain._tally import Side

_MIN_VARIANCE = 1e-10  # Rounding must not pass for a difference in a constant term.


def between_cells(first: Side, second: Side) -> np.ndarray:
    """Two-sided p-values with cells as replicates: the larger of Welch's and Student's.

    A term of rare genes is skewed. In a small group that misleads Welch's test when no cell has the genes,
    and Student's when one does.
    """
    (n1, v1), (n2, v2) = ((side.n_cells[0], side.spread[0] + _MIN_VARIANCE) for side in (first, second))
    effect = first.activity[0] - second.activity[0]
    pooled = ((n1 - 1) * v1 + (n2 - 1) * v2) / (n1 + n2 - 2) * (1 / n1 + 1 / n2)
    welch = _two_sided(effect, v1 / n1 + v2 / n2, _welch_df(v1, n1, v2, n2))
    return np.maximum(welch, _two_sided(effect, pooled, n1 + n2 - 2))


def between_samples(first: Side, second: Side) -> np.ndarray:
    """Two-sided p-values with samples as replicates, by the t-test for partly overlapping samples.

    It is the paired test when every sample is on both sides, and Welch's when none is.
    """
    _, rows1, rows2 = np.intersect1d(first.samples, second.samples, return_indices=True)
    n1, n2, n_pairs = len(first.samples), len(second.samples), len(rows1)
    v1, v2 = (side.activity.var(0, ddof=1) + _MIN_VARIANCE for side in (first, second))
    variance, df = v1 / n1 + v2 / n2, _welch_df(v1, n1, v2, n2)
    # Two pairs always correlate perfectly, which says nothing about the unpaired samples.
    if n_pairs > 2 or n_pairs == n1 == n2:
        a, b = first.activity[rows1], second.activity[rows2]
        scale = np.sqrt((a.var(0, ddof=1) + _MIN_VARIANCE) * (b.var(0, ddof=1) + _MIN_VARIANCE))
        correlation = ((a - a.mean(0)) * (b - b.mean(0))).sum(0) / (n_pairs - 1) / scale
        variance = variance - 2 * correlation * np.sqrt(v1 * v2) * n_pairs / (n1 * n2)
        df = n_pairs - 1 + (df - n_pairs + 1) * (n1 + n2 - 2 * n_pairs) / (n1 + n2)
    # A few samples can agree by chance, but their means are never surer than their cells allow.
    floor = sum((side.spread / side.n_cells).sum(0) / len(side.samples) ** 2 for side in (first, second))
    effect = first.activity.mean(0) - second.activity.mean(0)
    return _two_sided(effect, np.maximum(variance, floor + _MIN_VARIANCE), df)


def _welch_df(v1: np.ndarray, n1: np.ndarray | int, v2: np.ndarray, n2: np.ndarray | int) -> np.ndarray:
    return (v1 / n1 + v2 / n2) ** 2 / ((v1 / n1) ** 2 / (n1 - 1) + (v2 / n2) ** 2 / (n2 - 1))


def _two_sided(effect: np.ndarray, variance: np.ndarray, df: np.ndarray) -> np.ndarray:
    return 2 * stdtr(df, -np.abs(effect) / np.sqrt(variance))
