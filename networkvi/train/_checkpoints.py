"""One atomic checkpoint an epoch, from which a killed run goes on."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from networkvi._messages import listed
from networkvi._tensor_files import read_stored, write_stored
from networkvi.train import _identity
from networkvi.train._job import Job, Start, n_epochs

_FORMAT = 1
_KEY = "networkvi"
_NAME = "last.ckpt"
_AFRESH = "delete it to start afresh, or choose another folder"


class AtomicIO(TorchCheckpointIO):
    """Replaces a checkpoint only once the new one is whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_stored(checkpoint, Path(path))


class Resume(Checkpoint):
    """Keeps `last.ckpt` in the job's folder, with the history and the state of early stopping."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.path = folder / _NAME
        self.about: dict[str, Any] = {
            "format": _FORMAT,
            "fingerprint": _identity.outline(job),
            "problem": _identity.problem(job),
            "options": _identity.options(job),
            "start": [job.start.epochs, job.start.is_warm],
        }
        self.max_epochs = job.trainer["max_epochs"]

    def stored(self) -> dict[str, Any] | None:
        """The checkpoint of this run, if there is one. That of another run is refused."""
        if not self.path.exists():
            return None
        checkpoint = _read(self.path)
        if checkpoint[_KEY]["fingerprint"] != self.about["fingerprint"]:
            raise ValueError(
                f"{self.path} is from a run with other data, another split or another model: {_AFRESH}."
            )
        if other := self._differing(checkpoint, "problem"):
            raise ValueError(f"{self.path} is from a run that differs in its {other}: {_AFRESH}.")
        # Other options may steer the epochs that are left, as a lower rate after a divergence does.
        if other := self._differing(checkpoint, "options"):
            message = f"{self.path} is from a run that differs in its {other}"
            if self.is_done(checkpoint):
                raise ValueError(f"{message}, and no epoch is left to train: {_AFRESH}.")
            warnings.warn(f"{message}. The new values hold for the epochs that are left.", stacklevel=2)
        if 0 <= self.max_epochs <= checkpoint["epoch"]:
            warnings.warn(
                f"{self.path} has {checkpoint['epoch'] + 1} epochs, and the model takes its weights although "
                f"max_epochs is {self.max_epochs}. For a shorter run, {_AFRESH}.",
                stacklevel=2,
            )
        return checkpoint

    def is_done(self, checkpoint: dict[str, Any]) -> bool:
        return checkpoint[_KEY]["best"]["stopped"] or 0 <= self.max_epochs <= checkpoint["epoch"] + 1

    def _differing(self, checkpoint: dict[str, Any], part: str) -> str:
        """What both this run and the checkpoint state, and disagree on. Earlier releases stated less."""
        then, now = checkpoint[_KEY].get(part, {}), self.about[part]
        names = [name for name in now if then.get(name, now[name]) != now[name]]
        return listed(names, quoted=False) if names else ""

    def on_train_epoch_end(self, trainer: Trainer, plan: LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, plan: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = self.about | {"history": plan.history, "best": plan.best}


def start_of(history: Mapping[str, pd.DataFrame], is_trained: bool, folder: Path | None) -> Start:
    """Where a run begins: after the model's history, or where the run in this folder began."""
    done = n_epochs(history)
    if folder is None or not (path := folder / _NAME).exists():
        return Start(done, is_trained)
    ours = _read(path)[_KEY]
    own = history["train_loss"]["train_loss"].tolist() if done else []
    run = list(ours["history"].get("train_loss", {}).values())
    # A checkpoint of release 0.3.0 does not say where its run began.
    first = own.index(run[0]) if run and run[0] in own else done
    start = Start(*ours.get("start", (first, is_trained if first == done else first > 0)))
    since = own[start.epochs :]
    # An interrupted model may have one epoch more than its checkpoint.
    if done < start.epochs or len(since) > len(run) + 1 or since[: len(run)] != run[: len(since)]:
        raise ValueError(
            f"{path} holds epochs {start.epochs + 1} to {start.epochs + len(run)} of a run that this model's "
            f"{done} epochs are no part of: {_AFRESH}."
        )
    return start


def _read(path: Path) -> dict[str, Any]:
    return read_stored(path, key=_KEY, newest=_FORMAT, if_damaged=_AFRESH)
