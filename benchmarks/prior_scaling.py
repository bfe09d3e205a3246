"""Time to read and wire a synthetic prior of GO's size, and one ten times as large.

    python benchmarks/prior_scaling.py

Both have the same shape and depth, and every gene is in the data. Times are CPU seconds, the least of
`--repeats` runs.
"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from networkvi.prior import read_go, wire

N_TERMS, N_GENES, N_ANNOTATIONS = 44_000, 20_000, 300_000  # about GO's, with its human annotations
N_LEVELS = 18


def write_prior(folder: Path, scale: int) -> tuple[Path, Path]:
    """An OBO and a GAF file. A term has one or two parents, which lie near each other one level up."""
    rng = np.random.default_rng(0)
    n_terms, n_genes, n_rows = (scale * n for n in (N_TERMS, N_GENES, N_ANNOTATIONS))
    share = np.exp(-(((np.arange(1, N_LEVELS) - 8) / 4) ** 2))
    widths = [1, *np.ceil(n_terms * share / share.sum()).astype(int)]
    first = np.cumsum([0, *widths])
    obo, gaf = folder / f"{scale}.obo", folder / f"{scale}.gaf"
    with obo.open("w") as file:
        for level, width in enumerate(widths):
            for position, shift in enumerate(rng.integers(0, 4, width)):
                term = first[level] + position
                file.write(f"[Term]\nid: T:{term}\nname: term {term}\nnamespace: biological_process\n")
                if level:
                    above = widths[level - 1]
                    parents = {(position * above // width + step) % above for step in (0, shift)}
                    file.writelines(f"is_a: T:{first[level - 1] + parent}\n" for parent in sorted(parents))
    with gaf.open("w") as file:
        rows = zip(np.arange(n_rows) * n_genes // n_rows, rng.integers(0, first[-1], n_rows), strict=True)
        file.writelines(
            f"DB\tID{gene}\tg{gene}\t\tT:{term}\tREF:1\tIDA\t\tP\t\t\tprotein\ttaxon:1\t20200101\tDB\n"
            for gene, term in rows
        )
    return obo, gaf


def measure(obo: Path, gaf: Path, n_genes: int) -> dict[str, float]:
    features = pd.DataFrame(index=[f"g{gene}" for gene in range(n_genes)])
    gc.collect()
    start = time.process_time()
    prior = read_go(obo, gaf)
    built = time.process_time()
    wiring = wire(features, "rna", prior)
    end = time.process_time()
    sizes = {"terms": prior.n_terms, "wired terms": len(wiring.term_ids), "edges": len(wiring.edge_source)}
    return {**sizes, "build s": built - start, "wire s": end - built, "total s": end - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for scale in (1, 10):
            files = write_prior(Path(folder), scale)
            results[f"{scale}x"] = pd.DataFrame(
                measure(*files, scale * N_GENES) for _ in range(repeats)
            ).min()
    table = pd.DataFrame(results)
    print(table.assign(ratio=table["10x"] / table["1x"]).T.to_string(float_format="{:,.1f}".format))


if __name__ == "__main__":
    main()
