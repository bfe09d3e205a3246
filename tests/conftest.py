import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

GENES = [f"GENE{i}" for i in range(40)]
PROTEINS = [f"ab{i}" for i in range(8)]
PEAKS = [f"chr1:{1000 * i + 1000}-{1000 * i + 1500}" for i in range(60)]


@pytest.fixture(scope="session")
def shared():
    """The folder of real data. Without it a test skips, unless NETWORKVI_REQUIRE_DATA is set."""
    folder = Path(os.environ.get("NETWORKVI_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("NETWORKVI_REQUIRE_DATA") else pytest.skip
        stop(f"real data not found in {folder}: set NETWORKVI_TEST_DATA")
    return folder


class Toy:
    """Simulated cells of three kinds. Kind k raises genes 10k to 10k+9, which make up term T<k>."""

    def __init__(self):
        import networkvi as nvi

        edges = [(gene, f"T{i // 10}") for i, gene in enumerate(GENES[:36])]
        edges += [("T0", "AB"), ("T1", "AB"), ("AB", "ROOT"), ("T2", "ROOT"), ("T3", "ROOT")]
        self.prior = nvi.prior.from_edges(pd.DataFrame(edges, columns=["child", "parent"]))
        self.genes = {
            "protein": {name: GENES[10 * (i % 3) + i // 3] for i, name in enumerate(PROTEINS)},
            "atac": {name: GENES[i // 2] if i % 7 else None for i, name in enumerate(PEAKS)},
        }

    def mudata(self, n_cells=180, seed=0, batches=("a", "b"), modalities=("rna", "prot", "atac")):
        from anndata import AnnData
        from mudata import MuData

        rng = np.random.default_rng(seed)
        kind, batch = rng.integers(0, 3, n_cells), np.arange(n_cells) * len(batches) // n_cells
        columns = {
            "kind": pd.Categorical([f"k{k}" for k in kind]),
            "batch": pd.Categorical(np.array(batches)[batch]),
            "donor": pd.Categorical(rng.choice(["d1", "d2", "d3"], n_cells)),
            "age": rng.normal(50, 10, n_cells),
        }
        obs = pd.DataFrame(columns, index=[f"cell{seed}-{i}" for i in range(n_cells)])
        shift = np.exp(0.3 * rng.normal(size=(len(batches), 40)))[batch]
        counts = {
            "rna": (rng.poisson(shift * (0.7 + 5 * (np.arange(40) // 10 == kind[:, None]))), GENES),
            "prot": (rng.poisson(4 + 80 * (np.arange(8) % 3 == kind[:, None])), PROTEINS),
            "atac": (rng.poisson(0.1 + 0.9 * (np.arange(60) // 20 == kind[:, None])), PEAKS),
        }
        parts = {
            name: AnnData(
                sp.csr_matrix(counts[name][0].astype("f4")), obs.copy(), {"var_names": counts[name][1]}
            )
            for name in modalities
        }
        mdata = MuData(parts)
        mdata.obs = obs.copy()
        return mdata

    def adata(self, **options):
        return self.mudata(modalities=["rna"], **options)["rna"].copy()

    def model(self, data, setup=None, seed=0, **options):
        import scvi
        from anndata import AnnData

        from networkvi import NETWORKVI
        from networkvi.data import registration_of

        scvi.settings.seed = seed
        method = NETWORKVI.setup_anndata if isinstance(data, AnnData) else NETWORKVI.setup_mudata
        method(data, **{"batch_key": "batch"} | (setup or {}))
        genes = {name: self.genes[name] for name in registration_of(data).var if name in self.genes}
        defaults = {
            "prior": self.prior,
            "feature_genes": genes,
            "n_latent": 4,
            "n_hidden": 16,
            "n_programs": 4,
        }
        return NETWORKVI(data, **defaults | options)

    def train(self, model, max_epochs=2, **options):
        model.train(
            max_epochs, **{"batch_size": 32, "accelerator": "auto", "enable_progress_bar": False} | options
        )
        return model

    def trained(self, data, setup=None, max_epochs=2, **options):
        return self.train(self.model(data, setup, **options), max_epochs)


@pytest.fixture(scope="session")
def toy():
    return Toy()


@pytest.fixture(scope="session")
def rna_model(toy):
    """A trained model that tests must leave as it is."""
    return toy.trained(toy.adata(), max_epochs=30)


@pytest.fixture(scope="session")
def trimodal_model(toy):
    """A trained model of all three modalities, with covariates, that tests must leave as it is."""
    setup = {"categorical_covariate_keys": ["donor"], "continuous_covariate_keys": ["age"]}
    return toy.train(toy.model(toy.mudata(n_cells=300), setup), 40, lr=0.01)


@pytest.fixture(autouse=True)
def seeded():
    """No test's random numbers depend on the tests before it."""
    import scvi
    import torch

    if scvi.settings.seed:  # It sets the split of cells. Setting it also logs a line.
        scvi.settings.seed = 0
    torch.manual_seed(0)
    np.random.seed(0)
