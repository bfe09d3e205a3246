"""The second test: whether a term's own genes carry its change. Three tests serve, and one is named."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln, ndtr, ndtri

from networkvi._jit import kernel
from networkvi.explain._difference import Estimate
from networkvi.explain._enrichment import bins_of, enrichment

MAX_PANEL = 500
"""With fewer genes than this, there is no background to speak of, and most genes were chosen to respond."""
_N_FEW = np.array([2, 3, 5, 8])
_SHARE_OF_FEW = 0.2  # Of the error rate; the test of the whole set has the rest.
_MIN_MARKER = 0.1  # Against the rest, in standard deviations of a gene's cells, ...
_MIN_EFFECT = 0.2  # ... and of a term's.
_TINY = 1e-300


class Genes(NamedTuple):
    """Each gene's change, its lower mean of the two sides, and its standard deviation between cells."""

    change: np.ndarray
    level: np.ndarray
    sd: np.ndarray


def standing_out(
    members: sp.csr_matrix, parts: sp.csr_matrix, genes: Genes, first: Estimate, *, against_rest: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's two-sided p-value in the direction of its effect, and the name of the test that gave it.

    `members` is terms × genes, with -1 for a repressed gene; `parts` holds each gene's part in the effect.
    """
    if len(genes.change) < MAX_PANEL:
        pvalues, names = _on_a_panel(parts, genes, first), np.full(len(first.effect), "panel", dtype=object)
    else:
        whole, few = np.ones((2, len(first.effect)))
        for way in (1, -1):
            if (chosen := way * first.effect > 0).any():
                signed = genes._replace(change=way * genes.change)
                whole[chosen], few[chosen] = _against_other_genes(members[chosen], signed, against_rest)
        whole, few = whole / (1 - _SHARE_OF_FEW), few / _SHARE_OF_FEW
        pvalues = np.minimum(whole, few).clip(max=1)
        names = np.array(["gene set", "few genes"], dtype=object)[(few < whole.clip(max=1)).astype(int)]
    return np.where(against_rest & (np.abs(first.effect) < _MIN_EFFECT), 1, pvalues), names


def normal_score(pvalues: np.ndarray) -> np.ndarray:
    """The size of the normal deviate that has this two-sided p-value."""
    return np.abs(ndtri(pvalues.clip(min=_TINY) / 2))


def _against_other_genes(members: sp.csr_matrix, genes: Genes, against_rest: bool) -> tuple[np.ndarray, ...]:
    """For rising terms: the whole set without its strongest gene, and its few strongest genes."""
    change, bins, sd = genes.change, bins_of(genes.level), genes.sd
    if (members.data < 0).any():
        # A repressed gene counts as a gene of its own, which moves the other way.
        members = sp.hstack([members > 0, members < 0], format="csr")
        change, bins, sd = np.r_[change, -change], np.r_[bins, bins + bins.max() + 1], np.r_[sd, sd]
    if against_rest:
        # Where most genes fall, one that merely stays would rank high. Only the group's markers count.
        change = np.where(change > _MIN_MARKER * sd, change, 0)
    return 2 * ndtr(-enrichment(members, change, bins)), 2 * few_genes(members, change / sd, bins)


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


def _on_a_panel(parts: sp.csr_matrix, genes: Genes, first: Estimate) -> np.ndarray:
    """The first test again, on what is left without the strongest gene and the shift that all genes share."""
    shared = np.median(genes.change / genes.sd) * genes.sd
    own = 1 - np.divide(shared, genes.change, out=np.zeros(len(shared)), where=genes.change != 0)
    whole = np.asarray(parts.sum(1)).ravel()
    shares = sp.diags(np.divide(1, whole, out=np.zeros(len(whole)), where=whole != 0)) @ parts
    left = [
        np.asarray(each.sum(1)).ravel() - each.max(1).toarray().ravel()
        for each in (shares, shares @ sp.diags(own))
    ]
    return first.pvalues(np.minimum(*left).clip(0, 1))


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
