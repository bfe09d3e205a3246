"""Whether a term changes more than gene sets matched for size and expression."""

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln, ndtri, softmax
from scipy.stats import rankdata

from networkvi._jit import kernel

_GENES_PER_BIN = 100
_MAX_BINS = 30
_N_FEW = np.array([2, 3, 5, 8])
_TILTS = np.geomspace(1e-3, 1e2, 120)


def bins_of(level: np.ndarray) -> np.ndarray:
    """Each gene's bin of like expression."""
    n_bins = int(np.clip(len(level) // _GENES_PER_BIN, 1, _MAX_BINS))
    # Equal levels share a bin, so that the order of genes does not matter.
    bins = np.searchsorted(np.sort(level), level) * n_bins // len(level)
    return np.unique(bins, return_inverse=True)[1]


def enrichment(members: sp.csr_matrix, change: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """For each term, the normal score of its rise against random gene sets, without its strongest gene.

    It is zero for a term that rises less than they do.

    Genes count by the normal score of their rank in `change`, and a random set replaces each by one of its
    bin. The tail of its sum comes from the saddlepoint approximation, which needs no draws and, unlike a
    normal curve, holds where the scores of one level are skewed.

    Parameters
    ----------
    members
        Terms × genes, boolean, with no empty row.
    change, bins
        Each gene's difference between the groups, and its bin of expression.
    """
    scores = ndtri(rankdata(change) / (len(change) + 1))
    excess = scores - (np.bincount(bins, scores) / np.bincount(bins))[bins]
    if excess.std() < 1e-9:
        return np.zeros(members.shape[0])
    excess = excess / excess.std()

    order = np.argsort(excess, kind="stable")
    rank = np.argsort(order)
    strongest = order[np.maximum.reduceat(rank[members.indices], members.indptr[:-1])]
    in_bin = np.eye(bins.max() + 1)[bins]
    counts, total = members @ in_bin - in_bin[strongest], members @ excess - excess[strongest]

    cumulants = np.stack([_cumulants(excess[bins == b]) for b in range(bins.max() + 1)], axis=1)
    result = np.zeros(len(total))
    rises = (total > 0) & counts.any(1)
    result[rises] = _score(total[rises], *(counts[rises] @ cumulants))
    return result.clip(min=0)


def _cumulants(values: np.ndarray) -> np.ndarray:
    """The cumulant generating function and its first two derivatives, at each tilt."""
    tilted = _TILTS[:, None] * values
    weights = softmax(tilted, axis=1)
    mean = weights @ values
    log_mean = tilted.max(1) - np.log(weights.max(1) * len(values))
    return np.stack([log_mean, mean, (weights * (values - mean[:, None]) ** 2).sum(1)])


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


def few_genes(members: sp.csr_matrix, size: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """A bound on the chance that a random set has its 2, 3, 5 or 8 strongest genes as high up as a term has.

    Genes are ranked by `size` against those of their bin, so that expression alone lifts none.
    """
    scores = np.zeros(len(size))
    for each in range(bins.max() + 1):
        own = size[bins == each]
        low, middle, high = np.quantile(own, [0.1, 0.5, 0.9])
        scores[bins == each] = (own - middle) / (high - low + 0.5 * size.std() + 1e-12)
    scores[size <= 0] = -np.inf
    rank = len(size) - np.searchsorted(np.sort(scores), scores)
    top = smallest(members.indptr, rank[members.indices].astype(np.float64), _N_FEW[-1])[:, _N_FEW - 1]
    n_genes, ranks = np.diff(members.indptr)[:, None].clip(min=_N_FEW), rank[members.indices[top]]
    chance = _log_choose(n_genes) + _log_choose(ranks.clip(min=_N_FEW)) - _log_choose(len(size))
    return (len(_N_FEW) * np.exp(np.where(top >= 0, chance, 0).min(1))).clip(max=1)


def _log_choose(n: np.ndarray | int) -> np.ndarray:
    return gammaln(n + 1) - gammaln(_N_FEW + 1) - gammaln(n - _N_FEW + 1)


@kernel
def smallest(indptr: np.ndarray, values: np.ndarray, n: int) -> np.ndarray:
    """For each row of a sparse matrix, the places of its `n` smallest values, in order; then -1."""
    places = np.full((len(indptr) - 1, n), -1)
    for row in range(len(places)):
        best = places[row]
        for at in range(indptr[row], indptr[row + 1]):
            slot = n
            while slot > 0 and (best[slot - 1] < 0 or values[at] < values[best[slot - 1]]):
                slot -= 1
                if slot + 1 < n:
                    best[slot + 1] = best[slot]
            if slot < n:
                best[slot] = at
    return places
