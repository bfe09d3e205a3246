"""Other tools that find programs. Each gives cells × programs, and programs × genes."""

import tempfile
from pathlib import Path

import anndata as ad
import numpy as np
import scanpy as sc

Found = tuple[np.ndarray, np.ndarray]
N_FACTORS = 30  # cNMF has no default for this.


def cnmf(adata: ad.AnnData, sets: dict[str, np.ndarray]) -> Found:
    from cnmf import cNMF

    with tempfile.TemporaryDirectory() as folder:
        ad.AnnData(adata.X, adata.obs[[]], adata.var[[]]).write_h5ad(path := Path(folder) / "counts.h5ad")
        run = cNMF(output_dir=folder, name="run")
        run.prepare(str(path), components=[N_FACTORS], seed=0)
        run.factorize()
        run.combine()
        run.consensus(k=N_FACTORS, show_clustering=False)
        usage, weights, *_ = run.load_results(K=N_FACTORS, density_threshold=0.5)
    return usage.to_numpy(), weights.reindex(adata.var_names).fillna(0).to_numpy().T


def spectra(adata: ad.AnnData, sets: dict[str, np.ndarray]) -> Found:
    import Spectra

    logged = ad.AnnData(adata.X.toarray(), adata.obs[[]], adata.var[[]])
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    logged.var["highly_variable"] = True
    given = {term: list(genes) for term, genes in sets.items()}
    Spectra.est_spectra(logged, given, use_cell_types=False, cell_type_key=None, label_factors=False)
    return logged.obsm["SPECTRA_cell_scores"], logged.uns["SPECTRA_factors"]


def expimap(adata: ad.AnnData, sets: dict[str, np.ndarray]) -> Found:
    ad.read = ad.read_h5ad  # scArches imports it under its old name.
    from scarches.models import EXPIMAP

    adata = ad.AnnData(adata.X.toarray(), adata.obs[[]].assign(study="one"), adata.var[[]])
    adata.varm["I"] = np.stack([adata.var_names.isin(genes) for genes in sets.values()], 1).astype(int)
    # Without its soft mask, it could add no gene to a term.
    model = EXPIMAP(adata, condition_key="study", soft_mask=True)
    model.train(alpha_l1=0.4, monitor=False)
    weights = model.model.decoder.L0.expr_L.weight.detach().numpy().T
    signs = np.sign(weights.sum(1))
    return model.get_latent(mean=True) * signs, weights * signs[:, None]


PEERS = {"cNMF": cnmf, "Spectra": spectra, "expiMap": expimap}
