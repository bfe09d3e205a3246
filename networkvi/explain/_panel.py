"""The second test on a panel, whose genes are too few for random sets to give a small p-value.

Its evidence comes from the replicates instead: the term must differ by more than the panel's other genes do.
"""

import numpy as np
import scipy.sparse as sp

from networkvi.explain._contrast import Contrast
from networkvi.explain._difference import Estimate, estimate
from networkvi.explain._enrichment import bins_of, smallest


def between_samples(
    contrast: Contrast,
    members: sp.csr_matrix,
    means: np.ndarray,
    spread: np.ndarray,
    way: np.ndarray,
    *,
    drop: bool,
) -> np.ndarray:
    """Two-sided p-values of each term's standardised genes, less the mean of the genes of like expression.

    `means` and `spread` are replicates × genes. A term that moves against `way` gets 1. With `drop`, its
    strongest gene does not count.
    """
    # Samples respond by a fold, whatever their level, and the square root evens that out.
    means, spread = np.sqrt(means.clip(min=0)), spread / (4 * means.clip(min=0) + 1e-3)
    # The variance under the null hypothesis, effect included, so that the weights favour no outcome.
    variance = contrast.null_variance(means)
    scale = 1 / np.sqrt(variance + np.quantile(variance, 0.25) + 1e-12)
    scaled, bins = means * scale, bins_of(means.mean(0))
    in_bin = np.eye(bins.max() + 1)[bins]
    scaled -= (scaled @ (in_bin / in_bin.sum(0)))[:, bins]
    members = members.astype(np.float64)
    if drop:
        push = (
            np.repeat(way, np.diff(members.indptr))
            * members.data
            * (contrast.weights @ scaled)[members.indices]
        )
        members.data[smallest(members.indptr, -push, 1)[:, 0]] = 0
    found = estimate(contrast, scaled @ members.T, (spread * scale**2) @ abs(members).T)
    return np.where(found.effect * way > 0, found.pvalues(), 1)


def between_cells(parts: sp.csr_matrix, change: np.ndarray, sd: np.ndarray, first: Estimate) -> np.ndarray:
    """The first test again, on what is left without the strongest gene and the shift that all genes share."""
    own = 1 - np.divide(np.median(change / sd) * sd, change, out=np.zeros(len(sd)), where=change != 0)
    whole = parts.sum(1).A1
    shares = sp.diags(np.divide(1, whole, out=np.zeros(len(whole)), where=whole != 0)) @ parts
    left = [each.sum(1).A1 - each.max(1).toarray().ravel() for each in (shares, shares @ sp.diags(own))]
    return first.pvalues(np.minimum(*left).clip(0, 1))
