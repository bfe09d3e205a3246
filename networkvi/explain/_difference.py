"""The first test: whether the groups differ."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtr, stdtrit

from networkvi.explain._contrast import Contrast

_MIN_VARIANCE = 1e-10  # Rounding must not pass for a difference in a constant score.
_MAX_PRIOR_DF = (
    10.0  # Terms overlap, so their variances say less about each other than their number suggests.
)
_MIN_SCORES = 4
_MIN_FOR_TREND = 30


class Estimate(NamedTuple):
    """Each score's effect, its standard error, and the degrees of freedom of their ratio."""

    effect: np.ndarray
    error: np.ndarray
    df: np.ndarray

    def pvalues(self, share: np.ndarray | float = 1.0) -> np.ndarray:
        """Two-sided, for this share of the effect."""
        return 2 * stdtr(self.df, -np.abs(self.effect * share) / self.error)

    def interval(self) -> dict[str, np.ndarray]:
        """The columns of the 95% confidence interval."""
        df, place = np.unique(self.df.round(2), return_inverse=True)
        margin = stdtrit(df, 0.975)[place] * self.error
        return {"ci_low": self.effect - margin, "ci_high": self.effect + margin}


def estimate(
    contrast: Contrast, means: np.ndarray, spread: np.ndarray, *, moderated: bool = True
) -> Estimate:
    """The contrast in replicates × scores, given each one's mean and the variance between its cells."""
    noise = (spread + _MIN_VARIANCE) / contrast.n_cells[:, None]
    if contrast.of_cells:
        return _between_cells(contrast, means, noise)
    rotated, fits = contrast.rotated(means), contrast.fits
    squares = np.stack([fit.residual_squares(rotated) + _MIN_VARIANCE for fit in fits])
    # For each score, the size of the samples' random effect is that of the greatest restricted likelihood.
    best = (fits[0].df * np.log(squares) + np.array([[fit.log_det] for fit in fits])).argmin(0)
    unscaled = np.array([fit.unscaled / fit.df for fit in fits])
    variance = squares[best, np.arange(len(best))] * unscaled[best]
    weights = contrast.unrotated(np.stack([fit.weights for fit in fits], axis=1))[:, best]
    df = contrast.df
    if moderated:
        floor = (np.square(weights) * noise).sum(0)
        variance, df = _moderate(variance, df, floor)
        # A few samples can agree by chance, but their means are never surer than their cells allow.
        variance = np.maximum(variance, floor)
    return Estimate((weights * means).sum(0), np.sqrt(variance), np.full(len(best), df))


def _between_cells(contrast: Contrast, means: np.ndarray, noise: np.ndarray) -> Estimate:
    """With cells as replicates: the more cautious of Welch's and Student's tests.

    A term of rare genes is skewed. In a small group that misleads Welch's test when no cell has the genes,
    and Student's when one does.
    """
    (fit,), n_cells = contrast.fits, contrast.n_cells[:, None]
    effect, parts = fit.weights @ means, np.square(fit.weights)[:, None] * noise
    welch = Estimate(effect, np.sqrt(parts.sum(0)), parts.sum(0) ** 2 / (parts**2 / (n_cells - 1)).sum(0))
    pooled = ((noise * n_cells * (n_cells - 1)).sum(0) + fit.residual_squares(means)) / fit.df * fit.unscaled
    student = Estimate(effect, np.sqrt(pooled), np.full(len(effect), float(fit.df)))
    p, q = welch.pvalues(), student.pvalues()
    is_welch = np.where(p == q, welch.error > student.error, p > q)
    return Estimate(*(np.where(is_welch, a, b) for a, b in zip(welch, student, strict=True)))


def _moderate(variance: np.ndarray, df: float, floor: np.ndarray) -> tuple[np.ndarray, float]:
    """Smyth's empirical Bayes: each variance moves toward those of scores with like noise between cells."""
    varies = (floor > 10 * _MIN_VARIANCE) & (variance > 10 * _MIN_VARIANCE)
    if (n_scores := int(varies.sum())) < _MIN_SCORES:
        return variance, df
    x, y = np.log(floor[varies]), np.log(variance[varies]) - digamma(df / 2) + np.log(df / 2)
    slope = 1.0
    if n_scores >= _MIN_FOR_TREND and x.var() > 0:
        slope = np.clip(np.cov(x, y)[0, 1] / x.var(ddof=1), 0, 2)
    rest = y - slope * x
    excess, prior_df = rest.var(ddof=1) - polygamma(1, df / 2), np.clip(n_scores / 8, 2, _MAX_PRIOR_DF)
    if polygamma(1, prior_df / 2) < excess:
        prior_df = brentq(lambda value: polygamma(1, value / 2) - excess, 1e-3, prior_df)
    prior = floor**slope * np.exp(rest.mean() + digamma(prior_df / 2) - np.log(prior_df / 2))
    return (prior_df * prior + df * variance) / (prior_df + df), df + prior_df
