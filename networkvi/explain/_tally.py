"""Sums over cells, gathered chunk by chunk, from which every comparison follows."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from networkvi._jit import kernel
from networkvi._memory import check_fits
from networkvi.explain._design import Strata

_N_BINS = 256


class Side(NamedTuple):
    """One side of a comparison, with a row for each replicate. `spread` is the variance between its cells."""

    samples: np.ndarray
    n_cells: np.ndarray
    activity: np.ndarray
    spread: np.ndarray
    above_kink: np.ndarray
    genes: np.ndarray


class Tally:
    """Moments for each stratum and a histogram for each group, whose size does not grow with the cells.

    `pilot` holds the activities of a few cells, `(n_cells, n_terms)`, and places the histograms' bins. `kink`
    is the activity at which each term's activation bends.
    """

    def __init__(self, strata: Strata, pilot: np.ndarray, kink: np.ndarray, n_gene_values: int) -> None:
        self.groups, self._slot = np.unique(strata.group, return_inverse=True)
        n_strata, n_terms = len(strata.group), len(kink)
        check_fits(
            8 * n_strata * (3 * n_terms + n_gene_values) + 4 * len(self.groups) * n_terms * _N_BINS,
            f"Comparing {len(self.groups):,} groups in {n_strata:,} samples",
            "Name group1 and group2, or use a column with fewer values.",
        )
        self._centre, self._kink = pilot.mean(0, dtype=np.float64), kink.astype(np.float64)
        self._width = pilot.std(0, dtype=np.float64) + 1e-3
        self.n_cells = np.zeros(n_strata, dtype=np.int64)
        self._sums = np.zeros((n_terms, n_strata, 3))
        self._genes = np.zeros((n_strata, n_gene_values))
        self._histogram = np.zeros((n_terms, len(self.groups), _N_BINS), dtype=np.int32)

    def add(self, stratum: np.ndarray, activity: np.ndarray, genes: sp.csr_matrix | np.ndarray) -> None:
        """Count these cells in; both matrices have a row for each."""
        fixed = self._slot[stratum], self._centre, self._width, self._kink
        _add(np.ascontiguousarray(activity.T), stratum, *fixed, self._sums, self._histogram)
        present, row, counts = np.unique(stratum, return_inverse=True, return_counts=True)
        sums = sp.csr_matrix((np.ones(len(row)), (row, np.arange(len(row))))) @ genes
        self._genes[present] += sums.toarray() if sp.issparse(sums) else sums
        self.n_cells[present] += counts

    def side(self, replicates: dict[int, np.ndarray]) -> Side:
        """The means of each replicate, given as the strata that it pools."""
        n_cells = np.array([self.n_cells[strata].sum() for strata in replicates.values()])[:, None]
        sums = np.stack([self._sums[:, strata].sum(1).T for strata in replicates.values()], axis=1)
        mean, square, above = sums / n_cells
        spread = (square - mean**2).clip(min=0) * n_cells / (n_cells - 1)
        genes = np.stack([self._genes[strata].sum(0) for strata in replicates.values()]) / n_cells
        return Side(np.array(list(replicates)), n_cells, mean + self._centre, spread, above, genes)

    def auroc(self, group: int, reference: int | None) -> np.ndarray:
        """The chance that a cell of the group is above one of the reference; cells in one bin are tied."""
        own = self._histogram[:, np.searchsorted(self.groups, group)]
        if reference is None:
            other = self._histogram.sum(1) - own
        else:
            other = self._histogram[:, np.searchsorted(self.groups, reference)]
        return np.einsum("tb,tb->t", own, other.cumsum(1) - other / 2) / own.sum(1) / other.sum(1)


@kernel
def _add(
    activity: np.ndarray,
    stratum: np.ndarray,
    slot: np.ndarray,
    centre: np.ndarray,
    width: np.ndarray,
    kink: np.ndarray,
    sums: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for term in range(len(activity)):
        for cell in range(len(stratum)):
            value = activity[term, cell] - centre[term]
            sums[term, stratum[cell], 0] += value
            sums[term, stratum[cell], 1] += value * value
            sums[term, stratum[cell], 2] += max(activity[term, cell] - kink[term], 0.0)
            # Bins widen away from the centre, so that they cover every value.
            place = int((1 + value / (width[term] + abs(value))) * (_N_BINS / 2))
            histogram[term, slot[cell], min(max(place, 0), _N_BINS - 1)] += 1
