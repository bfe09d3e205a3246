"""Names for programs, from the terms that hold their genes."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import false_discovery_control, hypergeom

from networkvi._modalities import record
from networkvi.prior import Wiring

_BROAD = 0.1  # A term with more than this share of the features says too little of any of them.
_BROAD_LIMITS = 50, 500
_LEADING = 50  # A program is named for this many of its features.
_MIN_OVERLAP = 3


class Terms(NamedTuple):
    """The terms that are specific enough to name something, and terms × searched features."""

    ids: np.ndarray
    names: np.ndarray
    members: sp.csr_matrix

    @classmethod
    def of(cls, wiring: Wiring, features: np.ndarray) -> Self:
        members = term_features(wiring)[:, features].tocsr()
        sizes = np.diff(members.indptr)
        kept = (sizes >= 2) & (sizes <= np.clip(_BROAD * len(features), *_BROAD_LIMITS))
        return cls(wiring.term_ids[kept], wiring.term_names[kept], members[kept].sorted_indices())


def term_features(wiring: Wiring) -> sp.csr_matrix:
    """Terms × features: true where a feature is linked to one of the term's genes."""
    if not len(wiring.term_ids):
        return sp.csr_matrix((0, len(wiring.features)), dtype=bool)
    shape = len(wiring.gene_ids), len(wiring.features)
    links = sp.csr_matrix(
        (np.ones(len(wiring.link_gene), bool), (wiring.link_gene, wiring.link_feature)), shape
    )
    return (wiring.membership() @ links).tocsr()


def readable(wiring: Wiring) -> np.ndarray:
    """The features' names; a gene's symbol where the data name it by an ID."""
    if not record(wiring.modality).is_genes:
        return wiring.features
    is_id = pd.Series(wiring.features).str.fullmatch(r"ENS[A-Z]*\d+(\.\d+)?|\d+").to_numpy(bool)
    return np.where(is_id & (wiring.feature_gene_names != ""), wiring.feature_gene_names, wiring.features)


def best_terms(weights: np.ndarray, terms: Terms) -> pd.DataFrame:
    """For each program, the place in `terms` of the one that fits best, or -1, and its adjusted p-value."""
    members, rows = terms.members.astype(np.float64), []
    sizes, n_features = np.diff(members.indptr), members.shape[1]
    for row in weights:
        leading = np.zeros(n_features)
        top = np.argsort(-row, kind="stable")[: min(_LEADING, np.count_nonzero(row))]
        leading[top] = row[top]
        overlap = members @ (leading > 0)
        pvals, tested = np.ones(len(sizes)), overlap >= _MIN_OVERLAP
        pvals[tested] = hypergeom.sf(overlap[tested] - 1, n_features, sizes[tested], len(top))
        padj = false_discovery_control(pvals) if len(pvals) else pvals
        if not (fits := padj < 0.05).any():
            rows.append((-1, np.nan))
            continue
        # The smallest p-value favours broad terms. This asks that term and program each cover the other.
        fit = (members @ leading**2) / (leading @ leading) * overlap / sizes
        best = int(np.where(fits, fit, -1).argmax())
        rows.append((best, padj[best]))
    return pd.DataFrame(rows, columns=["term", "padj"]).astype({"term": int, "padj": float})
