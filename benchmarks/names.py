"""Names of cell types and programs, the populations that programs mark, and a run's clusters.

    python benchmarks/names.py [--only SECTION ...] [--sets NAME ...] [--cells N]

The vocabulary and the methods were made without looking at the sets `cortex` and `sorted`. The table that
translates the studies' labels is model-labelled.
"""

import argparse
from collections import Counter

import _common as common
import anndata as ad
import mudata as md
import networkx as nx
import numpy as np
import pandas as pd
import scanpy as sc
from scipy.stats import rankdata
from sklearn.decomposition import NMF
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsTransformer

import networkvi as nvi
from networkvi._run import _map

SETS = {
    "kang": "rna_kang2018_ifnb.h5ad",
    "liu": "cite_liu2021_covid.h5mu",
    "pbmc": "cite_pbmc10k.h5mu",
    "wang": "cite_pbmc_wang2020.h5mu",
    "hao": "cite_mosaic_hao2021_tiny.h5mu",
    "pancreas": "rna_pancreas_two_technologies.h5ad",
    "embryo": "rna_endocrinogenesis_mouse.h5ad",
    "sorted": "rna_pbmc_sorted_zheng2017.h5ad",
    "cortex": "multiome_snare_mouse_cortex.h5mu",
}
TRUTH = {
    "B cell": "CD19+ B|B|B cells|B Activated",
    "naive B cell": "B_Naive",
    "memory B cell": "B_Mem",
    "plasma cell": "Plasmablast",
    "T cell": "T activated|other T",
    "CD4 T cell": "CD4+ T Helper2|CD4 T|CD4+ T cells",
    "naive CD4 T cell": "CD4+/CD45RA+/CD25- Naive T|CD4_Naive|CD4 Naive T",
    "memory CD4 T cell": "CD4+/CD45RO+ Memory|CD4_Mem|CD4 Memory T",
    "CD8 T cell": "CD8+ Cytotoxic T|CD8 T|CD8+ T cells",
    "naive CD8 T cell": "CD8+/CD45RA+ Naive Cytotoxic|CD8_Naive",
    "memory or effector CD8 T cell": "CD8_Mem",
    "MAIT cell": "CD8_Va7.2",
    "gamma-delta T cell": "T_Vd2|T_gd",
    "NK cell": "CD56+ NK|NK|NK cells",
    "monocyte": "Mono",
    "classical monocyte": "CD14+ Monocyte|CD14 Mono|CD14+ monocytes|Mono_Classical",
    "non-classical monocyte": "CD16 Mono|CD16+ monocytes|Mono_Nonclassical",
    "conventional dendritic cell": "DC|Dendritic cells",
    "plasmacytoid dendritic cell": "pDC",
    "erythrocyte": "Erythrocyte",
    "platelet or megakaryocyte": "Platelet",
    "alpha cell": "alpha|Alpha",
    "beta cell": "beta|Beta",
    "delta cell": "delta|Delta",
    "gamma cell": "gamma",
    "epsilon cell": "Epsilon",
    "ductal cell": "ductal|Ductal",
    "endothelial cell": "endothelial|Endo",
    "endocrine progenitor": "Ngn3 high EP|Ngn3 low EP",
    "islet cell": "Pre-endocrine",
    "regulatory T cell": "CD4+/CD25 T Reg",
    "hematopoietic progenitor": "CD34+",
    "excitatory neuron": "Clau|E5Sulf1",
    "L2/3 IT neuron": "E2Rasgrf2",
    "L4 IT neuron": "E3Rorb|E3Rmst|E4Thsd7a",
    "L5 IT neuron": "E4Il1rapl2|E5Galnt14",
    "L5 ET neuron": "E5Parm1",
    "near-projecting neuron": "E5Tshz2",
    "L6 corticothalamic neuron": "E6Tle4",
    "PVALB interneuron": "InP",
    "SST interneuron": "InS",
    "VIP interneuron": "InV",
    "LAMP5 interneuron": "InN",
    "astrocyte": "Ast",
    "oligodendrocyte": "OliM|OliI",
    "oligodendrocyte precursor cell": "OPC",
    "microglia": "Mic",
    "pericyte": "Peri",
}
TYPE_OF = {label: name for name, labels in TRUTH.items() for label in labels.split("|")}
MIN_CELLS = 10


def load(name: str, n_cells: int | None = None, *, rna: bool = False) -> ad.AnnData | md.MuData:
    path = common.DATA / "cells" / SETS[name]
    data = ad.read_h5ad(path) if path.suffix == ".h5ad" else md.read_h5mu(path)
    if isinstance(data, md.MuData) and (rna or "atac" in data.mod):
        data = ad.AnnData(data["rna"].X, data.obs.loc[data["rna"].obs_names], data["rna"].var)
    if n_cells and n_cells < data.n_obs:
        data = data[np.sort(np.random.default_rng(0).permutation(data.n_obs)[:n_cells])].copy()
    return data


