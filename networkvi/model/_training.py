"""Training."""

import inspect
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scvi

from networkvi._messages import unknown
from networkvi.data import Cells, Stamp, known_labels, measured_cells
from networkvi.infer import Fitted, checked_mixing, for_checkpoint, integrated, training_sketch
from networkvi.model._core import Core
from networkvi.nn import sharing_cores
from networkvi.train import (
    Job,
    Stopping,
    carry_out,
    check_trainer_options,
    default_epochs,
    needs_fixed_shapes,
    resolve,
    schedule_of,
    split_cells,
    start_of,
    stored_sketch,
    with_history,
)

_MONITORS = ("elbo_validation", "reconstruction_loss_validation", "kl_local_validation", "validation_loss")


class TrainingMixin(Core):
    """`train`."""

    @sharing_cores()
    def train(
        self,
        max_epochs: int | None = None,
        *,
        lr: float | None = None,
        batch_size: int = 128,
        train_size: float | None = 0.9,
        validation_size: float | None = None,
        shuffle_set_split: bool = True,
        accelerator: Any = "auto",
        devices: int | list[int] | str = "auto",
        strategy: Any = "auto",
        fixed_shapes: bool | None = None,
        adversary: bool | None = None,
        batch_mixing: float | None = None,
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
            Passes through the data. By default, a new model trains until its validation loss has settled,
            and on a sketch of 50,000 cells if there are more: see :ref:`training-length`. A query or a
            trained model takes 100 epochs up to 20,000 cells, and fewer in proportion above.
        lr
            Adam's peak learning rate; by default 0.01 for a new model, and else 0.003.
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
        fixed_shapes
            Keep the counts on the device, and gather dense minibatches of one shape there, so that CUDA can
            replay the step as a graph. By default on a GPU, unless `strategy="dp"`.
        adversary
            Also train the encoders to hide the batch from a classifier. By default, where paired cells'
            modalities are averaged. It never runs with one batch, or for a query.
        batch_mixing
            How hard the embedding mixes batches; see :meth:`mix_batches`. By default 1, or as last set.
        early_stopping
            Once the KL warm-up is over, stop when the monitored value has not improved by
            `early_stopping_min_delta` for `early_stopping_patience` epochs. `False` also makes a new model
            take all its epochs, on all its cells.
        restore_best
            End at the weights with the best monitored value. By default as `early_stopping`, but not in a
            run that ends because it has settled.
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

        Examples
        --------
        >>> model.train(2, checkpoint_dir="checkpoints", enable_progress_bar=False)
        """
        check_trainer_options(trainer_kwargs, inspect.signature(self.train).parameters)
        if early_stopping_monitor not in _MONITORS:
            raise ValueError(unknown("metric", early_stopping_monitor, _MONITORS, "the validation metrics"))
        strength = checked_mixing(self._fitted, batch_mixing)
        cells, seed = self._cells(None), scvi.settings.seed or 0
        cells.require_covariates()
        if self._fitted.layout.setup.labels_key is not None and not self._fitted.is_query:
            known_labels(cells.data, self._fitted.layout.setup)  # Fails now rather than after the last epoch.
        if self._measured[0] is None or not self._measured[0].is_of(cells.data):
            self._measured = Stamp.of(cells.data), measured_cells(cells)
        train_size = 0.9 if train_size is None else train_size
        if max_epochs is not None and max_epochs < 1 and max_epochs != -1:
            raise ValueError(f"max_epochs is {max_epochs}: pass at least 1.")
        shares = train_size, validation_size, seed if shuffle_set_split else None
        split = split_cells(len(cells), *shares)
        folder = None if checkpoint_dir is None else Path(checkpoint_dir).absolute()
        start = start_of(self.history_ or {}, self.is_trained_, folder)
        fitted = for_checkpoint(self._fitted, cells, self._measured[1], None if start.is_warm else folder)
        if adversary is None:
            adversary = int((~self.module.mixer.follows).sum()) > 1 and not self.module.bridges
        # A run that an earlier release began ends as it was planned.
        is_new = not start.is_warm and fitted.module.architecture.depth_free
        settles = is_new and max_epochs is None and early_stopping and len(split[1]) > 0
        sketch = _sketch(fitted, cells, self._measured[1], folder) if settles else None
        trained = cells if sketch is None else cells.take(sketch)
        split = split_cells(len(trained), *shares)
        patience = early_stopping_patience if early_stopping else math.inf
        restores = early_stopping and not settles if restore_best is None else restore_best
        stopping = Stopping(early_stopping_monitor, patience, early_stopping_min_delta, restores)
        max_epochs = max_epochs or default_epochs(len(trained))
        trainer = resolve(accelerator, devices, strategy) | trainer_kwargs | {"max_epochs": max_epochs}
        job = Job(
            fitted.module,
            self.prior,
            start,
            trained,
            train=split[0],
            validation=split[1],
            batch_size=batch_size,
            seed=seed + start.epochs,
            schedule=schedule_of(plan_kwargs or {}, lr, is_warm=start.is_warm, is_new=is_new),
            stopping=stopping if early_stopping or restores else None,
            adversary=not self._fitted.is_query and adversary,
            checkpoint_dir=folder,
            trainer=trainer,
            fixed_shapes=needs_fixed_shapes(fixed_shapes, trainer),
            is_query=fitted.is_query,
            settles=settles,
            sketch=sketch,
        )
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            warnings.warn(
                "The query brings no new batch or category, so a frozen model has nothing to learn. Give it "
                "a batch of its own, or pass unfrozen=True to load_query_data.",
                stacklevel=3,
            )
            self._fitted = integrated(self._fitted, cells, strength)
            return
        if sketch is not None:
            split = [sketch[part] for part in split[:2]]
            split.append(np.setdiff1d(cells.positions(), np.concatenate(split)))
        self.train_indices_, self.validation_indices_, self.test_indices_ = split
        outcome = carry_out(job, self)
        if outcome.history:
            self._fitted = fitted
            self.history_ = with_history(self.history_ or {}, outcome.history, start.epochs)
            self.is_trained_ = True
            if not self._fitted.is_query:
                self._fitted.standardise(cells, self._measured[1])
            self._fitted = integrated(self._fitted, cells, strength)
        if outcome.error is not None:
            raise outcome.error


def _sketch(
    fitted: Fitted, cells: Cells, measured: Mapping[str, np.ndarray], folder: Path | None
) -> np.ndarray | None:
    """The cells of an atlas to train on. A resumed run keeps its own, which followed from its start."""
    stored = stored_sketch(folder)
    if stored is not None and stored[-1] < len(cells):
        return stored
    return training_sketch(fitted, cells, measured)
