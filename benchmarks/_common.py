"""Data sets, models and scores that the benchmarks share."""

import logging
import os
import time
import warnings
from pathlib import Path

import anndata as ad
import mudata as md
import numba
import numpy as np
import scanpy as sc
import torch

DATA = Path(os.environ.get("NETWORKVI_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
OUT = Path(__file__).parent / "out"
PEERS = {"kang": "scVI", "liu": "totalVI", "snare": "MultiVI"}
BATCH_KEYS = {"kang": "condition"} | dict.fromkeys(
    ("liu", "snare", "snare-all", "studies", "pancreas", "media", "hao"), "batch"
)
QUIET = {"enable_progress_bar": False, "early_stopping": False}


def prepare(seed: int, threads: int) -> None:
    import scvi

    warnings.simplefilter("ignore")
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "scvi", "networkvi"):
        logging.getLogger(name).setLevel(logging.ERROR)
    scvi.settings.seed = seed
    # numba goes first, because starting its pool resets the count that it shares with torch.
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)


def load(name: str, n_cells: int | None = None, n_genes: int | None = 4000) -> ad.AnnData | md.MuData:
    """Kang with `n_genes` variable genes, Liu or SNARE; `n_cells` takes the same random cells each time."""
    if name == "kang":
        data = ad.read_h5ad(DATA / "cells/rna_kang2018_ifnb.h5ad")
        if n_genes:
            sc.pp.highly_variable_genes(data, n_top_genes=n_genes, flavor="seurat_v3", subset=True)
    else:
        stem = {"liu": "cite_liu2021_covid", "snare": "multiome_snare_mouse_cortex"}[name]
        data = md.read_h5mu(DATA / f"cells/{stem}.h5mu")
    if n_cells:
        data = data[np.sort(np.random.default_rng(0).permutation(data.n_obs)[:n_cells])].copy()
    for part in data.mod.values() if isinstance(data, md.MuData) else [data]:
        part.X = part.X.astype(np.float32)
    return data


def with_protein_in_obsm(data: md.MuData) -> ad.AnnData:
    adata = data["rna"].copy()
    adata.obsm["protein"] = data["prot"].to_df()
    return adata


def peer(name: str, data: ad.AnnData | md.MuData, **options: object):
    """The stock model for this data set. Only scVI's likelihood departs from the defaults."""
    import scvi

    if isinstance(data, ad.AnnData):
        scvi.model.SCVI.setup_anndata(data, batch_key=BATCH_KEYS[name])
        return scvi.model.SCVI(data, gene_likelihood="nb", **options)
    if name == "liu":
        adata = with_protein_in_obsm(data)
        scvi.model.TOTALVI.setup_anndata(adata, batch_key="batch", protein_expression_obsm_key="protein")
        return scvi.model.TOTALVI(adata, **options)
    scvi.model.MULTIVI.setup_mudata(
        data, batch_key="batch", modalities={"rna_layer": "rna", "atac_layer": "atac"}
    )
    return scvi.model.MULTIVI(data, n_genes=data["rna"].n_vars, n_regions=data["atac"].n_vars, **options)


def prior_options(name: str) -> dict:
    """Mouse data need annotations and coordinates of their own."""
    import networkvi as nvi

    if name not in ("snare", "snare-all", "media"):
        return {}
    priors = DATA / "priors"
    return {
        "prior": nvi.prior.read_go(priors / "go-basic.obo.gz", priors / "mgi.derived.gaf.gz"),
        "gene_table": priors / "mouse_GRCm38_mm10_ensembl90.tsv.gz",
    }


def ours(name: str, data: ad.AnnData | md.MuData, labels: dict | None = None, **options: object):
    import networkvi as nvi

    setup = nvi.NETWORKVI.setup_mudata if isinstance(data, md.MuData) else nvi.NETWORKVI.setup_anndata
    setup(data, batch_key=BATCH_KEYS[name], **labels or {})
    return nvi.NETWORKVI(data, **(prior_options(name) | options))


def knn_accuracy(latent: np.ndarray, labels: np.ndarray) -> float:
    """Five-fold accuracy of a 15-neighbour vote."""
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    folds = KFold(5, shuffle=True, random_state=0)
    return float(
        cross_val_score(KNeighborsClassifier(15), latent, np.asarray(labels, dtype=str), cv=folds).mean()
    )


def peak_gib() -> float:
    """The peak memory of this process alone, on Linux. `ru_maxrss` would include its parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def epoch_timer():
    """A callback whose `seconds` holds the wall time of each epoch."""
    from lightning.pytorch.callbacks import Callback

    class Timer(Callback):
        def on_fit_start(self, *_):
            self.seconds = []

        def on_train_epoch_start(self, *_):
            self.start = time.perf_counter()

        def on_train_epoch_end(self, *_):
            self.seconds.append(time.perf_counter() - self.start)

    return Timer()
