"""One epoch over data on disk, and over 200,000 peaks.

Run `python benchmarks/scale.py` on a quiet machine; it writes 2 GB to a temporary folder. The cells are drawn
from Kang with replacement. The peaks are random. Each run has a process of its own, and its peak memory
covers set-up and training.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import scipy.sparse as sp
from _common import QUIET, epoch_timer, load, ours, peak_gib, prepare

BLOCK = 50_000


def write_cells(path: Path, n_cells: int) -> None:
    adata = load("kang")
    drawn = np.random.default_rng(0).integers(adata.n_obs, size=n_cells)
    obs = adata.obs.iloc[drawn].set_axis(np.arange(n_cells).astype(str))
    ad.AnnData(obs=obs, var=adata.var[[]]).write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", adata.X[drawn[:BLOCK]])
        for start in range(BLOCK, n_cells, BLOCK):
            ad.io.sparse_dataset(file["X"]).append(adata.X[drawn[start : start + BLOCK]])


def random_peaks(n_cells: int = 3000, n_peaks: int = 200_000, per_cell: int = 6000) -> ad.AnnData:
    rng = np.random.default_rng(0)
    starts = rng.choice(100_000, n_peaks // 20, replace=False) * 1000
    names = [f"chr{chromosome}:{start}-{start + 500}" for chromosome in range(1, 21) for start in starts]
    seen = np.concatenate([np.sort(rng.choice(n_peaks, per_cell, replace=False)) for _ in range(n_cells)])
    counts = sp.csr_matrix(
        (np.ones(len(seen), "f4"), seen, np.arange(n_cells + 1) * per_cell), (n_cells, n_peaks)
    )
    obs = pd.DataFrame({"condition": rng.choice(["a", "b"], n_cells)}, np.arange(n_cells).astype(str))
    return ad.AnnData(counts, obs, pd.DataFrame(index=names))


def measure(path: Path | None, backed: bool, threads: int) -> dict[str, float]:
    prepare(0, threads)
    adata = random_peaks() if path is None else ad.read_h5ad(path, backed="r" if backed else None)
    marks = [time.perf_counter()]
    model, timer = ours("kang", adata), epoch_timer()
    marks.append(time.perf_counter())
    model.train(max_epochs=1, callbacks=[timer], **QUIET)
    row = {"set-up s": marks[1] - marks[0], "cells/s": len(model.train_indices) / timer.seconds[0]}
    return row | {"peak GiB": peak_gib()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        small, large = Path(folder, "small.h5ad"), Path(folder, "large.h5ad")
        list(pool.map(write_cells, [small, large], [100_000, 1_000_000]))
        runs = {
            "100,000 cells in memory": (small, False),
            "100,000 cells on disk": (small, True),
            "1,000,000 cells on disk": (large, True),
            "200,000 peaks": (None, False),
        }
        for name, run in runs.items():
            row = pool.submit(measure, *run, threads).result()
            print(f"{name}: " + ", ".join(f"{value:,.1f} {key}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
