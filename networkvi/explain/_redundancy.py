"""Near-identical terms."""

import numpy as np
import scipy.sparse as sp

from networkvi._jit import kernel

_MIN_JACCARD = 0.5
_BLOCK = 256


def look_alikes(members: sp.csr_matrix) -> sp.csr_matrix:
    """Terms × terms: true where two terms share at least half of all their genes."""
    order = np.argsort(np.diff(members.indptr), kind="stable")
    members, pairs = members[order].astype(np.float32), []
    sizes = np.diff(members.indptr)
    for start in range(0, len(sizes), _BLOCK):
        block = members[start : start + _BLOCK]
        # Only terms of like size can qualify, which spares most of the product.
        stop = np.searchsorted(sizes, sizes[start : start + _BLOCK][-1] / _MIN_JACCARD, side="right")
        shared = (block @ members[start:stop].T).tocoo()
        a, b = shared.row + start, shared.col + start
        is_alike = shared.data >= _MIN_JACCARD * (sizes[a] + sizes[b] - shared.data)
        pairs.append(order[np.stack([a, b])[:, is_alike]])
    a, b = np.concatenate(pairs, axis=1)
    alike = sp.csr_matrix((np.ones(len(a), dtype=bool), (a, b)), (len(sizes), len(sizes)))
    return alike + alike.T


def representatives(alike: sp.csr_matrix, order: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """In `order`, each term without a representative stands for its free look-alikes of the same `kind`."""
    return _choose(alike.indptr, alike.indices, order, kind)


@kernel
def _choose(indptr: np.ndarray, near: np.ndarray, order: np.ndarray, kind: np.ndarray) -> np.ndarray:
    chosen = np.full(len(order), -1)
    for term in order:
        if chosen[term] < 0:
            for other in near[indptr[term] : indptr[term + 1]]:
                if chosen[other] < 0 and kind[other] == kind[term]:
                    chosen[other] = term
    return chosen
