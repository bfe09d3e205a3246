"""The peers of the integration benchmark, each at its own defaults and trained to its own end.

Trained models are kept in `NETWORKVI_BENCHMARK_CACHE`, by default a folder in the user's cache.
"""

import json
import os
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pooch
import scanpy as sc
from _common import BATCH_KEYS, peer, prepare
from _integration_data import cells

CACHE = Path(os.environ.get("NETWORKVI_BENCHMARK_CACHE") or pooch.os_cache("networkvi-benchmarks"))


def trained_peer(name: str):
    """scVI, totalVI or MultiVI on this data set, and the CPU seconds and epochs that it took."""
    prepare(0, 1)
    model, folder = peer(name, cells(name)), CACHE / "peers" / name
    if not (folder / "cost.json").exists():
        start = time.process_time()
        model.train(enable_progress_bar=False)
        cost = {"seconds": time.process_time() - start, "epochs": len(model.history["elbo_train"])}
        model.save(str(folder), overwrite=True)
        np.save(folder / "latent.npy", model.get_latent_representation())
        (folder / "cost.json").write_text(json.dumps(cost))
    return type(model).load(str(folder), model.adata), json.loads((folder / "cost.json").read_text())


def components(data, *, all_modalities: bool = False) -> np.ndarray:
    """30 principal components of the scaled log counts of RNA, or of all modalities side by side."""
    parts = {"rna": data} if isinstance(data, ad.AnnData) else data.mod
    columns = []
    for modality in parts if all_modalities else ["rna"]:
        part = ad.AnnData(parts[modality].X.astype(np.float32))
        sc.pp.normalize_total(part)
        sc.pp.log1p(part)
        sc.pp.scale(part, max_value=10)
        columns.append(part.X)
    return sc.pp.pca(np.hstack(columns), 30, random_state=0)


def harmony(name: str, data, embedding: np.ndarray, seed: int) -> np.ndarray:
    import harmonypy

    options = {"verbose": False, "random_state": seed, "ncores": 1}
    return np.asarray(harmonypy.run_harmony(embedding, data.obs, BATCH_KEYS[name], **options).Z_corr)
