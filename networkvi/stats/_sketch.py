"""Samples of cells that keep the rare ones, after geometric sketching (Hie et al. 2019)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

_MAX_FITTED = 100_000


def regions(points: np.ndarray, n_regions: int) -> np.ndarray:
    """Each point's region. Regions are alike in their extent, and not in their number of points."""
    sample = points[:: -(-len(points) // _MAX_FITTED)]
    # Each centre is the farthest from those before it. A random start would follow the common types.
    chosen, distances, norms = [0], np.full(len(sample), np.inf), np.square(sample).sum(1)
    for _ in range(n_regions - 1):
        distances = np.minimum(distances, norms - 2 * sample @ sample[chosen[-1]] + norms[chosen[-1]])
        chosen.append(int(distances.argmax()))
    return KMeans(n_regions, init=sample[chosen], max_iter=10).fit(sample).predict(points)


def dealt(groupings: Sequence[np.ndarray], size: int) -> np.ndarray:
    """The rising positions of `size` cells. The groupings draw in turn, each from its groups in turn."""
    order, places = np.random.default_rng(0).permutation(len(groupings[0])), []
    for groups in groupings:
        codes = pd.Series(groups[order])
        places.append(np.argsort(codes.groupby(codes).cumcount().to_numpy(), kind="stable").argsort())
    return np.sort(order[np.argsort(np.min(places, axis=0), kind="stable")[:size]])
