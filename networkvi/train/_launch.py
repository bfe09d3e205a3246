"""Carrying out a job in new processes, one for each device.

Lightning would run the user's script again in each process, which a notebook cannot do. Here torchrun starts
workers that read the job from a file, and the caller waits for their outcome.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle
import h5py
import pandas as pd
import torch
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import sparse_dataset
from mudata import MuData

from networkvi.train._devices import cluster, count, launched_world
from networkvi.train._fit import fit
from networkvi.train._job import Job, Outcome


def carry_out(job: Job, model: object) -> Outcome:
    """Train, here or in new processes, and leave the job's module with the weights that the run ends with."""
    needs_ranks, devices = job.trainer["strategy"] == "ddp" and not launched_world(), job.trainer["devices"]
    if needs_ranks and job.trainer.get("num_nodes", 1) > 1:
        raise ValueError("To train on several nodes, start the script on each with torchrun or srun.")
    outcome = _launch(job, count(devices)) if needs_ranks else fit(job, model)
    if outcome.state:
        job.module.load_state_dict(outcome.state)
    if job.trainer["accelerator"] in ("cuda", "gpu"):
        rank = cluster().local_rank()  # Lightning leaves the module on the CPU.
        job.module.to(f"cuda:{devices[rank] if isinstance(devices, list) else rank}")
    return outcome


def _launch(job: Job, n_ranks: int) -> Outcome:
    """Train on `n_ranks` processes of this machine. If one dies, torchrun ends the others."""
    threads = str(max(1, torch.get_num_threads() // n_ranks))
    env = os.environ | {"OMP_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    env.setdefault(
        "TORCH_CPP_LOG_LEVEL", "ERROR"
    )  # Its advice on unused parameters does not hold for mosaics.
    with tempfile.TemporaryDirectory(prefix="networkvi-") as name:
        folder = Path(name)
        with (folder / "job").open("wb") as file:
            _JobPickler(file).dump(job)
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={n_ranks}",
            "--max-restarts=0",
        ]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["-m", "networkvi.train._worker", name, str(os.getpid())]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            try:
                # Relayed, because a notebook shows only what its own process prints.
                while output := process.stdout.read1():  # type: ignore[union-attr]
                    print(output.decode(errors="replace"), end="", file=sys.stderr, flush=True)
            except BaseException:
                process.terminate()
                raise
        outcomes = [
            pickle.loads(path.read_bytes()) for path in sorted(folder.glob("outcome-*"), key=os.path.getmtime)
        ]
    if not outcomes or (process.returncode and outcomes[0].error is None):
        raise RuntimeError(
            "A training process died (see its output above); the model keeps the weights it had. If it "
            "ran out of memory, open the data with backed='r'. With checkpoint_dir=, a run can be resumed."
        )
    return outcomes[0]


class _JobPickler(cloudpickle.Pickler):
    """Sends files by name, and of an AnnData only the names of its cells."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, AnnData | MuData):
            return AnnData, (None, pd.DataFrame(index=value.obs_names))
        if isinstance(value, CSRDataset | CSCDataset):
            return sparse_dataset, (value.group,)
        if isinstance(value, h5py.Dataset | h5py.Group):
            return _reopen, (os.path.abspath(value.file.filename), value.name)
        return super().reducer_override(value)


def _reopen(path: str, name: str) -> Any:
    # No lock, because the caller may hold the file open for writing.
    return h5py.File(path, "r", locking=False)[name]
