"""`nvi.run` on an atlas, from the file on disk to the finished report.

    python benchmarks/atlas.py [--cells N ...] [--rare TYPE] [--blended] [--clusters | --exact]

The cells are drawn from Kang with all its genes, and each keeps a random 80% of its counts, so that no two
are equal. One type is made 0.1% of them: by default dendritic cells, which lie next to monocytes. The
conditions are compared, or with `--clusters` each cluster is ranked against the rest. `--exact` then
repeats the comparison of the conditions on all cells. As a control for the rare type, the atlas is also
embedded by a model of Kang itself, in which that type is common.

A million cells take 10 GB of temporary files. They hold 76 near copies of each common cell, which makes every
outlier a type of its own, and lets a few mislabelled cells outnumber the rare ones in their own cluster.
With `--blended`, a cell has a third of the counts of three of its type, donor and condition. That leaves no
copies, but makes the types more distinct than real ones.
"""

import argparse
import logging
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import _common as common
import anndata as ad
import h5py
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

SHARE, KEPT = 0.001, 0.8
BLOCK = 50_000


def write_cells(path: Path, n_cells: int, rare: str, blended: bool) -> None:
    kang, rng = common.load("kang", n_genes=None), np.random.default_rng(0)
    kang = kang[kang.obs["donor"].notna()].copy()
    is_rare = (kang.obs["cell_type"] == rare).to_numpy()
    chance = np.where(is_rare, SHARE / is_rare.sum(), (1 - SHARE) / (~is_rare).sum())
    drawn = rng.choice(kang.n_obs, n_cells, p=chance)
    obs = kang.obs.iloc[drawn][["condition", "donor", "cell_type"]].set_axis(np.arange(n_cells).astype(str))
    ad.AnnData(obs=obs, var=kang.var[[]]).write_h5ad(path)
    kinds = kang.obs.groupby(list(obs), observed=True).ngroup().to_numpy()
    order, sizes = np.argsort(kinds, kind="stable"), np.bincount(kinds)[kinds]
    first = np.searchsorted(kinds[order], kinds)
    with h5py.File(path, "a") as file:
        for start in range(0, n_cells, BLOCK):
            block = drawn[start : start + BLOCK]
            parents = (
                [order[first[block] + rng.integers(sizes[block])] for _ in range(3)] if blended else [block]
            )
            counts = sum(kang.X[rows] for rows in parents)
            counts.data = rng.binomial(counts.data.astype(int), 1 / 3 if blended else KEPT).astype(np.float32)
            counts.eliminate_zeros()
            if start:
                ad.io.sparse_dataset(file["X"]).append(counts)
            else:
                ad.io.write_elem(file, "X", counts)


def purity(points: np.ndarray, is_rare: np.ndarray) -> float:
    near = NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points[is_rare], return_distance=False)
    return is_rare[near[:, 1:]].mean()


def control(data: ad.AnnData) -> np.ndarray:
    import networkvi as nvi

    kang = common.load("kang", n_genes=None)
    kang = kang[kang.obs["donor"].notna(), data.var["networkvi_feature"].to_numpy()].copy()
    nvi.NETWORKVI.setup_anndata(kang, batch_key="donor")
    (model := nvi.NETWORKVI(kang)).train()
    return model.get_latent_representation(data)


def measure(path: Path, rare: str, clusters: bool, exact: bool) -> str:
    import networkvi as nvi
    from networkvi.data import Matrix

    start = time.perf_counter()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("networkvi").setLevel(logging.INFO)
    design = {"batch_key": "donor"} | ({} if clusters else {"groupby": "condition", "reference": "control"})
    n_read, read, train = [[], []], Matrix._from_disk, nvi.NETWORKVI.train  # noqa: SLF001
    with (
        patch.object(
            Matrix, "_from_disk", lambda self, rows: n_read[0].append(len(rows)) or read(self, rows)
        ),
        patch.object(nvi.NETWORKVI, "train", lambda *a, **k: n_read.reverse() or train(*a, **k)),
    ):
        results = nvi.run(path, path.with_suffix(""), **design, stream=True)
    data, cost = results.data, f"{time.perf_counter() - start:.0f} s, {common.peak_gib():.1f} GiB"
    after, before = (sum(each) / data.n_obs for each in n_read)
    cost += f", {before:.1f} reads a cell before training and {after:.1f} from then on"
    if exact:
        whole = results.model.differential_terms("condition", "stimulated", "control", all_genes=True)
        both = whole.merge(results.differential_terms, on="term")
        hits = [both[f"padj_{side}"] < 0.05 for side in "xy"]
        cost += f"; {hits[1].sum()} hits, {hits[0].sum()} on all cells, {(hits[0] & hits[1]).sum()} in both"
        cost += f", effects within {(both['effect_x'] - both['effect_y']).abs().max():.3f} SD"

    is_rare = (data.obs["cell_type"] == rare).to_numpy()
    ours, common_type = (purity(points, is_rare) for points in (data.obsm["X_networkvi"], control(data)))
    counts = pd.crosstab(data.obs["networkvi_cluster"], is_rare)
    own = counts[counts[True] > counts[False]].sum()
    best = counts.loc[counts[True].idxmax()]
    names = data.obs["networkvi_cell_type"][is_rare].mode()[0]
    return (
        f"{cost}; {ours:.0%} of the rare cells' neighbours are rare (control {common_type:.0%}); their own "
        f"clusters hold {own[True] / is_rare.sum():.0%} of them and {own[False]} others; "
        f"of {len(counts)} clusters, the one with most of them has {best[True]} and {best[False]} others; "
        f"most are {names!r}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--rare", default="DC")
    for flag in ("--blended", "--clusters", "--exact"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    for n_cells in args.cells:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            path = Path(folder, "atlas.h5ad")
            pool.submit(write_cells, path, n_cells, args.rare, args.blended).result()
            found = pool.submit(measure, path, args.rare, args.clusters, args.exact).result()
            print(f"{n_cells:,} cells: {found}", flush=True)


if __name__ == "__main__":
    main()
