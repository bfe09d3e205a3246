"""How far to thin each side's counts, so that the sides are compared at one depth.

No scaling can do this: the logarithm of a scaled count is lower, on average, in a shallow cell.
"""

import numpy as np

from networkvi.data import Cells
from networkvi.stats import Spline
from networkvi.tl._replicates import Level, Part

BLOCK = 4096
_MIN_GAP = 0.02  # In log depth. Less than this moves no activity by more than a few hundredths.
_MIN_ERRORS = 2.0
_GOLDEN = (5**0.5 - 1) / 2


def depths(cells: Cells, modalities: list[str], read_as: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Each cell's total count in each of these modalities, or that of the cell which it is `read_as`."""
    read_as = np.arange(len(cells)) if read_as is None else read_as
    read, totals = np.unique(read_as[read_as >= 0]), np.zeros((len(modalities), len(cells) + 1))
    for block in np.split(read, range(BLOCK, len(read), BLOCK)):
        for own, name in zip(totals, modalities, strict=True):
            own[block] = cells.counts(name, block).sum(1, dtype=np.float64).A1
    return dict(zip(modalities, totals[:, read_as], strict=True))


def moments(totals: np.ndarray, level: Level) -> np.ndarray:
    """Strata × 3: the cells that have counts, their sum, and its square."""
    return np.column_stack([level.sums(values) for values in (totals > 0, totals, totals**2)])


class GroupDepths:
    """Matches one group to the rest, which is a mixture of depths and does not act like their mean.

    Each other group is met at the lower of the two depths, by as large a share of the group's cells as it
    has of the rest. So a small, shallow group thins few cells of the others.
    """

    def __init__(self, totals: np.ndarray, level: Level) -> None:
        self._totals, self._level = totals, level
        n_cells, total, square = (np.bincount(level.strata.group, sums) for sums in moments(totals, level).T)
        overall = max(total.sum(), 1) / max(n_cells.sum(), 1)
        mean = np.where(n_cells > 0, total / n_cells.clip(min=1), overall)
        error = np.sqrt((square / n_cells.clip(min=1) - mean**2).clip(min=0) / n_cells.clip(min=1))
        differs = np.abs(mean - overall) > np.maximum(_MIN_ERRORS * error, _MIN_GAP * overall)
        self._depth, self._n_cells = np.where(differs, mean, overall), n_cells

    def cap(self, group: int, step: float) -> float:
        """The group's depth, rounded down to a grid of this spacing in log depth."""
        deepest = self._depth.max()
        return float(deepest * np.exp(-step * np.ceil(np.log(deepest / self._depth[group]) / step)))

    def capped(self, cap: float) -> np.ndarray:
        """For each cell of the data, the share of its counts that brings its group down to `cap`."""
        keep = np.ones(len(self._totals))
        keep[self._level.strata.positions] = np.minimum(cap / self._depth, 1)[self._level.group_of_cell]
        return keep

    def matched(self, group: int, cap: float) -> np.ndarray:
        """:meth:`capped`, with the group's own cells spread over the depths of the rest."""
        keep, own = self.capped(cap), self._level.strata.positions[self._level.cells_of(group)]
        others = np.where(np.arange(len(self._depth)) == group, 0, self._n_cells).cumsum()
        # Multiples of the golden ratio are spread evenly, and do not depend on the order of the cells.
        partner = np.searchsorted(others, self._totals[own] * _GOLDEN % 1 * others[-1], side="right")
        keep[own] = np.minimum(self._depth[partner.clip(max=len(others) - 1)], cap) / self._depth[group]
        return keep


def gap(sums: np.ndarray, part: Part) -> float:
    """The comparison's effect on log depth; 0 if it is negligible, or within the noise of drawing cells."""
    logs, noise = _log_depths(sums, part)
    weights, span = part.contrast.weights, np.ptp(part.contrast.x)
    slope = float(weights @ logs)
    is_real = abs(slope) * span > _MIN_GAP and abs(slope) > _MIN_ERRORS * np.sqrt(weights**2 @ noise)
    return slope * is_real


def curve(sums: np.ndarray, part: Part) -> np.ndarray:
    """The same for a smooth trend: each replicate's log depth, as the spline explains it."""
    (logs, noise), spline = _log_depths(sums, part), Spline(part.contrast)
    weights = spline.columns @ spline.weights()
    weights -= weights.mean(0)
    fitted = weights @ logs
    is_real = np.ptp(fitted) > _MIN_GAP and fitted @ fitted > _MIN_ERRORS * (weights**2 @ noise).sum()
    return fitted * is_real


def _log_depths(sums: np.ndarray, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of each replicate's mean depth, and its variance."""
    n_cells, total, square = (part.pooled.pool @ sums).T
    # A replicate without the modality takes the others' mean.
    mean = np.where(n_cells > 0, total / n_cells.clip(min=1), total.sum() / max(n_cells.sum(), 1) or 1)
    return np.log(mean), (square / n_cells.clip(min=1) / mean**2 - 1).clip(min=0) / n_cells.clip(min=1)
