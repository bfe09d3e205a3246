"""decoupler's pseudobulk workflow: summed counts, PyDESeq2, and ULM on the genes' Wald statistics."""

import anndata as ad
import decoupler as dc
import pandas as pd
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats


def pseudobulk(
    adata: ad.AnnData, net: pd.DataFrame, contrast: tuple, sample_key: str, adjust: list[str]
) -> pd.DataFrame:
    """Terms from the strongest rise down. A paired design has the sample among those to `adjust` for."""
    key, *sides = map(str, contrast)
    cells = adata[adata.obs[key].astype(str).isin(sides) & adata.obs[sample_key].notna()].copy()
    cells.obs = cells.obs[list(dict.fromkeys([key, sample_key, *adjust]))].astype(str)
    sums = dc.pp.pseudobulk(cells, sample_col=sample_key, groups_col=key)
    dc.pp.filter_samples(sums, min_cells=5, min_counts=100)
    dc.pp.filter_by_expr(sums, group=key)
    data = DeseqDataSet(adata=sums, design="~" + " + ".join([*adjust, key]), n_cpus=1, quiet=True)
    data.deseq2()
    stats = DeseqStats(data, [key, *sides], n_cpus=1, quiet=True)
    stats.summary()
    score, padj = dc.mt.ulm(stats.results_df[["stat"]].dropna().T, net)
    table = pd.DataFrame({"term": score.columns, "effect": score.iloc[0], "padj": padj.iloc[0]})
    return table.sort_values("effect", ascending=False, ignore_index=True)
