"""Each cell's quality measures and doublet score. They are for the user to judge, and no cell is dropped."""

import logging
import warnings

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

from networkvi import prior
from networkvi.data import Cells

logger = logging.getLogger(__name__)

DOUBLET = "networkvi_doublet"
_BLOCK = 5000
_MAX_CELLS = 100_000  # Scrublet takes about a second for every thousand.
_MIN_CELLS, _MIN_GENES = 200, 500
_N_COMPONENTS = 30
_THRESHOLD = 0.2  # Scrublet's own choice needs two modes among the simulated doublets, and often lacks them.


def mitochondrial(var: pd.DataFrame) -> np.ndarray:
    """A mask of the mitochondrial genes."""
    organism = prior.organism_of({"rna": var}) or "human"
    genes = prior.markers(organism).loc[["mitochondrial RNA"], "markers"]
    return prior.marked_features(genes, var, "rna", organism).members.toarray()[0] > 0


def quality(sizes: np.ndarray, n_genes: np.ndarray, n_mito: np.ndarray | None) -> pd.DataFrame:
    """Scanpy's measures, from each cell's counts; NaN for a cell that has none."""
    table = pd.DataFrame({"total_counts": sizes, "n_genes": n_genes})
    if n_mito is not None:
        table["pct_mito"] = 100 * n_mito / table["total_counts"]
    return table.where(table["total_counts"] > 0).astype(np.float32).add_prefix("networkvi_")


def doublets(cells: Cells, libraries: np.ndarray, seed: int) -> pd.DataFrame:
    """Scrublet (Wolock et al. 2019) in each library. The score is NaN where cells or genes are too few."""
    scores = np.full(len(cells), np.nan, dtype=np.float32)
    if len(cells) > _MAX_CELLS:
        logger.info("Doublets are not sought in over %s cells.", f"{_MAX_CELLS:,}")
    for library in np.unique(libraries) if len(cells) <= _MAX_CELLS else ():
        own = np.random.default_rng(seed).permutation(np.flatnonzero(libraries == library))
        # A large library goes in random parts, since Scrublet's time grows faster than its cells.
        for part in map(np.sort, np.array_split(own, len(own) // _BLOCK + 1)):
            scores[part] = _scrublet(AnnData(cells.counts("rna", part)), seed)
    if np.isnan(scores).all():
        return pd.DataFrame(index=range(len(cells)))
    return pd.DataFrame({f"{DOUBLET}_score": scores, DOUBLET: scores > _THRESHOLD})


def _scrublet(block: AnnData, seed: int) -> np.ndarray | float:
    if (block.X.getnnz(1) >= 3).sum() < _MIN_CELLS or (block.X.getnnz(0) >= 3).sum() < _MIN_GENES:
        return np.nan
    options = {"threshold": _THRESHOLD, "n_prin_comps": _N_COMPONENTS, "use_approx_neighbors": False}
    with warnings.catch_warnings(action="ignore"):  # They are about Scrublet's own copies.
        try:
            sc.pp.scrublet(block, verbose=False, random_state=seed, **options)
        except ValueError:  # Fewer genes vary than it has components.
            return np.nan
    return block.obs["doublet_score"].to_numpy(np.float32)
