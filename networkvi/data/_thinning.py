"""Cells as they would be, had they been sequenced less deeply."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from networkvi._jit import kernel
from networkvi.data._cells import Cells


class ThinnedCells(Cells):
    """Keeps each count with the chance that `keep` gives for its modality: one for all cells, or one each.

    A cell's own counts seed its draws, so they do not depend on the order of cells or on the minibatch.
    """

    def __init__(self, cells: Cells, keep: Mapping[str, np.ndarray]) -> None:
        vars(self).update(vars(cells))
        self._whole, self._keep = cells, keep

    def counts(self, modality: str, cells: np.ndarray) -> sp.csr_matrix:
        block = self._whole.counts(modality, cells)
        if modality in self._keep:
            keep = np.broadcast_to(self._keep[modality], len(self))[cells]
            block.data = _thin(block.indptr, block.indices, block.data, keep)
            block.eliminate_zeros()
        return block


@kernel
def _thin(indptr: np.ndarray, feature: np.ndarray, counts: np.ndarray, keep: np.ndarray) -> np.ndarray:
    kept = counts.copy()
    for cell in range(len(keep)):
        start, stop = indptr[cell], indptr[cell + 1]
        if keep[cell] >= 1 or start == stop:
            continue
        seed = 0
        for at in range(start, stop):
            seed = (seed * 48271 + feature[at] * 31 + int(counts[at])) % 2147483647
        np.random.seed(seed)
        for at in range(start, stop):
            whole = int(counts[at])
            kept[at] = np.random.binomial(whole, keep[cell])
            if counts[at] > whole and np.random.random() < keep[cell]:
                kept[at] += counts[at] - whole
        if not kept[start:stop].any():
            # An empty cell would count as not measured, so one count stays.
            ends = counts[start:stop].cumsum()
            at = start + min(np.searchsorted(ends, np.random.random() * ends[-1]), len(ends) - 1)
            kept[at] = min(counts[at], 1)
    return kept
