#!/usr/bin/env bash
# Two nodes with four GPUs each. From this folder, in an environment that has networkvi:
#
#     sbatch multi_gpu.slurm atlas.h5ad --out results --batch-key site
#
# Keep one task for each GPU, and let every task see all the GPUs of its node (so no --gpus-per-task). A job that
# is requeued, or submitted again, goes on from its last finished epoch.
#
# This script has not run on GPUs or under SLURM. Add your cluster's partition and account.
#SBATCH --job-name=networkvi
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 python multi_gpu.py "$@"
