"""Nearest neighbours, in a time that grows about in proportion to the cells."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

from networkvi._jit import kernel

_MAX_EXACT = 20_000
_PATCH = 256  # Cells in a patch, on average.
_N_PROBED = 48


def nearest(
    known: np.ndarray, asked: np.ndarray, k: int, *, exact: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows of the `k` known cells that are nearest to each asked one, the nearest first.

    Many known cells are cut into patches by k-means, and only the patches near an asked cell are searched.
    """
    if exact or len(known) <= _MAX_EXACT or k > _PATCH:
        return NearestNeighbors(n_neighbors=k).fit(known).kneighbors(asked)
    sample = known[np.random.default_rng(0).permutation(len(known))[: len(known) // 16]]
    means = KMeans(len(known) // _PATCH, init="random", n_init=1, max_iter=5, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Of cells that are alike.
        patch = means.fit(sample).predict(known)
    # Without the empty patches, and with each one's cells side by side.
    used, sizes = np.unique(patch, return_counts=True)
    order, search = np.argsort(patch, kind="stable"), NearestNeighbors(n_neighbors=min(_N_PROBED, len(used)))
    probed = search.fit(means.cluster_centers_[used]).kneighbors(asked, return_distance=False)
    squares, rows = np.full((len(asked), k), np.inf, np.float32), np.full((len(asked), k), -1)
    columns, bounds = np.ascontiguousarray(known[order].T, np.float32), np.r_[0, sizes.cumsum()]
    _search(columns, bounds, asked.astype(np.float32), probed, np.argsort(probed[:, 0]), squares, rows)
    distances, rows, is_short = np.sqrt(squares), order[rows], rows[:, -1] < 0
    if is_short.any():
        distances[is_short], rows[is_short] = nearest(known, asked[is_short], k, exact=True)
    return distances, rows


@kernel
def _search(
    columns: np.ndarray,
    bounds: np.ndarray,
    asked: np.ndarray,
    probed: np.ndarray,
    order: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
) -> None:
    buffer = np.empty(np.diff(bounds).max(), np.float32)
    for cell in order:
        best, found = squares[cell], rows[cell]
        for patch in probed[cell]:
            start, stop = bounds[patch], bounds[patch + 1]
            sums = buffer[: stop - start]
            sums[:] = 0
            for axis in range(len(columns)):
                values, own = columns[axis, start:stop], asked[cell, axis]
                for other in range(len(sums)):
                    sums[other] += (values[other] - own) ** 2
            for other in range(len(sums)):
                at = len(best) - 1
                if sums[other] < best[at]:
                    while at > 0 and best[at - 1] > sums[other]:
                        best[at], found[at] = best[at - 1], found[at - 1]
                        at -= 1
                    best[at], found[at] = sums[other], start + other
