"""The cells of the integration benchmark. Every method gets the same cells and features."""

import anndata as ad
import mudata as md
import numpy as np
import scanpy as sc
from _common import DATA, load

N_CELLS = {"kang": 3000, "liu": 2000, "snare": 2000}
LONE_TYPES = ("NK cells", "B cells")
UNLABELLED = "unlabelled"


def cells(name: str) -> ad.AnnData | md.MuData:
    """One data set, with its classes in `obs["cell_type"]`."""
    if name == "studies":
        return two_studies()
    if name == "media":
        data = ad.read_h5ad(DATA / "cells/rna_kolodziejczyk2015_mouse_media.h5ad")
        data.obs["cell_type"] = data.obs["medium"]
        return data
    if name == "hao":
        return md.read_h5mu(DATA / "cells/cite_mosaic_hao2021_tiny.h5mu")
    data = load(name, N_CELLS[name], 2000)
    if name == "snare":
        # Rare peaks take most of MultiVI's time, and its tutorial leaves them out too.
        common = np.asarray((data["atac"].X > 0).mean(0)).ravel() > 0.01
        obs = data.obs
        data = md.MuData({"rna": data["rna"], "atac": data["atac"][:, common].copy()})
        data.obs = obs
    return data


def two_studies() -> ad.AnnData:
    """10x Genomics' PBMC without NK cells, and Wang's without B cells, in the five types that are common."""
    types = {"CD4+ T cells", "CD8+ T cells", "CD14+ monocytes", *LONE_TYPES}
    parts = {}
    for stem, removed in zip(("cite_pbmc10k", "cite_pbmc_wang2020"), LONE_TYPES, strict=True):
        rna = md.read_h5mu(DATA / f"cells/{stem}.h5mu")["rna"]
        kept = np.flatnonzero(rna.obs["cell_type"].isin(types - {removed}))
        kept = np.sort(np.random.default_rng(0).permutation(kept)[:2000])
        parts[stem] = rna[kept, ~rna.var_names.duplicated()]
    data = ad.concat(parts, label="batch", index_unique="-")
    data.X = data.X.astype(np.float32)
    sc.pp.highly_variable_genes(data, n_top_genes=2000, flavor="seurat_v3", batch_key="batch", subset=True)
    return data


def few_labels(data: ad.AnnData | md.MuData) -> np.ndarray:
    """The types of a random tenth of the cells, the same for every method and seed."""
    is_known = np.random.default_rng(0).permutation(data.n_obs) < data.n_obs // 10
    return np.where(is_known, data.obs["cell_type"].astype(str), UNLABELLED)


def held_out(name: str) -> tuple[ad.AnnData, ad.AnnData]:
    """A reference, and a query from another batch with types that the reference lacks."""
    if name == "kang":
        data = cells(name)
        is_query = data.obs["condition"] == "stimulated"
        in_reference = ~is_query & ~data.obs["cell_type"].isin(["NK", "CD16 Mono", "B", "B Activated"])
    else:
        data = cells("studies")
        is_query = data.obs["batch"] == {"wang": "cite_pbmc_wang2020", "10x": "cite_pbmc10k"}[name]
        in_reference = ~is_query
    return data[in_reference].copy(), data[is_query].copy()
