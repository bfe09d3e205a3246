"""Near-identical terms."""

import numpy as np
import scipy.sparse as sp

_MIN_JACCARD = 0.5
_BLOCK = 512


def look_alikes(members: sp.csr_matrix) -> sp.csr_matrix:
    """Terms × terms: true where two terms share at least half of all their genes."""
    members = members.astype(np.float32)
    sizes, by_gene, blocks = np.diff(members.indptr), members.T.tocsr(), []
    for start in range(0, len(sizes), _BLOCK):
        shared = (members[start : start + _BLOCK] @ by_gene).toarray()
        union = sizes[start : start + _BLOCK, None] + sizes - shared
        blocks.append(sp.csr_matrix(shared >= _MIN_JACCARD * union))
    return sp.vstack(blocks, format="csr")


def representatives(alike: sp.csr_matrix, order: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Going through `order`, a term that has no representative stands for its free look-alikes of one `kind`."""
    chosen = np.full(len(order), -1)
    for term in order.tolist():
        if chosen[term] < 0:
            near = alike.indices[alike.indptr[term] : alike.indptr[term + 1]]
            chosen[near[(chosen[near] < 0) & (kind[near] == kind[term])]] = term
    return chosen
