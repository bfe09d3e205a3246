"""The second test: whether a term's own genes carry its change. Three tests serve, and one is named."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, ndtri

from networkvi.explain import _panel
from networkvi.explain._comparisons import Compared
from networkvi.explain._enrichment import bins_of, enrichment, few_genes

_MAX_PANEL = 1000
_MIN_BACKGROUND = 100  # Among fewer genes, a small term cannot stand out even at the nominal level.
_NOMINAL = 0.05
_SHARE_OF_FEW = 0.2  # Of the error rate; the test of the whole set has the rest.
_MIN_MARKER = 0.1  # Against the rest, in standard deviations of a gene's cells, ...
_MIN_EFFECT = 0.2  # ... and of a term's.
_MAX_PULL = 2.5
_TINY = 1e-300


class Genes(NamedTuple):
    """Each gene's change, its lower mean of the two sides, and its standard deviation between cells."""

    change: np.ndarray
    level: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, compared: Compared, to_genes: sp.csr_matrix) -> Self:
        means, contrast = compared.means, compared.contrast
        sides = contrast.x > contrast.x.mean(), contrast.x <= contrast.x.mean()
        # Matched on the higher mean, strongly induced genes would be compared only with each other.
        level = np.minimum(*(means.features[side].mean(0) @ to_genes for side in sides))
        variance = sum(means.feature_spread[side].mean(0) for side in sides) / 2 @ to_genes.power(2)
        return cls(contrast.weights @ means.features @ to_genes, level, np.sqrt(variance) + 1e-6)


class Second(NamedTuple):
    """For each term: the p-values of the second test and of both, the normal score, and the test's name.

    `lean` is the signed evidence by which to rank the terms that are no hits.
    """

    pvalues: np.ndarray
    joint: np.ndarray
    score: np.ndarray
    test: np.ndarray
    lean: np.ndarray


def standing_out(
    compared: Compared, members: sp.csr_matrix, parts: sp.csr_matrix, to_genes: sp.csr_matrix
) -> Second:
    """Each term's second test, two-sided, in the direction of its effect.

    `members` is terms × genes, with -1 for a repressed gene; `parts` holds each gene's part in the effect;
    `to_genes` is features × genes.
    """
    first, genes, against_rest = (
        compared.estimate,
        Genes.of(compared, to_genes),
        compared.design.is_against_rest,
    )
    way, differs, n_genes = np.sign(first.effect), first.pvalues(), len(genes.change)
    whole, few = np.ones((2, len(way)))
    for each in (1, -1):
        if n_genes >= _MIN_BACKGROUND and (chosen := way == each).any():
            signed = genes._replace(change=each * genes.change)
            whole[chosen], few[chosen] = _against_other_genes(members[chosen], signed, against_rest)
    whole, few = (whole / (1 - _SHARE_OF_FEW)).clip(max=1), few / _SHARE_OF_FEW
    pvalues = ranking = np.minimum(whole, few)
    test = np.array(["gene set", "few genes"], dtype=object)[(few < whole).astype(int)]

    if n_genes <= _MAX_PANEL:
        test[:], has_background = "panel", n_genes >= _MIN_BACKGROUND
        if compared.contrast.of_cells:
            pvalues = _panel.between_cells(parts, genes.change, genes.sd, first)
        else:
            means = compared.means.features @ to_genes, compared.means.feature_spread @ to_genes.power(2)
            pvalues = _panel.between_samples(compared.contrast, members, *means, way, drop=not has_background)
            # This test itself shows that the samples differ, with more power, so the first need only agree.
            differs = np.where(differs < _NOMINAL, 0, differs)
        if has_background:
            pvalues = np.where(ranking < 2 * _NOMINAL, pvalues, np.maximum(pvalues, ranking))
        else:
            ranking = pvalues
    is_slight = against_rest & (np.abs(first.effect) < _MIN_EFFECT)
    pvalues, ranking = np.where(is_slight, 1, [pvalues, ranking])
    score = normal_score(ranking)
    lean = way * score if against_rest or n_genes < _MIN_BACKGROUND else _lean(members, genes)
    if not compared.contrast.of_cells:
        # Genes' means say nothing of how well the samples agree.
        bound = normal_score(first.pvalues()) + 1
        lean = lean.clip(-bound, bound)
    # The larger p-value is a valid test of the claim that both null hypotheses are false.
    return Second(pvalues, np.maximum(differs, pvalues), score, test, lean)


def normal_score(pvalues: np.ndarray) -> np.ndarray:
    """The size of the normal deviate that has this two-sided p-value."""
    return np.abs(ndtri(pvalues.clip(min=_TINY) / 2))


def _lean(members: sp.csr_matrix, genes: Genes) -> np.ndarray:
    """A weighted sum of each term's genes, in which no gene can pull far.

    A faint fold change shows only in well-expressed genes, so unlike the tests this weighs them more.
    """
    size, bins = genes.change / genes.sd, bins_of(genes.level)
    size -= (np.bincount(bins, size) / np.bincount(bins))[bins]
    weights = np.sqrt(genes.level.clip(min=0) + 1e-3)
    pulls = weights * (size / (size.std() or 1)).clip(-_MAX_PULL, _MAX_PULL)
    return members @ pulls / np.sqrt(abs(members) @ weights**2)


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
