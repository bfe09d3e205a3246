"""Real cells with programs planted in them, of which the ontology knows only half."""

from dataclasses import dataclass

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
from _common import DATA

import networkvi as nvi

ACTIVE = 0.15
# The source, the share of its cells, the share of cells in which a gene must be seen, and the programs.
SETS = {
    "kang": ("kang", 1.0, 0.06, [2, 3, 5] * 6),
    "pbmc": ("pbmc", 1.0, 0.03, [2, 3, 5] * 6),
    "bright": ("kang", 0.5, 0.13, [3, 5] * 3),
    "faint": ("kang", 0.5, 0.05, [2, 3, 5] * 5),
}


@dataclass
class Planted:
    """One program: `listed` genes are half of its term's, and `hidden` ones are from outside it."""

    term: str
    fold: int
    listed: np.ndarray
    hidden: np.ndarray
    active: np.ndarray


def gene_sets(adata: ad.AnnData) -> pd.Series:
    """The features of each GO term."""
    wiring = nvi.prior.wire(adata.var, "rna", nvi.prior.gene_ontology())
    term, gene = wiring.membership().nonzero()
    links = pd.DataFrame({"gene": wiring.link_gene, "feature": wiring.features[wiring.link_feature]})
    pairs = pd.DataFrame({"term": wiring.term_ids[term], "gene": gene}).merge(links)
    return pairs.groupby("term")["feature"].agg(lambda names: np.array(sorted(set(names)), dtype=object))


def planted(name: str, seed: int) -> tuple[ad.AnnData, list[Planted], pd.Series]:
    """The counts, their programs, and every term's genes. No two programs share a gene."""
    source, share, seen, folds = SETS[name]
    if source == "kang":
        adata = ad.read_h5ad(DATA / "cells/rna_kang2018_ifnb.h5ad")
        adata = adata[adata.obs["condition"] == "control"]
    else:
        adata = md.read_h5mu(DATA / "cells/cite_pbmc10k.h5mu")["rna"]
    rng = np.random.default_rng(seed)
    genes = np.asarray((adata.X > 0).mean(0)).ravel() >= seen
    adata = adata[np.sort(rng.permutation(adata.n_obs)[: int(share * adata.n_obs)]), genes].copy()
    sets = gene_sets(adata)
    terms, used = [], set()
    candidates = rng.permutation(sets.index[sets.map(len).between(20, 50)])
    # Too few terms are disjoint, so the last ones may share a few genes, which they leave unplanted.
    free = {}
    for allowed in range(10):
        for term in candidates:
            if len(terms) < len(folds) and len(used.intersection(sets[term])) <= allowed:
                terms.append(term)
                free[term] = np.array([gene for gene in sets[term] if gene not in used], dtype=object)
                used.update(sets[term])
    outside = list(rng.permutation(adata.var_names[~adata.var_names.isin(used)]))
    counts, programs = adata.X.toarray().astype(np.int64), []
    for term, fold in zip(terms, folds, strict=True):
        listed = rng.permutation(free[term])[: len(sets[term]) // 2]
        hidden = np.array([outside.pop() for _ in listed], dtype=object)
        active = rng.random(adata.n_obs) < ACTIVE
        block = np.ix_(~active, adata.var_names.get_indexer([*listed, *hidden]))
        counts[block] = rng.binomial(counts[block], 1 / fold)
        programs.append(Planted(term, fold, listed, hidden, active))
    adata.X = type(adata.X)(counts.astype(np.float32))
    return adata, programs, sets
