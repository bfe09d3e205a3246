"""Four jobs at their usual size, and at ten times that.

    python benchmarks/growth.py [groups] [labels] [batches] [edges]

Times are CPU seconds on one thread.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from _common import QUIET, load, peak_gib, prepare
from lightning.pytorch.callbacks import LambdaCallback

import networkvi as nvi


def timed(job, *arguments, **options):
    start = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - start, result


def trained(adata: ad.AnnData, max_epochs: int, **options) -> nvi.NETWORKVI:
    nvi.NETWORKVI.setup_anndata(adata, batch_key="condition")
    model = nvi.NETWORKVI(adata)
    model.train(max_epochs, **QUIET | options)
    return model


def redrawn(adata: ad.AnnData, n_cells: int, seed: int) -> ad.AnnData:
    """New cells: Poisson draws around those of `adata`."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(adata.n_obs, size=n_cells)
    counts = sp.csr_matrix(adata.X[rows])
    counts.data = rng.poisson(counts.data).astype(np.float32)
    return ad.AnnData(counts, adata.obs.iloc[rows].set_axis(list(map(str, range(n_cells)))), adata.var)


def groups() -> None:
    """Each group against the rest, in 6,000 cells."""
    model = trained(load("kang", 6000), 1)
    model.differential_terms("condition")
    for n_groups in (20, 200):
        model.adata.obs["group"] = pd.Categorical(np.arange(6000) % n_groups)
        print(f"{n_groups} groups: {timed(model.differential_terms, 'group')[0]:.1f} s")


def labels() -> None:
    """As many query cells as reference cells."""
    model = trained(kang := load("kang", n_genes=1000), 5)
    model.transfer_labels(redrawn(kang, 21_000, 0), "cell_type", adata=kang[:10])
    for n_cells in (6000, 60_000):
        reference, query = redrawn(kang, n_cells, 0), redrawn(kang, n_cells, 1)
        (fast, found), (slow, exact) = (
            timed(model.transfer_labels, reference, "cell_type", adata=query, exact=exact)
            for exact in (False, True)
        )
        same = (found["label"] == exact["label"]).mean()
        print(f"{n_cells:,} cells: {fast:.1f} s; exact {slow:.1f} s; {same:.2%} of labels the same")


def batches() -> None:
    """A step of 128 cells with 4,000 genes, row by row; and with all rows, as gradient clipping has it."""
    adata = load("kang", 10_000)
    for n_batches in (1000, 10_000):
        adata.obs["condition"] = pd.Categorical(np.arange(10_000) % n_batches)
        for name, clip in (("by row", None), ("all rows", 1e9)):
            times = []
            note = LambdaCallback(
                on_train_batch_end=lambda *_, times=times: times.append(time.process_time())
            )
            trained(adata, 1, callbacks=note, limit_train_batches=20, gradient_clip_val=clip)
            print(f"{n_batches:,} batches, {name}: {1000 * np.median(np.diff(times)):.0f} ms a step")


def edges() -> None:
    """Reading and wiring an edge table among 5,000 genes, under a cap of 4 GB."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
        for n_sources in (400, 4000):
            with (path := Path(folder, "edges.csv")).open("w") as file:
                file.write("source,target,weight\n")
                block = "".join(f"@,g{target},0.{target + 1}\n" for target in range(5000))
                file.writelines(block.replace("@", f"g{source}") for source in range(n_sources))
            print(f"{5000 * n_sources:,} edges: {pool.apply(capped, (path,))}")


def capped(path: Path) -> str:
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
    genes = pd.DataFrame(index=[f"g{gene}" for gene in range(5000)])
    prior = nvi.prior.from_edges(pd.DataFrame({"term": "all", "gene": genes.index}))
    start, before = time.process_time(), peak_gib()
    try:
        nvi.prior.wire(genes, "rna", prior, interactions=path)
        outcome = f"wired with {peak_gib() - before:.2f} GiB"
    except (MemoryError, ValueError) as error:
        outcome = f"refused ({error})"
    return f"{outcome} in {time.process_time() - start:.1f} s"


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (groups, labels, batches, edges)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; by default all")
    prepare(0, 1)
    for name in parser.parse_args().jobs or jobs:
        jobs[name]()
