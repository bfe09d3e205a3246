"""Names for programs, from the terms that hold their genes."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import false_discovery_control, hypergeom

from networkvi._modalities import record
from networkvi.prior import WeightedSets, Wiring

_BROAD = 0.1  # A term with more than this share of the features says too little of any of them.
_BROAD_LIMITS = 50, 500
_LEADING = 50  # A program is named for this many of its features.
_MIN_OVERLAP = 3
_MAX_PADJ = 0.005  # Each of some fifty programs has its chance at a wrong name.
_MIN_COVERED = 0.2  # The share of the leading features' squared weight that the term must hold.
_MIN_EVIDENCE = 0.7  # The share of the best term's log p-value that a more specific one must have.


class Terms(NamedTuple):
    """A collection's name and release, its terms, and terms × features."""

    source: str
    release: str
    ids: np.ndarray
    names: np.ndarray
    members: sp.csr_matrix

    @classmethod
    def of(cls, sets: Wiring | WeightedSets) -> Self:
        """Each term with the features of its genes. A repressed target does not rise with the others."""
        if isinstance(sets, WeightedSets):
            members = (sets.weights > 0) @ (sets.links != 0)
        elif len(sets.term_ids):
            links = np.ones(len(sets.link_gene), dtype=bool), (sets.link_gene, sets.link_feature)
            members = sets.membership() @ sp.csr_matrix(links, (len(sets.gene_ids), len(sets.features)))
        else:
            members = sp.csr_matrix((0, len(sets.features)), dtype=bool)
        return cls(sets.source, sets.release, sets.term_ids, sets.term_names, members.tocsr())

    def specific(self, features: np.ndarray) -> Self:
        """On these features, the terms that are narrow enough to name something."""
        members = self.members[:, features].tocsr()
        sizes = np.diff(members.indptr)
        kept = (sizes >= 2) & (sizes <= np.clip(_BROAD * len(features), *_BROAD_LIMITS))
        return self._replace(
            ids=self.ids[kept], names=self.names[kept], members=members[kept].sorted_indices()
        )

    def listed(self, ids: np.ndarray) -> np.ndarray:
        """These terms × features; all false for an ID that is not among the terms."""
        rows = pd.Index(self.ids, dtype=object).get_indexer(pd.Index(ids, dtype=object))
        listed = np.zeros((len(ids), self.members.shape[1]), dtype=bool)
        listed[rows >= 0] = self.members[rows[rows >= 0]].toarray()
        return listed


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
        covered = (members @ leading**2) / max(leading @ leading, 1e-12)
        fits = (padj < _MAX_PADJ) & (covered >= _MIN_COVERED)
        if not fits.any():
            rows.append((-1, np.nan))
            continue
        # The smallest p-value favours broad terms. This asks that term and program each cover the other.
        fits &= pvals <= pvals[fits].min() ** _MIN_EVIDENCE
        best = int(np.where(fits, covered * overlap / sizes, -1).argmax())
        rows.append((best, padj[best]))
    return pd.DataFrame(rows, columns=["term", "padj"]).astype({"term": int, "padj": float})
