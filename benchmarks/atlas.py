"""`nvi.run` on an atlas, from the file on disk to the finished report.

    python benchmarks/atlas.py [--cells N ...] [--blended]

The cells are drawn from Kang with all its genes, and each keeps a random 80% of its counts, so that no two
are equal. Dendritic cells are made 0.1% of them. A million cells take 10 GB of temporary files.

A million cells then hold 76 near copies of each common cell, which makes every outlier a type of its own.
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

RARE, SHARE, KEPT = "DC", 0.001, 0.8
BLOCK = 50_000


def write_cells(path: Path, n_cells: int, blended: bool) -> None:
    kang, rng = common.load("kang", n_genes=None), np.random.default_rng(0)
    kang = kang[kang.obs["donor"].notna()].copy()
    is_rare = (kang.obs["cell_type"] == RARE).to_numpy()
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


def measure(path: Path) -> str:
    import networkvi as nvi
    from networkvi.data import Matrix

    start = time.perf_counter()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("networkvi").setLevel(logging.INFO)
    design = {"batch_key": "donor", "groupby": "condition", "reference": "control"}
    n_read, read = [], Matrix._from_disk  # noqa: SLF001
    with patch.object(Matrix, "_from_disk", lambda self, rows: n_read.append(len(rows)) or read(self, rows)):
        data = nvi.run(path, path.with_suffix(""), **design, stream=True).data
    cost = f"{time.perf_counter() - start:.0f} s, {common.peak_gib():.1f} GiB"
    cost += f", {sum(n_read) / data.n_obs:.1f} reads a cell"

    points, is_rare = data.obsm["X_networkvi"], (data.obs["cell_type"] == RARE).to_numpy()
    near = NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points[is_rare], return_distance=False)
    counts = pd.crosstab(data.obs["networkvi_cluster"], is_rare)
    own = counts[counts[True] > counts[False]].sum()
    names = data.obs["networkvi_cell_type"][is_rare].mode()[0]
    return (
        f"{cost}; {is_rare[near[:, 1:]].mean():.0%} of the rare cells' neighbours are rare; their own "
        f"clusters hold {own[True] / is_rare.sum():.0%} of them and {own[False]} others; most are {names!r}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--blended", action="store_true")
    args = parser.parse_args()
    for n_cells in args.cells:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            path = Path(folder, "atlas.h5ad")
            pool.submit(write_cells, path, n_cells, args.blended).result()
            print(f"{n_cells:,} cells: {pool.submit(measure, path).result()}", flush=True)


if __name__ == "__main__":
    main()