def logged(adata: ad.AnnData) -> ad.AnnData:
    adata = ad.AnnData(adata.X.astype(np.float32), adata.obs, adata.var)
    sc.pp.normalize_total(adata)
    return sc.pp.log1p(adata, copy=True)


def ancestry() -> nx.DiGraph:
    """From each Cell Ontology ID to its parents, and to its parent in our tree."""
    table = pd.read_csv(
        common.DATA / "priors/cell_ontology.tsv.gz", sep="\t", index_col="id", na_filter=False
    )
    graph = nx.DiGraph(table["parents"].str.findall(r"CL:\d+").to_dict())
    types = nvi.prior.markers().query("parent != ''")
    graph.add_edges_from(
        zip(types["ontology_id"], nvi.prior.markers()["ontology_id"][types["parent"]], strict=True)
    )
    return graph


def verdict(graph: nx.DiGraph, truth: str, given: str) -> str:
    if given not in graph:
        return "unknown"
    if given == truth or graph.has_edge(truth, given):
        return "same" if given == truth else "parent"
    if nx.has_path(graph, truth, given):
        return "broader"
    return "finer" if nx.has_path(graph, given, truth) else "wrong"


def ulm(adata: ad.AnnData, organism: str) -> pd.Series:
    """For each group, the type whose CELLxGENE markers score highest against the other groups."""
    import decoupler

    table = pd.read_csv(common.DATA / "priors/cellxgene_markers.tsv.gz", sep="\t")
    table = table[table["species"].str.lower() == organism]
    net = pd.DataFrame({"source": table["cl_id"], "target": table["gene"].str.upper()}).drop_duplicates()
    means = sc.get.aggregate(logged(adata), "cell_type", "mean").to_df("mean")
    symbols = nvi.prior.marked_features(pd.Series([["CD4"]]), adata.var, "rna", organism).labels
    means = means.set_axis(pd.Index(symbols).str.upper(), axis=1)
    means = means.loc[:, ~means.columns.duplicated()]
    return decoupler.mt.ulm(means - means.mean(), net, empty=False)[0].idxmax(axis=1)


def annotate(options: argparse.Namespace) -> None:
    """The studies' types; random groups; and each type once the vocabulary lacks it and its subtypes."""
    graph, ids, totals = ancestry(), nvi.prior.markers()["ontology_id"], {}
    for name in options.sets:
        data, rna = load(name), load(name, rna=True)
        organism = nvi.prior.organism_of({"rna": rna.var})
        table, markers = nvi.tl.annotate(data, "cell_type"), nvi.prior.markers(organism)
        table = table[(table["n_cells"] >= MIN_CELLS) & table.index.isin(list(TYPE_OF))]
        truth = pd.Series({label: ids[TYPE_OF[label]] for label in table.index})
        given = {"annotate": table["ontology_id"], "ULM": ulm(rna, organism)}
        if name in options.left_out:
            small, given["left out"] = load(name, 2000), {}
            for label, id_ in truth.items():
                lacking = markers[~markers["ontology_id"].isin([id_, *nx.ancestors(graph, id_)])]
                given["left out"][label] = nvi.tl.annotate(small, "cell_type", markers=lacking)[
                    "ontology_id"
                ].get(label)
        for method, calls in given.items():
            verdicts = Counter(verdict(graph, id_, calls.get(label)) for label, id_ in truth.items())
            totals[method] = totals.get(method, Counter()) + verdicts
            print(name, method, dict(verdicts))
        print("  ", table["cell_type"].to_dict())
        data.obs["random"] = np.random.default_rng(0).integers(4, size=data.n_obs)
        print("   random groups:", set(nvi.tl.annotate(data, "random")["cell_type"]), flush=True)
    print(pd.DataFrame(totals).fillna(0).astype(int).to_string())


def named_clusters(options: argparse.Namespace) -> None:
    """`annotate` on Leiden clusters of principal components. A name is wrong if it is so for most cells."""
    graph, ids, totals = ancestry(), nvi.prior.markers()["ontology_id"], Counter()
    for name in options.sets:
        data, values = load(name, options.cells), logged(load(name, options.cells, rna=True))
        sc.pp.highly_variable_genes(values, n_top_genes=2000, subset=True)
        codes = _map.Map(sc.pp.pca(values.X, 30)).clusters(1.0)
        data.obs["cluster"] = pd.Series(codes, values.obs_names)
        given, own = nvi.tl.annotate(data, "cluster")["ontology_id"], Counter()
        for cluster, labels in data.obs["cell_type"].groupby(data.obs["cluster"], observed=True):
            truths = labels.astype(object).map(TYPE_OF).dropna().value_counts()
            if truths.sum() >= MIN_CELLS:
                verdicts = [verdict(graph, ids[each], given[cluster]) for each in truths.index]
                votes = truths.groupby(np.array(verdicts)).sum()
                is_wrong = votes.get("wrong", 0) > truths.sum() / 2
                own["wrong" if is_wrong else votes.drop("wrong", errors="ignore").idxmax()] += 1
        totals += own
        print(name, dict(own), flush=True)
    print(dict(totals))


