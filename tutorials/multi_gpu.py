"""Train on several GPUs, from an .h5ad file of raw counts that need not fit in memory.

    python multi_gpu.py atlas.h5ad --out results --batch-key site --devices 4    # one machine
    torchrun --nproc-per-node 4 multi_gpu.py atlas.h5ad --out results            # the same, by torchrun
    sbatch multi_gpu.slurm atlas.h5ad --out results                              # several nodes

Under torchrun or srun, `model.train()` finds nodes and devices itself. Without a GPU, `--devices 2` trains
on two CPU processes. Repeat the command, and a killed run goes on from its last finished epoch.

This script has not run on GPUs or under SLURM.
"""

import argparse
from pathlib import Path

import anndata
import numpy as np
import scvi
from lightning.pytorch.utilities import rank_zero_only

import networkvi as nvi

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("input", type=Path, help="an .h5ad file with raw counts in X, as CSR or dense")
parser.add_argument("--out", type=Path, required=True, help="a folder that every node can read")
parser.add_argument("--batch-key", help="the obs column of the batches")
parser.add_argument("--devices", default="auto", help="a number; leave it out under torchrun or srun")
parser.add_argument("--max-epochs", type=int)
parser.add_argument("--precision", default="32-true", help="such as bf16-mixed")
options = parser.parse_args()

scvi.settings.seed = 0  # The same on every rank, so that all share one split.
adata = anndata.read_h5ad(options.input, backed="r")
mask = "highly_variable" if "highly_variable" in adata.var else None
nvi.NETWORKVI.setup_anndata(adata, batch_key=options.batch_key, mask_var=mask)

model = nvi.NETWORKVI(adata)
model.train(
    max_epochs=options.max_epochs,
    devices=options.devices,
    precision=options.precision,
    checkpoint_dir=options.out / "checkpoints",
)

if rank_zero_only.rank == 0:  # Every rank has the weights; one writes the results.
    model.save(options.out / "model", overwrite=True)
    np.save(options.out / "latent.npy", model.get_latent_representation())
    model.get_term_activity(out=options.out / "terms.npy").var.to_csv(options.out / "terms.csv")
