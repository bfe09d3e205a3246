"""Cutting a prior down to the genes of the data."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from networkvi.prior import _dag
from networkvi.prior._prior import Prior


@dataclass(frozen=True)
class Pruned:
    """The kept terms, by level and then ID, and what feeds each."""

    terms: np.ndarray  # positions in the prior
    folded: list[str]
    n_genes: np.ndarray
    genes: sp.csr_matrix  # terms × genes that no child covers
    children: sp.csr_matrix  # terms × terms
    min_genes: int


def prune(prior: Prior, annotations: sp.csr_matrix) -> Pruned:
    """Prune a prior, given the data's genes × terms."""
    limits = prior._limits
    members = (annotations @ prior._ancestors).T.tocsr()
    size = np.diff(members.indptr).astype(np.int64)
    n_annotated = np.count_nonzero(np.diff(annotations.indptr))
    least = limits.min_genes or min(
        5 if n_annotated >= 100 else 3 if n_annotated >= 25 else 2, limits.max_genes or 5
    )
    keep = size >= least
    if limits.max_genes is not None:
        keep &= size <= limits.max_genes
    if limits.max_depth is not None:
        keep &= prior._depth <= limits.max_depth

    # A child's genes are among its parent's, so equal sizes mean equal sets.
    child, parent = prior._parents.nonzero()
    same = keep[child] & keep[parent] & (size[child] == size[parent])
    heir = np.full(len(size), len(size))
    np.minimum.at(heir, parent[same], child[same])
    folded = heir < len(size)
    heir = np.where(folded, heir, np.arange(len(size)))
    while (heir != heir[heir]).any():
        heir = heir[heir]

    terms = np.flatnonzero(keep & ~folded)
    below = prior._ancestors[terms][:, terms].T.tocsr() > sp.identity(len(terms), dtype=bool, format="csr")
    children = below > below @ below
    order = np.argsort(_dag.levels(children), kind="stable")
    terms, children = terms[order], children[order][:, order]
    members = members[terms]

    names: dict[int, list[str]] = {}
    for term in np.flatnonzero(folded):
        id_, name = prior._term_ids[term], prior._term_names[term]
        names.setdefault(heir[term], []).append(id_ if name == id_ else f"{id_} {name}")
    inherited = ["; ".join(names.get(term, ())) for term in terms.tolist()]
    return Pruned(terms, inherited, size[terms], members > children @ members, children, least)
