"""One epoch beside the published networkvi 0.2, on Kang, 3,000 × 4,000, with the full ontology.

Run `python benchmarks/published.py PYTHON`, with the Python of an environment that holds it:

    micromamba create -p ENV -c conda-forge python=3.11 pip pytorch-cpu pytorch_sparse pytorch_scatter
    ENV/bin/pip install networkvi==0.2.0 'jax<0.9' 'flax<0.12.3' 'pandas<3'

The same script, written for the published package, runs under both, each with its default units.
One thread is timed in CPU seconds, which other work disturbs less.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from _common import DATA, load

SCRIPT = """
import sys, time, anndata, torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from networkvi.model import NETWORKVI

torch.set_num_threads(int(sys.argv[1]))
adata = anndata.read_h5ad("cells.h5ad")
NETWORKVI.setup_anndata(adata, batch_key="condition")
model = NETWORKVI(
    adata, n_genes=adata.n_vars, n_regions=0, ensembl_ids_genes=adata.var["id"].to_numpy(), obo_file="go.obo",
    map_ensembl_go=["go.gaf"], expression_gene_layer_type="standard", layers_encoder_type="go",
    n_layers_encoder=20, gene_likelihood="nb",
)
print(sum(weight.numel() for weight in model.module.parameters()), "weights")

# The published train() drops the callbacks that it is given, so the timer goes in through fit().
marks, fit = [], Trainer.fit
clock = time.process_time if sys.argv[1] == "1" else time.perf_counter
mark = lambda *_: marks.append(clock())
timer = LambdaCallback(on_train_epoch_start=mark, on_train_epoch_end=mark)
Trainer.fit = lambda self, *args, **kwargs: (self.callbacks.append(timer), fit(self, *args, **kwargs))
model.train(max_epochs=int(sys.argv[2]), batch_size=128, early_stopping=False, save_best=False)
open("seconds", "w").write(str(marks[-1] - marks[-2]))
"""


def write_inputs(folder: Path) -> None:
    """The cells, and annotations with Ensembl IDs in column 2."""
    genes = pd.read_csv(DATA / "priors/human_GRCh37.tsv.gz", sep="\t").drop_duplicates("symbol")
    ids = genes.set_index("symbol")["ensembl_gene_id"]
    adata = load("kang", 3000)
    adata.var["id"] = adata.var_names.map(ids).fillna("nan")
    adata.write_h5ad(folder / "cells.h5ad")
    (folder / "go.obo").write_bytes(gzip.decompress((DATA / "priors/go-basic.obo.gz").read_bytes()))
    gaf = pd.read_csv(DATA / "priors/goa_human.derived.gaf.gz", sep="\t", comment="!", header=None, dtype=str)
    gaf[1] = gaf[2].map(ids)
    rows = gaf[gaf[1].notna() & (gaf[8] == "P")].to_csv(sep="\t", header=False, index=False)
    (folder / "go.gaf").write_text("!gaf-version: 2.2\n" + rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python")
    parser.add_argument("--threads", nargs="+", default=["1", "2"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for threads in args.threads:
            seconds = []
            # Ours is timed in its second epoch, because the first compiles.
            for python, epochs in ((args.python, "1"), (sys.executable, "2")):
                subprocess.run(
                    [python, "-W", "ignore", "-c", SCRIPT, threads, epochs], cwd=folder, check=True
                )
                seconds.append(float(Path(folder, "seconds").read_text()))
            theirs, ours = seconds
            print(f"{threads} thread(s): {theirs:.1f} s against our {ours:.2f} s, {theirs / ours:.0f}×")


if __name__ == "__main__":
    main()
