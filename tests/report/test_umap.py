import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from networkvi.report._umap import umap


def test_map_keeps_neighbours_that_principal_components_lose():
    rng, blob = np.random.default_rng(0), np.arange(400) % 16
    latent = rng.normal(10 * np.eye(16)[blob], 1).astype(np.float32)
    places = umap(latent)
    nearest = NearestNeighbors(n_neighbors=5).fit(places).kneighbors(return_distance=False)
    assert (blob[nearest] == blob[:, None]).mean() > 0.99
    assert trustworthiness(latent, places) > 0.97 > trustworthiness(latent, PCA(2).fit_transform(latent))
    assert np.array_equal(places, umap(latent)) and not np.array_equal(places, umap(latent, seed=1))


@pytest.mark.parametrize("latent", [np.zeros((30, 4)), np.arange(10.0)[:, None]])
def test_identical_cells_or_one_dimension_give_finite_places(latent):
    places = umap(latent)
    assert places.shape == (len(latent), 2) and np.isfinite(places).all()
