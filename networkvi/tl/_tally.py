"""Sums over cells, gathered chunk by chunk, from which every comparison follows."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse as sp

from networkvi._jit import kernel
from networkvi._memory import check_fits
from networkvi.data import Cells

_N_BINS = 256
_PILOT = 256

Chunk = tuple[np.ndarray, np.ndarray, sp.csr_matrix | np.ndarray]


class Scores(Protocol):
    """Any stream of cells × scores that can be compared: terms, gene sets or programs."""

    cells: Cells
    modalities: list[str]
    """Those whose depth bears on the scores. A cell needs one of them to be scored."""
    n_features: int
    n_scores: int

    def read(self, cells: Cells, positions: np.ndarray) -> Iterator[Chunk]:
        """Chunks of places in `positions`, with those cells' scores and the features behind them."""


class Means(NamedTuple):
    """A row for each replicate. A `spread` is the variance between its cells, or more if few were read."""

    scores: np.ndarray
    spread: np.ndarray
    features: np.ndarray
    feature_spread: np.ndarray

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Bins(NamedTuple):
    """Where each score's histogram is finest."""

    centre: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, scores: Scores, positions: np.ndarray) -> Self:
        """Placed by a few of these cells."""
        few = positions[:: -(-len(positions) // _PILOT)]
        seen = np.concatenate([chunk[1] for chunk in scores.read(scores.cells, few)])
        return cls(seen.mean(0, dtype=np.float64), seen.std(0, dtype=np.float64) + 1e-3)


class Tally:
    """Moments for each key and one histogram of all cells, whose size does not grow with the cells.

    A cell's `weight` is the number of cells that it stands for.
    """

    def __init__(
        self,
        scores: Scores,
        cells: Cells,
        positions: np.ndarray,
        key: np.ndarray,
        weight: np.ndarray,
        bins: Bins,
    ) -> None:
        self.keys, slot = np.unique(key, return_inverse=True)
        n_keys, n_scores = len(self.keys), scores.n_scores
        check_fits(
            32 * n_keys * (2 * n_scores + 2 * scores.n_features),
            f"Comparing {n_keys:,} samples",
            "Use a sample_key with fewer values, or fewer terms.",
        )
        self._centre = bins.centre
        self.weights = np.zeros((2, n_keys))  # Their sums, and those of their squares.
        self.sums = np.zeros((n_scores, n_keys, 2))
        self.features = np.zeros((2, n_keys, scores.n_features))
        self.histogram = np.zeros((n_scores, _N_BINS), dtype=np.int32)
        for rows, values, features in scores.read(cells, positions):
            own = slot[rows], weight[rows]
            _add(np.ascontiguousarray(values.T, np.float32), *own, *bins, self.sums, self.histogram)
            self.weights += [np.bincount(slot[rows], weight[rows] ** power, n_keys) for power in (1, 2)]
            if isinstance(features, np.ndarray):
                _add_dense(features.T, *own, self.features)
            else:
                _add_sparse(features.indptr, features.indices, features.data, *own, self.features)

    def without(self, part: "Tally") -> Self:
        """The tally of the cells that are not in `part`."""
        rest, at = copy(self), np.searchsorted(self.keys, part.keys)
        rest.weights, rest.sums, rest.features = self.weights.copy(), self.sums.copy(), self.features.copy()
        rest.weights[:, at] -= part.weights
        rest.sums[:, at] -= part.sums
        rest.features[:, at] -= part.features
        rest.histogram = self.histogram - part.histogram
        return rest

    def means(self, keys: np.ndarray) -> Means:
        at = np.searchsorted(self.keys, keys)
        n_cells, squares = self.weights[:, at, None]
        (mean, square), features = self.sums[:, at].T / n_cells, self.features[:, at] / n_cells
        spreads = [(b - a**2).clip(min=0) * n_cells / (n_cells - 1) for a, b in ((mean, square), features)]
        # A mean of weighted cells is less sure than its number of cells says, by this factor (Kish 1965).
        return Means(mean + self._centre, spreads[0] * squares / n_cells, features[0], spreads[1])

    def auroc(self, other: "Tally") -> np.ndarray:
        """The chance that one of these cells is above one of the other's; cells in one bin are tied."""
        return _auroc(self.histogram, other.histogram)


@kernel
def _add(
    scores: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    centre: np.ndarray,
    width: np.ndarray,
    sums: np.ndarray,
    histogram: np.ndarray,
) -> None:
    for score in range(len(scores)):
        for cell in range(len(slot)):
            value = scores[score, cell] - centre[score]
            sums[score, slot[cell], 0] += weight[cell] * value
            sums[score, slot[cell], 1] += weight[cell] * value * value
            # Bins widen away from the centre, so that they cover every value.
            place = int((1 + value / (width[score] + abs(value))) * (_N_BINS / 2))
            histogram[score, min(max(place, 0), _N_BINS - 1)] += weight[cell]


@kernel
def _add_sparse(
    indptr: np.ndarray,
    feature: np.ndarray,
    values: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    sums: np.ndarray,
) -> None:
    for cell in range(len(slot)):
        for at in range(indptr[cell], indptr[cell + 1]):
            sums[0, slot[cell], feature[at]] += weight[cell] * values[at]
            sums[1, slot[cell], feature[at]] += weight[cell] * float(values[at]) ** 2


@kernel
def _add_dense(values: np.ndarray, slot: np.ndarray, weight: np.ndarray, sums: np.ndarray) -> None:
    for cell in range(len(slot)):
        for feature in range(len(values)):
            sums[0, slot[cell], feature] += weight[cell] * values[feature, cell]
            sums[1, slot[cell], feature] += weight[cell] * float(values[feature, cell]) ** 2


@kernel
def _auroc(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    result = np.zeros(len(own))
    for score in range(len(own)):
        below = n_own = 0.0
        for place in range(_N_BINS):
            result[score] += own[score, place] * (below + other[score, place] / 2)
            below, n_own = below + other[score, place], n_own + own[score, place]
        result[score] /= below * n_own
    return result
