import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp

from networkvi.data._cells import Cells
from networkvi.data._layout import Setup
from networkvi.data._loader import Loader
from networkvi.data._register import register


@pytest.fixture(scope="module", params=["memory", "disk"])
def cells(toy, request, tmp_path_factory):
    """Cells whose first count is their position plus one."""
    adata = toy.adata(n_cells=1500)
    adata.X = sp.hstack([np.arange(1500)[:, None] + 1, adata.X[:, 1:]], "csr")
    if request.param == "disk":
        adata.write_h5ad(path := tmp_path_factory.mktemp("cells") / "a.h5ad")
        adata = ad.read_h5ad(path, backed="r")
    return Cells(adata, register(adata, Setup()).layout)


def seen(loader):
    return [(batch.measured["rna"].counts.to_dense()[:, 0] - 1).long().tolist() for batch in loader]


@pytest.mark.parametrize(
    ("n_cells", "n_ranks", "batch_size"), [(1500, 1, 64), (129, 2, 64), (1001, 3, 7), (5, 2, 1)]
)
def test_ranks_see_each_cell_once_in_the_same_number_of_steps(cells, n_cells, n_ranks, batch_size):
    indices = np.random.default_rng(0).permutation(1500)[:n_cells]
    loaders = [Loader(cells, indices, batch_size, 0, rank, n_ranks) for rank in range(n_ranks)]
    steps = [seen(loader) for loader in loaders]
    assert {len(own) for own in steps} == {len(loaders[0])} and all(step for own in steps for step in own)
    assert sorted(cell for own in steps for step in own for cell in step) == sorted(indices)


def test_each_epoch_has_its_own_well_mixed_order(cells):
    first, again, second = (seen(Loader(cells, np.arange(1500), 64, 0, epoch=epoch)) for epoch in (0, 0, 1))
    assert first == again != second
    assert min(np.ptp(step) for step in first) > 750
