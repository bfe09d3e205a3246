"""A UMAP and clusters of the embedding. Both are fitted on a sketch; other cells follow their neighbours."""

import logging

import numpy as np
import pandas as pd
from scipy.stats import mode
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from networkvi import report, stats
from networkvi.data import evenly

logger = logging.getLogger(__name__)

_MAX_FITTED = 20_000
_N_POOLED = 250_000  # Cells that these are chosen from.
_MIN_CLUSTER = 10
_N_NEAR = 5


class Map:
    """A sketch of an embedding, which keeps rare types, and what is fitted on it."""

    def __init__(self, latent: np.ndarray) -> None:
        cells = np.arange(len(latent))
        pool = evenly(cells, _N_POOLED)
        self.latent, self._fitted = latent, pool[stats.sketch(latent[pool], _MAX_FITTED)]
        self._others = np.delete(cells, self._fitted)
        self._near = np.empty((0, _N_NEAR), dtype=int)  # The nearest fitted cells of each other cell.
        if len(self._others):
            search = NearestNeighbors(n_neighbors=_N_NEAR).fit(latent[self._fitted])
            self._near = self._fitted[search.kneighbors(latent[self._others], return_distance=False)]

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
        found, codes = stats.leiden(graph, resolution), np.empty(len(latent), dtype=int)
        codes[fitted] = found
        if (is_tiny := (np.bincount(found)[found] < _MIN_CLUSTER) & (found > 0)).any():
            known, tiny = fitted[~is_tiny], fitted[is_tiny]
            vote = KNeighborsClassifier(min(_N_NEAR, len(known))).fit(latent[known], codes[known])
            codes[tiny] = vote.predict(latent[tiny])
        codes[self._others] = mode(codes[self._near], axis=1).mode
        return pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])
