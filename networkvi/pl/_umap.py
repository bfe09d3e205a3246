"""A two-dimensional map of the latent space."""

import warnings

import numpy as np

_N_NEIGHBOURS = 15


def spread_sample(n_cells: int, size: int) -> np.ndarray:
    """The sorted positions of at most `size` cells; the same in every call."""
    return np.sort(np.random.default_rng(0).permutation(n_cells)[:size])


def umap(latent: np.ndarray, seed: int = 0) -> np.ndarray:
    """UMAP with scanpy's settings, `(n_cells, 2)`."""
    from sklearn.neighbors import NearestNeighbors

    # Exact neighbours are quick at these sizes, and spare the compilation of UMAP's own search.
    n_neighbours = min(_N_NEIGHBOURS, len(latent) - 1)
    distances, neighbours = NearestNeighbors(n_neighbors=n_neighbours).fit(latent).kneighbors(latent)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="umap")
        from umap import UMAP

        known = neighbours, distances.astype(np.float32)
        mapper = UMAP(
            n_neighbours, min_dist=0.5, n_epochs=200, precomputed_knn=known, random_state=seed, n_jobs=1
        )
        return mapper.fit_transform(latent)
