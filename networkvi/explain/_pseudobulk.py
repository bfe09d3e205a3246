"""Genes by pseudobulk: each replicate's summed counts, tested by PyDESeq2 under the design of the terms."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import ndtri

from networkvi._memory import check_fits
from networkvi.data import Cells
from networkvi.explain._contrast import Contrast
from networkvi.explain._contrasts import Part, contrasts
from networkvi.explain._depth import BLOCK, depths
from networkvi.explain._design import Design

_MIN_COUNT = 10


def require_pydeseq2() -> None:
    if find_spec("pydeseq2") is None:
        raise ImportError("Genes by pseudobulk need PyDESeq2, the 'pseudobulk' extra: pip install pydeseq2.")


def differential_genes(
    cells: Cells, modality: str, design: Design, *, strict: bool
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each comparison's table of features, from the strongest rise to the strongest fall."""
    names = np.array(cells.layout.features[modality], dtype=object)
    for keys, contrast, parts in contrasts(design, depths(cells, [modality])[modality] > 0, strict=strict):
        check_fits(
            160 * len(contrast.x) * len(names), "The pseudobulk counts", "Subset adata to fewer features."
        )
        counts, measured = zip(*(_summed(cells, modality, part) for part in parts), strict=True)
        summed = np.concatenate(counts).round().astype(np.int64)
        kept = np.logical_and.reduce(measured) & (summed.sum(0) >= _MIN_COUNT) & ((summed > 0).sum(0) > 1)
        if kept.sum() < 2:
            raise ValueError(
                f"Under 2 features have {_MIN_COUNT} counts in all for {keys}: use larger groups."
            )
        yield keys, _deseq2(summed[:, kept], names[kept], contrast)


def _summed(cells: Cells, modality: str, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Replicates × features, and the features that all of these cells measured."""
    strata, pool = part.level.strata, part.pooled.pool.tocsc()
    used = np.flatnonzero(np.diff(pool.indptr)[strata.of_cell])
    total = np.zeros((pool.shape[0], len(cells.layout.features[modality])))
    measured = np.ones(total.shape[1], dtype=bool)
    for block in np.split(used, np.arange(BLOCK, len(used), BLOCK)):
        positions = strata.positions[block]
        total += (sp.csr_matrix(pool[:, strata.of_cell[block]]) @ cells.counts(modality, positions)).toarray()
        if (mask := cells.mask(modality, positions)) is not None:
            measured &= mask.all(0)
    return total, measured


def _deseq2(counts: np.ndarray, names: np.ndarray, contrast: Contrast) -> pd.DataFrame:
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    matrix, wanted = contrast.fixed_effects()
    index = pd.Index([f"replicate {at}" for at in range(len(counts))])
    data = DeseqDataSet(
        counts=pd.DataFrame(counts, index, names),
        metadata=pd.DataFrame(index=index),
        design=pd.DataFrame(matrix, index).add_prefix("column "),
        size_factors_fit_type="ratio" if counts.all(0).any() else "poscounts",
        n_cpus=1,
        quiet=True,
    )
    data.deseq2()
    stats = DeseqStats(data, wanted, n_cpus=1, quiet=True)
    stats.summary()
    found = stats.results_df
    effect, margin = found["log2FoldChange"], ndtri(0.975) * found["lfcSE"]
    columns = {
        "gene": names,
        "effect": effect,
        "ci_low": effect - margin,
        "ci_high": effect + margin,
        "pval": found["pvalue"],
        "padj": found["padj"],
        "mean_count": found["baseMean"],
        "design": str(contrast),
    }
    return pd.DataFrame(columns).iloc[np.argsort(-found["stat"].fillna(0).to_numpy(), kind="stable")]
