"""The cells of the integration benchmark. Every method gets the same cells and features."""

from functools import cache

import anndata as ad
import mudata as md
import numpy as np
import scanpy as sc
from _common import DATA, load

N_CELLS = {"kang": 3000, "liu": 2000, "snare": 2000}
LONE_TYPES = ("NK cells", "B cells")
UNLABELLED = "unlabelled"


def cells(name: str) -> ad.AnnData | md.MuData:
    """One data set, with its classes in `obs["cell_type"]`, and a random tenth of them in `"few_labels"`."""
    data = _read(name).copy()
    is_known = np.random.default_rng(0).permutation(data.n_obs) < data.n_obs // 10
    data.obs["few_labels"] = np.where(is_known, data.obs["cell_type"].astype(str), UNLABELLED)
    return data


@cache
def _read(name: str) -> ad.AnnData | md.MuData:
    if name == "studies":
        return two_studies()
    if name == "media":
        data = ad.read_h5ad(DATA / "cells/rna_kolodziejczyk2015_mouse_media.h5ad")
        data.obs["cell_type"] = data.obs["medium"]
        return data
    if name == "pancreas":
        return ad.read_h5ad(DATA / "cells/rna_pancreas_two_technologies.h5ad")
    if name == "hao":
        return md.read_h5mu(DATA / "cells/cite_mosaic_hao2021_tiny.h5mu")
    data = load(name.removesuffix("-all"), N_CELLS.get(name), 2000)
    if name.startswith("snare"):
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


def held_out(name: str) -> tuple[ad.AnnData | md.MuData, ad.AnnData | md.MuData]:
    """A reference, and a query from another batch with types that the reference lacks."""
    data = cells(name if name in ("kang", "liu") else "studies")
    kind = data.obs["cell_type"].astype(str)
    if name == "kang":
        is_query, lacks = (
            data.obs["condition"] == "stimulated",
            kind.isin(["NK", "CD16 Mono", "B", "B Activated"]),
        )
    elif name == "liu":
        is_query, lacks = data.obs["batch"] == data.obs["batch"].cat.categories[-1], kind.str.startswith("NK")
    else:
        is_query, lacks = (
            data.obs["batch"] == {"wang": "cite_pbmc_wang2020", "10x": "cite_pbmc10k"}[name],
            False,
        )
    return data[~(is_query | lacks)].copy(), data[is_query].copy()
