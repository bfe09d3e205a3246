"""How far to thin each side's counts, so that the sides are compared at one depth.

No scaling can do this: the logarithm of a scaled count is lower, on average, in a shallow cell.
"""

import numpy as np

from networkvi.data import Cells
from networkvi.explain._contrasts import Part

BLOCK = 4096
_MIN_GAP = 0.02  # In log depth. Less than this moves no activity by more than a few hundredths.
_MIN_ERRORS = 2.0
_SHALLOWEST = 0.05  # Groups that hold no more of the cells than this do not set the depth of all.


def depths(cells: Cells, modalities: list[str]) -> dict[str, np.ndarray]:
    """Each cell's total count in each of these modalities."""
    blocks = np.split(np.arange(len(cells)), np.arange(BLOCK, len(cells), BLOCK))
    return {
        name: np.concatenate([cells.counts(name, block).sum(1, dtype=np.float64).A1 for block in blocks])
        for name in modalities
    }


def moments(totals: np.ndarray, part: Part) -> np.ndarray:
    """Strata × 3: the cells that have counts, their sum, and its square."""
    return np.column_stack([part.level.sums(values) for values in (totals > 0, totals, totals**2)])


def to_one_depth(totals: np.ndarray, part: Part) -> np.ndarray:
    """For each cell of the data, the share that brings its group down to the depth of the shallow groups.

    The rest is a mixture of groups, and a mixture of depths does not act like their mean.
    """
    strata, keep = part.level.strata, np.ones(len(totals))
    n_cells, total, square = (np.bincount(strata.group, sums) for sums in moments(totals, part).T)
    if not n_cells.any():
        return keep
    mean = total / n_cells.clip(min=1)
    margin = _MIN_ERRORS * np.sqrt((square / n_cells.clip(min=1) - mean**2).clip(min=0) / n_cells.clip(min=1))
    order = np.argsort(mean + margin)
    shallow = order[np.searchsorted(n_cells[order].cumsum(), _SHALLOWEST * n_cells.sum())]
    is_deeper = (mean - margin > (mean + margin)[shallow]) & (mean > np.exp(_MIN_GAP) * mean[shallow])
    shares = np.divide(mean[shallow], mean, out=np.ones(len(mean)), where=is_deeper)
    keep[strata.positions] = shares[part.level.group_of_cell]
    return keep


def gap(sums: np.ndarray, part: Part) -> float:
    """The comparison's effect on log depth; 0 if it is negligible, or within the noise of drawing cells."""
    n_cells, total, square = (part.pooled.pool @ sums).T
    if not (has := n_cells > 0).any():
        return 0.0
    # A replicate without the modality takes the others' mean.
    mean = np.where(has, total / n_cells.clip(min=1), total.sum() / n_cells.sum())
    noise = (square / n_cells.clip(min=1) / mean**2 - 1).clip(min=0) / n_cells.clip(min=1)
    weights, span = part.contrast.weights, np.ptp(part.contrast.x)
    slope = float(weights @ np.log(mean))
    is_real = abs(slope) * span > _MIN_GAP and abs(slope) > _MIN_ERRORS * np.sqrt(weights**2 @ noise)
    return slope * is_real
