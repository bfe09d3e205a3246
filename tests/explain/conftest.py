"""Small made-up data with a known answer, and models of them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scvi
import torch
from anndata import AnnData
from mudata import MuData

import networkvi as nvi

GENES = [f"g{number}" for number in range(320)]
QUIET = {"enable_progress_bar": False, "early_stopping": False}


@pytest.fixture(scope="session")
def prior():
    """Thirty leaves of ten genes, under six branches and a root. The last twenty genes have no term."""
    edges = [(f"leaf{at // 10}", gene) for at, gene in enumerate(GENES[:300])]
    edges += [(f"branch{leaf // 5}", f"leaf{leaf}") for leaf in range(30)]
    edges += [("root", f"branch{branch}") for branch in range(6)]
    edges += [("twin", gene) for gene in GENES[1:11]]
    return nvi.prior.from_edges(pd.DataFrame(edges, columns=["source", "target"]), min_genes=2)


@pytest.fixture(scope="session")
def adata():
    """Treatment raises leaf0, lowers leaf29, and raises one gene of leaf10 greatly. Site shifts leaf20."""
    rng, n_cells = np.random.default_rng(0), 480
    cell = np.arange(n_cells)
    obs = pd.DataFrame(
        {
            "condition": np.where(cell % 2, "treated", "control"),
            "donor": [f"d{number}" for number in cell // 2 % 6],
            "kind": rng.choice(["a", "b", "c"], n_cells),
            "site": rng.choice(["north", "south"], n_cells),
            "age": rng.normal(size=n_cells),
        },
        index=[f"c{number}" for number in cell],
    )
    rates = rng.lognormal(0, 0.6, len(GENES)) * rng.lognormal(0, 0.1, (6, len(GENES)))[cell // 2 % 6]
    for genes, fold in ((slice(0, 10), 3), (slice(290, 300), 1 / 3), (100, 20), (310, 6)):
        rates[1::2, genes] *= fold
    rates[obs["site"] == "north", 200:210] *= 2
    return AnnData(sp.csr_matrix(rng.poisson(rates).astype(np.float32)), obs, pd.DataFrame(index=GENES))


@pytest.fixture(scope="session")
def model(adata, prior):
    scvi.settings.seed = 0
    nvi.NETWORKVI.setup_anndata(adata)
    model = nvi.NETWORKVI(adata, prior=prior, n_hidden=32, n_latent=4, n_programs=3)
    model.train(15, **QUIET)
    return model


@pytest.fixture(scope="session")
def study():
    """Twelve donors with two kinds of cell, of which cases have more of kind a.

    Cases raise leaf0, and leaf5 in kind a alone. Batch 2, which has most of the cases, raises leaf10. Age
    raises leaf15.
    """
    rng, donor = np.random.default_rng(2), np.arange(960) // 80
    about = {
        "donor": [f"d{at}" for at in range(12)],
        "status": np.repeat(["case", "control"], 6),
        "batch": ["2"] * 5 + ["1"] * 6 + ["2"],
        "age": rng.permutation(np.arange(20, 80, 5)),
    }
    obs = pd.DataFrame(about).iloc[donor].set_axis([f"c{at}" for at in range(960)])
    obs["kind"] = np.where(
        np.arange(960) % 80 < np.where(obs["status"] == "case", 55, 30) + donor % 3, "a", "b"
    )
    rates = rng.lognormal(0, 0.6, len(GENES)) * rng.lognormal(0, 0.1, (12, len(GENES)))[donor]
    rates[obs["status"] == "case", :10] *= 2
    rates[(obs["status"] == "case") & (obs["kind"] == "a"), 50:60] *= 2
    rates[obs["batch"] == "2", 100:110] *= 2
    rates[:, 150:160] *= obs[["age"]].to_numpy() / 50
    return AnnData(sp.csr_matrix(rng.poisson(rates).astype(np.float32)), obs, pd.DataFrame(index=GENES))


@pytest.fixture(scope="session")
def mosaic(adata):
    """Three modalities, each missing from some cells; treated cells lack protein more often."""
    rng, cell = np.random.default_rng(1), np.arange(adata.n_obs)

    def modality(names, rate, kept):
        counts = rng.poisson(rate * (1 + (cell % 2)[:, None] * rng.random(len(names))))
        return AnnData(sp.csr_matrix(counts.astype(np.float32)), adata.obs[[]], pd.DataFrame(index=names))[
            kept
        ].copy()

    data = MuData(
        {
            "rna": adata[cell % 7 > 0].copy(),
            "protein": modality([f"p{at}" for at in range(24)], 20, (cell % 4 != 1) & (cell > 30)),
            "atac": modality([f"chr1:{at}000-{at}500" for at in range(1, 81)], 0.4, cell % 7 < 5),
        }
    )
    data.obs[adata.obs.columns] = adata.obs
    return data


@pytest.fixture(scope="session")
def rich(mosaic, prior):
    """Every option that an explanation has to follow, with random weights that make each of them matter."""
    scvi.settings.seed = 0
    nvi.NETWORKVI.setup_mudata(
        mosaic, batch_key="site", continuous_covariate_keys=["age"], infer_panels=False
    )
    genes = {
        "protein": dict(zip(mosaic["protein"].var_names, GENES[:20], strict=False)),
        "atac": {peak: GENES[at // 2] for at, peak in enumerate(mosaic["atac"].var_names[:70])},
    }
    pairs = pd.DataFrame({"source": GENES[40:60], "target": GENES[:20]})
    options = {
        "gene_units": 2,
        "term_units": 2,
        "mixing": "gate",
        "n_hidden": 16,
        "n_latent": 4,
        "n_programs": 3,
    }
    model = nvi.NETWORKVI(
        mosaic,
        prior=prior,
        feature_genes=genes,
        interactions={"rna": pairs},
        encode_covariates=True,
        covariate_attention=True,
        **options,
    )
    with torch.no_grad():
        for parameter in model.module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.is_trained_ = True
    model.mix_batches()
    return model
