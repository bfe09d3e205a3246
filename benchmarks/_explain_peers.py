"""decoupler's ULM and AUCell on the model's own gene sets, and programs planted in real cells."""

import anndata as ad
import decoupler as dc
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import stats

PEERS = {"ULM": dc.mt.ulm, "AUCell": dc.mt.aucell}


def gene_sets(model) -> pd.DataFrame:
    """Each term's features, as decoupler's `source` and `target`."""
    wiring = model.prior["rna"]
    term, gene = wiring.membership().nonzero()
    links = pd.DataFrame({"gene": wiring.link_gene, "target": wiring.features[wiring.link_feature]})
    return pd.DataFrame({"source": wiring.term_ids[term], "gene": gene}).merge(links)[["source", "target"]]


def scores(adata: ad.AnnData, net: pd.DataFrame, depth: float) -> dict[str, pd.DataFrame]:
    """Cells × terms by each peer, from log-normalised counts."""
    logged = adata.copy()
    sc.pp.normalize_total(logged, target_sum=depth)
    sc.pp.log1p(logged)
    frame = logged.to_df()
    return {name: method(frame, net, tmin=1, empty=False)[0] for name, method in PEERS.items()}


def t_test(first: pd.DataFrame, second: pd.DataFrame, *, paired: bool = False) -> pd.DataFrame:
    """A peer's terms from the strongest rise down, as decoupler's tutorials rank them."""
    test = stats.ttest_rel(first, second) if paired else stats.ttest_ind(first, second, equal_var=False)
    padj = stats.false_discovery_control(np.nan_to_num(test.pvalue, nan=1))
    table = pd.DataFrame({"term": first.columns, "t": np.nan_to_num(test.statistic), "padj": padj})
    return table.sort_values("t", ascending=False)


def disjoint_terms(net: pd.DataFrame, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random terms that share no gene, with their features."""
    sets, chosen, used = net.groupby("source")["target"].unique(), {}, set()
    for term in rng.permutation(sets.index):
        if len(chosen) < n and used.isdisjoint(sets[term]):
            chosen[term] = sets[term]
            used.update(sets[term])
    return chosen


def thin(adata: ad.AnnData, genes: np.ndarray, keep: np.ndarray | float, rng: np.random.Generator) -> None:
    """Keep each count of these genes with a cell's chance `keep`: a fold change with real data's noise."""
    counts = adata.X
    chance = np.repeat(np.broadcast_to(keep, adata.n_obs), np.diff(counts.indptr))
    chance = np.where(adata.var_names.isin(genes)[counts.indices], chance, 1)
    counts.data = rng.binomial(counts.data.astype(int), chance).astype(np.float32)
    counts.eliminate_zeros()
