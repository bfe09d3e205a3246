"""Training."""

import inspect
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scvi
from lightning.pytorch import Trainer

from networkvi._messages import unknown
from networkvi.data._cells import Cells
from networkvi.data._register import measured_cells
from networkvi.model import _published
from networkvi.model._core import Core
from networkvi.model._scvi import get_max_epochs_heuristic
from networkvi.train._devices import count, launched_world, resolve
from networkvi.train._fit import fit
from networkvi.train._job import History, Job, Schedule, Stopping
from networkvi.train._launch import launch

_MONITORS = ("elbo_validation", "reconstruction_loss_validation", "kl_local_validation", "validation_loss")


class TrainingMixin(Core):
    """`train`."""

    @_published.translated(_published.training)
    def train(
        self,
        max_epochs: int | None = None,
        *,
        lr: float | None = None,
        batch_size: int = 128,
        train_size: float = 0.9,
        validation_size: float | None = None,
        shuffle_set_split: bool = True,
        accelerator: Any = "auto",
        devices: int | list[int] | str = "auto",
        strategy: Any = "auto",
        adversary: bool | None = None,
        early_stopping: bool = True,
        early_stopping_monitor: str = "elbo_validation",
        early_stopping_patience: float = 20,
        early_stopping_min_delta: float = 0.0,
        restore_best: bool | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        plan_kwargs: Mapping[str, float | None] | None = None,
        **trainer_kwargs: Any,
    ) -> None:
        """Train the model. `scvi.settings.seed` fixes the split, the order of cells and the noise.

        Parameters
        ----------
        max_epochs
            Passes through the data. The default is 100 up to 20,000 cells, and falls in proportion above.
        lr
            Adam's peak learning rate; by default 0.003.
        batch_size
            Cells in a step, on each process.
        train_size, validation_size
            Shares of the cells. By default, all that do not train validate.
        shuffle_set_split
            Draw the shares at random. Otherwise they follow one another in the data's order.
        accelerator, devices
            As in Lightning. The default is one GPU if there is one, and else the CPU.
        strategy
            `"ddp"` runs one process for each device, and is the default for several. `"dp"` splits each
            minibatch over the GPUs of one process.
        adversary
            Also train the encoders to hide the batch from a classifier. It never runs with one batch, or for
            a query.
        early_stopping
            Once the KL warm-up is over, stop when the monitored value has not improved by
            `early_stopping_min_delta` for `early_stopping_patience` epochs.
        restore_best
            End at the weights with the best monitored value. By default, as `early_stopping`.
        checkpoint_dir
            A folder for one checkpoint an epoch. If it holds one of this run, training goes on from there.
        plan_kwargs
            Any of `lr`, `weight_decay`, `eps`, `n_epochs_kl_warmup`, `n_steps_kl_warmup`, `min_kl_weight`,
            `max_kl_weight` and `adversary_weight`.
        **trainer_kwargs
            Passed to Lightning's `Trainer`, such as `precision`, `callbacks` or `enable_progress_bar`.

        Raises
        ------
        FloatingPointError
            If the loss stops being finite. The model then keeps its last good weights.
        """
        _check_trainer_options(trainer_kwargs)
        if early_stopping_monitor not in _MONITORS:
            raise ValueError(unknown("metric", early_stopping_monitor, _MONITORS, "the validation metrics"))
        cells, seed = self._cells(None), scvi.settings.seed or 0
        cells.require_covariates()
        if self._measured[0] is not cells.data:
            self._measured = cells.data, measured_cells(cells)
        split = _split(len(cells), train_size, validation_size, seed if shuffle_set_split else None)
        if max_epochs is None:
            max_epochs = get_max_epochs_heuristic(len(cells), epochs_cap=100)
        elif max_epochs < 1 and max_epochs != -1:
            raise ValueError(f"max_epochs is {max_epochs}: pass at least 1.")
        patience = early_stopping_patience if early_stopping else math.inf
        restores = early_stopping if restore_best is None else restore_best
        stopping = Stopping(early_stopping_monitor, patience, early_stopping_min_delta, restores)
        job = Job(
            self.module,
            cells,
            train=split[0],
            validation=split[1],
            batch_size=batch_size,
            seed=seed + self._n_epochs,
            schedule=_schedule(plan_kwargs or {}, lr, is_warm=self.is_trained_),
            stopping=stopping if early_stopping or restores else None,
            adversary=not self._is_query and (len(self._prior) > 1 if adversary is None else adversary),
            checkpoint_dir=None if checkpoint_dir is None else Path(checkpoint_dir).absolute(),
            trainer=resolve(accelerator, devices, strategy) | trainer_kwargs | {"max_epochs": max_epochs},
        )
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            warnings.warn(
                "The query brings no new batch or category, so a frozen model has nothing to learn. Give it "
                "a batch of its own, or pass unfrozen=True to load_query_data.",
                stacklevel=2,
            )
            return
        self.train_indices_, self.validation_indices_, self.test_indices_ = split
        self._carry_out(job)

    def _carry_out(self, job: Job) -> None:
        needs_ranks = job.trainer["strategy"] == "ddp" and not launched_world()
        if needs_ranks and job.trainer.get("num_nodes", 1) > 1:
            raise ValueError("To train on several nodes, start the script on each with torchrun or srun.")
        outcome = launch(job, count(job.trainer["devices"])) if needs_ranks else fit(job, self)
        if outcome.state:
            self.module.load_state_dict(outcome.state)
        if job.trainer["accelerator"] in ("cuda", "gpu"):
            # Lightning leaves the module on the CPU.
            devices = job.trainer["devices"]
            rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
            self.to_device(f"cuda:{devices[rank] if isinstance(devices, list) else rank}")
        if outcome.history:
            self._add_history(outcome.history)
            self.is_trained_ = True
            if not self._is_query:
                self._standardise(job.cells)
        if outcome.error is not None:
            raise outcome.error

    def _standardise(self, cells: Cells) -> None:
        for name, encoder in self.module.encoders.items():
            if encoder.terms is not None and len(sample := self._sample(name)):
                encoder.standardise(batch.measured[name] for batch in self._minibatches(cells, sample))

    @property
    def _n_epochs(self) -> int:
        return max((int(frame.index.max()) + 1 for frame in (self.history_ or {}).values()), default=0)

    def _add_history(self, history: History) -> None:
        done, frames = self._n_epochs, dict(self.history_ or {})
        for name, values in history.items():
            frame = pd.DataFrame({name: list(values.values())}, pd.Index(list(values), name="epoch") + done)
            frames[name] = pd.concat([frames[name], frame]) if name in frames else frame
        self.history_ = frames


