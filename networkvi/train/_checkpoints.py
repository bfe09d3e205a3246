"""One atomic checkpoint an epoch, from which a killed run goes on."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from networkvi._files import fingerprint
from networkvi._messages import listed
from networkvi._tensor_files import read_stored, write_stored
from networkvi.train._job import Job, Start, n_epochs

_FORMAT = 2
_KEY = "networkvi"
_NAME = "last.ckpt"
_AFRESH = "delete it to start afresh, or choose another folder"
_BLOCK = 2048
_EDGES = ("link_feature", "link_gene", "pair_source", "pair_target", "edge_source", "edge_target")


class AtomicIO(TorchCheckpointIO):
    """Replaces a checkpoint only once the new one is whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_stored(checkpoint, Path(path))


class Resume(Checkpoint):
    """Keeps `last.ckpt` in the job's folder, with the history and the state of early stopping."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.path = job, folder / _NAME
        stopping = job.stopping and vars(job.stopping)
        options = {"seed": job.seed, "adversary": job.adversary, "early stopping": stopping}
        self.about: dict[str, Any] = {
            "format": _FORMAT,
            "fingerprint": _fingerprint(job),
            "options": _plain(options | vars(job.schedule)),
            "start": list(job.start),
            "sketch": None if job.sketch is None else torch.from_numpy(job.sketch),
        }
        self.max_epochs = job.trainer["max_epochs"]

    def stored(self) -> dict[str, Any] | None:
        """The checkpoint of this run, if there is one. That of another run is refused."""
        if not self.path.exists():
            return None
        checkpoint = _read(self.path)
        if checkpoint[_KEY]["format"] == 1:
            self._migrate(checkpoint)
        if other := self._differing(checkpoint, "fingerprint"):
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
        then, now = checkpoint[_KEY][part], self.about[part]
        names = [name for name in then if then[name] != now.get(name)]
        return listed(names, quoted=False) if names else ""

    def _migrate(self, checkpoint: dict[str, Any]) -> None:
        """Format 1 has one digest for names, shapes and the split, and at first had no named parts."""
        job, ours, layout = self.job, checkpoint[_KEY], self.job.cells.layout
        shapes = _shapes(checkpoint["state_dict"])
        counts = [job.cells.counts(name, job.train[:64]).data.astype("<f4") for name in job.cells.matrices]
        arrays = [array.tobytes() for array in (job.train.astype("<i8"), *counts)]
        digest = fingerprint([layout.features, layout.categories, shapes, job.batch_size], *arrays)
        parts = ours.pop("problem", {}) | {"network": fingerprint(shapes)}
        if ours["fingerprint"] != digest:
            parts["data, split or batch_size"] = ours["fingerprint"]
        ours["fingerprint"] = parts
        ours.setdefault("options", {})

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


def stored_sketch(folder: Path | None) -> np.ndarray | None:
    """The positions of the cells that the run in this folder trains on, if these are not all."""
    if folder is None or not (path := folder / _NAME).exists():
        return None
    sketch = _read(path)[_KEY].get("sketch")
    return None if sketch is None else sketch.numpy()


def _read(path: Path) -> dict[str, Any]:
    return read_stored(path, key=_KEY, newest=_FORMAT, if_damaged=_AFRESH)


def _fingerprint(job: Job) -> dict[str, Any]:
    """The data and the model, so that a checkpoint is never taken for another's, by the names in an error."""
    cells, wirings = job.cells, job.wirings.values()
    counts = []
    for start in range(0, len(cells), _BLOCK):
        for name in cells.matrices:
            block = cells.counts(name, np.arange(start, min(start + _BLOCK, len(cells))))
            counts.append(_digest("<i4", block.indptr, block.indices) + _digest("<f4", block.data))
    # In half precision, because platforms differ in the last digits of what they compute.
    weights = (weight for wiring in wirings for weight in (wiring.link_weight, wiring.pair_weight))
    edges = (getattr(wiring, name) for wiring in wirings for name in _EDGES)
    found = {
        "counts": fingerprint(counts),
        "features or categories": fingerprint([cells.layout.features, cells.layout.categories]),
        "split": _digest("<i8", job.train),
        "batch_size": job.batch_size,
        "network": fingerprint(_shapes(job.module.state_dict())),
        "batch or covariate values": _digest("<i4", cells.codes) + _digest("<f2", cells.values),
        "protein panels": cells.layout.off_panel,
        "prior": _digest("<i4", *edges) + _digest("<f2", *weights),
    }
    if job.start.is_warm and not job.start.epochs:
        parameters = dict(job.module.named_parameters())
        frozen = {name: value for name, value in parameters.items() if not value.requires_grad}
        found["unfrozen"] = sorted(parameters.keys() - frozen.keys())
        found["reference"] = _digest("<f4", *(value.cpu().numpy() for value in frozen.values()))
    return _plain(found | vars(job.module.architecture))


def _shapes(state: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name.removeprefix("module."): list(value.shape) for name, value in state.items()}


def _digest(dtype: str, *arrays: np.ndarray) -> str:
    return fingerprint(*(array.astype(dtype).tobytes() for array in arrays))


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, default=lambda item: item.tolist()))
