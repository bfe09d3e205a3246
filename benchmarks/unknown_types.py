"""Leave each cell type out of a reference in turn, and count the query's cells that are called unknown."""

import argparse
from collections.abc import Iterator

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import scanpy as sc
from _common import DATA, QUIET, prepare

import networkvi as nvi

STUDIES = ("pancreas", "kang", "liu")
SHARES = (0.1, 0.5, 0.9)
N_REFERENCE, N_QUERY = 2000, 600


def study(name: str, seed: int) -> ad.AnnData:
    """Shuffled cells, whose `batch` is "reference" or "query"."""
    if name == "pancreas":
        data = ad.read_h5ad(DATA / "cells/rna_pancreas_two_technologies.h5ad")
        in_reference = data.obs["batch"] == "Baron_inDrop"
    elif name == "kang":
        data = ad.read_h5ad(DATA / "cells/rna_kang2018_ifnb.h5ad")
        data = data[(data.obs["condition"] == "control") & data.obs["donor"].notna()].copy()
        sc.pp.highly_variable_genes(data, n_top_genes=1500, flavor="seurat_v3", subset=True)
        in_reference = data.obs["donor"].cat.codes % 2 == 0
    else:
        both = md.read_h5mu(DATA / "cells/cite_liu2021_covid.h5mu")
        data = ad.AnnData(both["rna"].X, both.obs[["batch", "cell_type"]], both["rna"].var)
        in_reference = data.obs["batch"] == "B1"
    data.obs["batch"] = np.where(in_reference, "reference", "query")
    return data[np.random.default_rng(seed).permutation(data.n_obs)].copy()


def reference_without(data: ad.AnnData, kind: str) -> ad.AnnData:
    return data[(data.obs["batch"] == "reference") & (data.obs["cell_type"] != kind)][:N_REFERENCE].copy()


def queries(data: ad.AnnData, kind: str) -> Iterator[tuple[float, ad.AnnData]]:
    """For each share, a query of which `kind` makes up that much. A rare type gives a small query."""
    data = data[data.obs["batch"] == "query"]
    new, known = (np.flatnonzero((data.obs["cell_type"] == kind) == wanted) for wanted in (True, False))
    for share in SHARES:
        n_cells = min(N_QUERY, len(new) / share)
        chosen = np.r_[new[: round(n_cells * share)], known[: round(n_cells * (1 - share))]]
        yield share, data[chosen].copy()


def leave_out(data: ad.AnnData, kind: str, epochs: int) -> Iterator[dict]:
    reference = reference_without(data, kind)
    nvi.NETWORKVI.setup_anndata(reference, batch_key="batch", labels_key="cell_type")
    model = nvi.NETWORKVI(reference)
    model.train(epochs, **QUIET)
    for share, query in queries(data, kind):
        mapped = nvi.NETWORKVI.load_query_data(query, model)
        mapped.train(epochs, **QUIET)
        is_new = (query.obs["cell_type"] == kind).to_numpy()
        found = {"predict": mapped.predict(), "vote": mapped.transfer_labels(reference, "cell_type")["label"]}
        for method, labels in found.items():
            is_unknown = (labels == "unknown").to_numpy()
            about = {"type": kind, "share": share, "method": method, "n_known": (~is_new).sum()}
            yield about | {"new": is_unknown[is_new].mean(), "known": is_unknown[~is_new].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--every", type=int, default=1, help="leave out only every n-th type")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    prepare(args.seed, 1)
    for name in args.studies:
        data = study(name, args.seed)
        in_query = data.obs["cell_type"][data.obs["batch"] == "query"]
        kinds = [kind for kind in in_query.cat.categories[:: args.every] if (in_query == kind).any()]
        table = pd.DataFrame([row for kind in kinds for row in leave_out(data, kind, args.epochs)])
        by_type = table.query("method == 'predict'").pivot(index="type", columns="share")
        print(name, by_type[["new", "known", "n_known"]].round(2).to_string(), sep="\n")
        means = table.groupby(["method", "share"])[["new", "known"]].mean()
        print("Of all known cells:", np.average(table["known"], weights=table["n_known"]).round(3))
        print(means.round(3), means.groupby("method").mean().round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()
