"""A UMAP and clusters of the embedding. Both are fitted on a sketch; other cells follow their neighbours."""

import logging

import numpy as np
import pandas as pd
from scipy.stats import mode
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from networkvi import report, stats

logger = logging.getLogger(__name__)

_MAX_FITTED = 20_000
_PER_REGION = 20  # With fewer, larger regions, outliers take most, and a rare type has to share one.
_MIN_CLUSTER, _MIN_SHARE = 10, 2e-4  # Regions favour outliers, of which an atlas has many small groups.
_N_NEAR = 5
_N_AROUND = 500  # A search of all fitted cells would take a minute for every million.


class Map:
    """As many cells from each region of an embedding, which keeps rare types, and what is fitted on them."""

    def __init__(self, latent: np.ndarray) -> None:
        cells = np.arange(len(latent))
        self.latent, self._fitted, self._others = latent, cells, cells[:0]
        self._near = np.empty((0, _N_NEAR), dtype=int)  # The nearest fitted cells of each other cell.
        if len(cells) > _MAX_FITTED:
            regions = stats.regions(latent, _MAX_FITTED // _PER_REGION)
            self._fitted = stats.dealt([regions], _MAX_FITTED)
            self._others = np.delete(cells, self._fitted)
            near = _nearest(latent[self._fitted], latent[self._others], regions[self._others])
            self._near = self._fitted[near]

    def places(self, seed: int) -> np.ndarray:
        """Each cell's place on a UMAP, `(n_cells, 2)`."""
        places = np.empty((len(self.latent), 2), dtype=np.float32)
        places[self._fitted] = report.umap(self.latent[self._fitted], seed)
        # A mean would put cells between islands.
        places[self._others] = np.median(places[self._near], axis=1)
        return places

    def clusters(self, resolution: float | None = None) -> pd.Categorical:
        """Leiden clusters, numbered from the largest. The cells of a tiny one join their neighbours."""
        latent, fitted = self.latent, self._fitted
        graph = stats.neighbour_graph(latent[fitted])
        resolution = resolution or stats.steady_resolution(graph)
        logger.info("Clustering at a resolution of %g.", resolution)
        found = stats.leiden(graph, resolution)
        sizes = np.bincount(self._of_all(found))
        is_tiny = sizes[found] < min(max(_MIN_CLUSTER, _MIN_SHARE * len(latent)), sizes.max())
        if is_tiny.any():
            known = latent[fitted[~is_tiny]]
            vote = KNeighborsClassifier(min(_N_NEAR, len(known))).fit(known, found[~is_tiny])
            found[is_tiny] = vote.predict(latent[fitted[is_tiny]])
        codes = self._of_all(found)
        codes = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
        return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])

    def _of_all(self, found: np.ndarray) -> np.ndarray:
        """Every cell's cluster, given those of the fitted ones."""
        codes = np.empty(len(self.latent), dtype=int)
        codes[self._fitted] = found
        codes[self._others] = mode(codes[self._near], axis=1).mode
        return codes


def _nearest(known: np.ndarray, points: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Each point's nearest known ones, among those around its region's centre."""
    near = np.empty((len(points), _N_NEAR), dtype=int)
    for own in pd.Series(regions).groupby(regions).indices.values():
        around = np.argsort(np.square(known - points[own].mean(0)).sum(1))[:_N_AROUND]
        search = NearestNeighbors(n_neighbors=_N_NEAR, algorithm="brute").fit(known[around])
        near[own] = around[search.kneighbors(points[own], return_distance=False)]
    return near
