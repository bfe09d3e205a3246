import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData

import networkvi as nvi

N_GENES = 800
GENES = np.array([f"g{i}" for i in range(N_GENES)])


class Tissue:
    """Cells of two types and two batches, at many depths, with two programs and six odd cells.

    Genes 0 to 599 make up 30 terms. The weak program has half of term S10 and ten genes of no term.
    """

    markers = np.arange(0, 20), np.arange(20, 40)
    weak, strong = np.r_[200:210, 600:610], np.arange(620, 650)
    batch, odd = np.arange(660, 720), np.arange(730, 790)
    sets = {f"S{i}": GENES[20 * i : 20 * i + 20] for i in range(30)}

    def __init__(self):
        edges = [(gene, name) for name, genes in self.sets.items() for gene in genes]
        edges += [(name, "everything") for name in self.sets] + [("S0", "broader"), ("S2", "broader")]
        self.prior = nvi.prior.from_edges(pd.DataFrame(edges, columns=["child", "parent"]))
        self.level = np.random.default_rng(0).lognormal(-0.7, 0.7, N_GENES)
        self.level[self.weak] = 0.5

    def cells(self, n=2000, seed=0, structure=True):
        rng = np.random.default_rng([1, seed])
        obs = pd.DataFrame({key: rng.random(n) < share for key, share in (("weak", 0.15), ("strong", 0.2))})
        obs["type"], obs["batch"] = rng.choice(["A", "B"], n, p=[0.7, 0.3]), rng.choice(["x", "y"], n)
        obs["depth"] = rng.lognormal(0, 0.5, n)
        rate = np.outer(obs["depth"], self.level)
        rate[np.ix_(obs["batch"] == "y", self.batch)] *= 3
        if structure:
            changes = [
                (obs["type"] == name, genes, 6) for name, genes in zip("AB", self.markers, strict=True)
            ]
            changes += [(obs["weak"], self.weak, 2.0), (obs["strong"], self.strong, 5)]
            for cells, genes, fold in [*changes, (np.arange(n) < 6, self.odd, 30)]:
                rate[np.ix_(cells, genes)] *= fold
        counts = rng.poisson(rate * rng.gamma(10, 0.1, rate.shape)).astype(np.float32)
        return AnnData(sp.csr_matrix(counts), obs.rename(index=str), pd.DataFrame(index=GENES))


@pytest.fixture(scope="session")
def tissue():
    return Tissue()


@pytest.fixture(scope="session")
def model(tissue, toy):
    return toy.train(toy.model(tissue.cells(), prior=tissue.prior), 10, batch_size=128, lr=0.01)


@pytest.fixture(scope="session")
def programs(model):
    return model.discover_programs()
