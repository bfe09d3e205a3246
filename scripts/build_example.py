"""Cut the bundled example from the IFN-β data of Kang et al. (2018).

    python scripts/build_example.py rna_kang2018_ifnb.h5ad

The input holds raw counts, with `condition` and `cell_type` in `obs`. No other column is kept.
"""

import argparse
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi._files import atomic_path

TARGET = Path(__file__).parents[1] / "networkvi" / "datasets" / "ifnb.h5ad"
CELLS_PER_CONDITION = 1200
MIN_CELLS = 5
CREDIT = (
    "Counts: Kang et al. (2018), Multiplexed droplet single-cell RNA-sequencing using natural genetic "
    "variation, GEO GSE96583. Cell types: Satija lab."
)


def cut(adata: anndata.AnnData) -> anndata.AnnData:
    """As many random cells from each condition, and the genes that they express."""
    rng, condition = np.random.default_rng(0), adata.obs["condition"].to_numpy()
    drawn = [
        rng.choice(np.flatnonzero(condition == name), CELLS_PER_CONDITION, replace=False)
        for name in np.unique(condition)
    ]
    cells = np.sort(np.concatenate(drawn))
    counts = sp.csr_matrix(adata.X[cells])
    genes = counts.getnnz(axis=0) >= MIN_CELLS
    obs = adata.obs.iloc[cells][["condition", "cell_type"]]
    var = pd.DataFrame(index=adata.var_names[genes])
    return anndata.AnnData(counts[:, genes].astype(np.uint16), obs, var, uns={"credit": CREDIT})


def write(adata: anndata.AnnData, path: Path) -> None:
    """Write an .h5ad file. Dense, shuffled counts compress better than their sparse indices."""
    counts = adata.X.toarray()
    with atomic_path(path) as scratch:
        anndata.AnnData(obs=adata.obs, var=adata.var, uns=adata.uns).write_h5ad(scratch, compression="gzip")
        with h5py.File(scratch, "r+") as file:
            options = {"compression": "gzip", "compression_opts": 9, "shuffle": True}
            anndata.io.write_elem(file, "X", counts, dataset_kwargs=options | {"chunks": (len(counts), 256)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    example = cut(anndata.read_h5ad(parser.parse_args().source))
    write(example, TARGET)
    print(f"{TARGET}: {example.n_obs:,} cells, {example.n_vars:,} genes, {TARGET.stat().st_size:,} bytes")