def best_aurocs(scores: np.ndarray, labels: pd.Series) -> pd.Series:
    ranks = pd.DataFrame(rankdata(scores, axis=0)).groupby(labels.astype(str).to_numpy())
    n = ranks.size()
    aurocs = (ranks.mean().max(axis=1) - (n + 1) / 2) / (len(labels) - n)
    return aurocs[(n >= MIN_CELLS) & n.index.isin(list(TYPE_OF))]


def programs(options: argparse.Namespace) -> None:
    """Each type's best AUROC, beside an NMF with 20 factors on 2,000 variable genes; and the names."""
    for name in options.sets:
        adata = load(name, options.cells, rna=True)
        found = nvi.tl.discover_programs(adata, batch_key="batch" if "batch" in adata.obs else None)
        values = logged(adata)
        sc.pp.highly_variable_genes(values, n_top_genes=2000, subset=True)
        factors = NMF(20, init="nndsvda", random_state=0).fit_transform(values.X)
        ours, peer = (best_aurocs(scores, adata.obs["cell_type"]) for scores in (found.X, factors))
        is_met, stable = ours >= peer.clip(upper=0.9), found.var[found.var["stable"]]
        missed = {label: f"{ours[label]:.2f}, NMF {peer[label]:.2f}" for label in ours.index[~is_met]}
        print(f"{name}: {is_met.sum()} of {len(ours)} types; missed {missed}")
        print(f"  {(stable['term'] != '').sum()} of {len(stable)} stable programs are named", flush=True)
        for row in stable.query("term != ''").itertuples():
            print(f"    {row.name.split(' (')[0]}: {' '.join(row.top_genes.split(', ')[:6])}")


def clusters(options: argparse.Namespace) -> None:
    """ARI with the studies' types: the run's clusters, and scanpy's Leiden on PCA. Both see RNA alone."""
    for name in options.sets:
        adata = load(name, options.cells, rna=True)
        values, labels = logged(adata), adata.obs["cell_type"].astype(str)
        sc.pp.highly_variable_genes(values, n_top_genes=2000)
        sc.pp.pca(values)
        sc.pp.neighbors(values, transformer=KNeighborsTransformer(n_neighbors=15))
        sc.tl.leiden(values, flavor="igraph", n_iterations=2)
        results = nvi.run(adata, batch_key="batch" if "batch" in adata.obs else None, sample_key=False)
        found = {
            "run": results.data.obs["networkvi_cluster"],
            "at resolution 1": _map.Map(results.model.get_latent_representation()).clusters(1.0),
            "scanpy": values.obs["leiden"],
        }
        print(
            name,
            {key: round(adjusted_rand_score(labels, each.astype(str)), 2) for key, each in found.items()},
            flush=True,
        )


def tables(_: argparse.Namespace) -> None:
    """For the types that a published table has too: the share of our markers that it lists."""
    ours = nvi.prior.markers().query("ontology_id != ''").set_index("ontology_id")["markers"]
    ours = ours[ours.map(len) > 0].map(set)
    for name in ("cellxgene", "asctb"):
        table = pd.read_csv(common.DATA / f"priors/{name}_markers.tsv.gz", sep="\t")
        theirs = table["gene"].str.upper().groupby(table["cl_id"]).agg(set)
        both = ours.index.intersection(theirs.index)
        shared = np.array([[len(a & b) for b in theirs[both]] for a in ours[both]])
        own, others = shared.diagonal(), ~np.eye(len(both), dtype=bool)
        shares = shared / ours[both].map(len).to_numpy()[:, None]
        print(
            f"{name}: {len(both)} types, of which {(own > 0).mean():.0%} share a marker. It lists "
            f"{shares.diagonal().mean():.0%} of ours, and for another type {shares[others].mean():.1%}."
        )


SECTIONS = {each.__name__: each for each in (tables, annotate, named_clusters, programs, clusters)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument(
        "--left-out", nargs="*", choices=SETS, default=["pbmc", "pancreas", "embryo", "sorted"]
    )
    parser.add_argument("--cells", type=int, default=4000, help="for programs and clusters")
    arguments = parser.parse_args()
    common.prepare(0, 1)
    for section in arguments.only:
        print(f"\n## {section}\n{SECTIONS[section].__doc__}", flush=True)
        SECTIONS[section](arguments)