def _check_trainer_options(options: Mapping[str, Any]) -> None:
    valid = [*inspect.signature(Trainer).parameters, *inspect.signature(TrainingMixin.train).parameters]
    for name in options:
        if name not in valid:
            raise TypeError(unknown("argument", name, sorted(set(valid)), "train() or Lightning's Trainer"))
    if str(options.get("precision")) in ("16-true", "bf16-true"):
        raise ValueError("Counts do not survive half precision: pass precision='16-mixed' or 'bf16-mixed'.")


def _schedule(options: Mapping[str, Any], lr: float | None, *, is_warm: bool) -> Schedule:
    for name in options:
        if name not in (valid := [field.name for field in fields(Schedule)]):
            raise TypeError(unknown("key", name, valid, "plan_kwargs"))
    if lr is not None and "lr" in options:
        raise TypeError("lr is given twice: pass it on its own or in plan_kwargs.")
    defaults: dict[str, Any] = {"n_steps_kl_warmup": 0} if is_warm else {}
    return Schedule(**defaults | dict(options) | ({} if lr is None else {"lr": lr}))


def _split(
    n_cells: int, train_size: float, validation_size: float | None, seed: int | None
) -> list[np.ndarray]:
    """Training, validation and test cells: the same on every rank and in every call."""
    rest = 1 - train_size if validation_size is None else validation_size
    if not (0 < train_size <= 1 and 0 <= rest <= 1 - train_size + 1e-9):
        raise ValueError(
            f"train_size={train_size} and validation_size={validation_size} must be shares of at most 1."
        )
    n_train = math.ceil(train_size * n_cells)
    n_validation = n_cells - n_train if validation_size is None else math.floor(rest * n_cells)
    order = np.arange(n_cells) if seed is None else np.random.default_rng(seed).permutation(n_cells)
    parts = np.split(order, [n_train, n_train + n_validation])
    return [np.sort(part) for part in parts]
