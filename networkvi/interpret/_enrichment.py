"""The second test: does a term change more than gene sets matched for size and expression?"""

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

_GENES_PER_BIN = 100
_MAX_BINS = 30
_TILTS = np.geomspace(1e-4, 1e3, 200)


def enrichment(members: sp.csr_matrix, change: np.ndarray, level: np.ndarray) -> np.ndarray:
    """For each term, the normal score of its rise against random gene sets, without its strongest gene.

    A random set replaces each remaining gene by one of like `level`. The tail of its summed `change` comes from
    the saddlepoint approximation. That needs no draws, and holds for skewed changes where a normal curve would
    make a hit of any set with two strong genes.

    Parameters
    ----------
    members
        Terms × genes, boolean, with no empty row.
    change, level
        Each gene's difference between the groups, and its mean in them.
    """
    n_bins = int(np.clip(len(level) // _GENES_PER_BIN, 1, _MAX_BINS))
    # Equal levels share a bin, so that the order of genes does not matter.
    bins = np.searchsorted(np.sort(level), level) * n_bins // len(level)
    bins = np.unique(bins, return_inverse=True)[1]
    excess = change - (np.bincount(bins, change) / np.bincount(bins))[bins]
    if not excess.any():
        return np.zeros(members.shape[0])
    excess = excess / excess.std()

    order = np.argsort(excess, kind="stable")
    rank = np.argsort(order)
    strongest = order[np.maximum.reduceat(rank[members.indices], members.indptr[:-1])]
    in_bin = np.eye(bins.max() + 1)[bins]
    counts, total = members @ in_bin - in_bin[strongest], members @ excess - excess[strongest]

    cumulants = np.stack([_cumulants(excess[bins == b]) for b in range(bins.max() + 1)], axis=1)
    return np.sign(total) * np.where(
        total > 0, *(_score(np.abs(total), *(counts @ side)) for side in (cumulants[:3], cumulants[3:]))
    )


def _cumulants(values: np.ndarray) -> np.ndarray:
    """The cumulant generating function and two derivatives at each tilt; then the same for `-values`."""
    rows = []
    for signed in (values, -values):
        tilted = _TILTS[:, None] * signed
        weights = softmax(tilted, axis=1)
        mean = weights @ signed
        log_mean = tilted.max(1) - np.log(weights.max(1) * len(signed))
        rows += [log_mean, mean, (weights * (signed - mean[:, None]) ** 2).sum(1)]
    return np.stack(rows)


def _score(total: np.ndarray, k0: np.ndarray, k1: np.ndarray, k2: np.ndarray) -> np.ndarray:
    """Barndorff-Nielsen's r*, between the two tilts whose means lie around each total."""
    rows = np.arange(len(total))[:, None]
    around = (k1 < total[:, None]).sum(1).clip(1, len(_TILTS) - 1)[:, None] + [-1, 0]
    tilt, (k0, k1, k2) = _TILTS[around], (k[rows, around] for k in (k0, k1, k2))
    w = np.sqrt((2 * (tilt * k1 - k0)).clip(min=1e-18))
    # At the greatest possible total the variance vanishes; the chance of that total is exp(-w²/2).
    u = np.maximum(tilt * np.sqrt(k2), np.minimum(w, 0.4))
    score = w + np.log(u / w) / w
    share = ((total - k1[:, 0]) / (k1[:, 1] - k1[:, 0]).clip(min=1e-300)).clip(0, 1)
    return np.where(k1[:, 1] > 0, score[:, 0] + share * (score[:, 1] - score[:, 0]), 0)
