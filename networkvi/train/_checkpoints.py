"""One atomic checkpoint an epoch, from which a killed run goes on."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from networkvi._files import atomic_path, fingerprint
from networkvi._tensor_files import read_stored
from networkvi.train._job import Job

_FORMAT = 1
_KEY = "networkvi"


class AtomicIO(TorchCheckpointIO):
    """Replaces a checkpoint only once the new one is whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_path(path) as scratch:
            torch.save(checkpoint, scratch)


class Resume(Checkpoint):
    """Keeps `last.ckpt` in the job's folder, with the history and the state of early stopping."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.path, self.fingerprint = folder / "last.ckpt", _identity(job)

    def stored(self) -> dict[str, Any] | None:
        """The checkpoint of this run, if there is one. That of another run is refused."""
        if not self.path.exists():
            return None
        checkpoint = read_stored(self.path, key=_KEY, newest=_FORMAT)
        if checkpoint[_KEY]["fingerprint"] != self.fingerprint:
            raise ValueError(
                f"{self.path} is from a run with other data, another split or another model: delete it to "
                "start afresh, or choose another folder."
            )
        return checkpoint

    def on_train_epoch_end(self, trainer: Trainer, plan: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, plan: LightningModule, checkpoint: dict[str, Any]) -> None:
        ours = {"format": _FORMAT, "fingerprint": self.fingerprint}
        checkpoint[_KEY] = ours | {"history": plan.history, "best": plan.best}


def _identity(job: Job) -> str:
    layout = job.cells.layout
    shapes = {name: list(value.shape) for name, value in job.module.state_dict().items()}
    counts = (
        job.cells.counts(name, job.train[:64]).data.astype("<f4").tobytes() for name in job.cells.matrices
    )
    about = [layout.features, layout.categories, shapes, job.batch_size]
    return fingerprint(about, job.train.astype("<i8").tobytes(), *counts)
