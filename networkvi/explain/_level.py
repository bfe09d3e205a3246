"""The cells of one level of a design, as the replicates of each comparison."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from networkvi.explain._contrast import Replicates
from networkvi.explain._design import MIN_CELLS, Design, Strata

_MIN_FOR_TREND = 3


class Pooled(NamedTuple):
    """Replicates, and the replicates × strata that pools them."""

    replicates: Replicates
    pool: sp.csr_matrix


class Level:
    """Strata with their sizes. `is_scored` marks the cells, of all, that count."""

    def __init__(self, design: Design, name: object, strata: Strata, is_scored: np.ndarray) -> None:
        kept = is_scored[strata.positions]
        self.design, self.name = design, name
        self.strata = strata._replace(positions=strata.positions[kept], of_cell=strata.of_cell[kept])
        self.n_cells = np.bincount(self.strata.of_cell, minlength=len(strata.group))
        self._covariates = [each.sums(*self.strata[:2], len(strata.group)) for each in design.covariates]
        self._order = np.argsort(self.group_of_cell, kind="stable")
        self._sorted = self.group_of_cell[self._order]

    @property
    def group_of_cell(self) -> np.ndarray:
        return self.strata.group[self.strata.of_cell]

    def cells_of(self, group: int | None) -> np.ndarray:
        """The places of a group's cells among the strata's; of all cells for `None`."""
        if group is None:
            return np.arange(len(self._order))
        return self._order[slice(*np.searchsorted(self._sorted, [group, group + 1]))]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each stratum's sum of a value that every cell of the data has."""
        return np.bincount(self.strata.of_cell, values[self.strata.positions], len(self.n_cells))

    def too_small(self, group: int) -> list[int | None]:
        """The sides of this comparison that have too few replicates."""
        if self.design.doses is not None:
            steps = self.strata.group[self.n_cells >= MIN_CELLS]
            return [] if len(steps) >= _MIN_FOR_TREND and len(set(steps)) > 1 else [group]
        sides = zip((group, self.design.reference), self._sides(group), strict=True)
        return [name for name, side in sides if not self.design.is_enough(len(side))]

    def pooled(self, group: int) -> Pooled:
        """The replicates of the group and then of its reference, or those of a trend."""
        if self.design.doses is None:
            first, second = self._sides(group)
            parts, sample = [*first.values(), *second.values()], np.array([*first, *second])
            x = np.repeat([1.0, 0.0], [len(first), len(second)])
        else:
            large = np.flatnonzero(self.n_cells >= MIN_CELLS)
            parts, sample = list(large[:, None]), self.strata.sample[large]
            # Rounded, so that the replicates of one step have the very same value.
            x = (self.sums(self.design.doses)[large] / self.n_cells[large]).astype(np.float32).astype(float)
        indptr, strata = np.cumsum([0, *map(len, parts)]), np.concatenate(parts)
        pool = sp.csr_matrix((np.ones(len(strata)), strata, indptr), (len(parts), len(self.n_cells)))
        n_cells = (pool @ self.n_cells).astype(np.int64)
        covariates = [(pool @ sums).toarray() / n_cells[:, None] for sums in self._covariates]
        return Pooled(Replicates(self.name, sample, x, n_cells, covariates), pool)

    def _sides(self, group: int) -> list[dict[int, np.ndarray]]:
        return self.design.replicates(self.strata, self.n_cells, group)
