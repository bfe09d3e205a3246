"""A training run as a value, made from the arguments of `train`, so that other processes can carry it out."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from networkvi._messages import unknown
from networkvi.data import Cells
from networkvi.module import NetworkVAE
from networkvi.prior import Wirings

History = dict[str, dict[int, float]]
"""Each metric's value by epoch."""

_WARM_UP_SHARE = 1 / 3
_RAMP_STEPS = 20
_DECAY_SHARE = 0.3
_MAX_EPOCHS, _MAX_VISITS = 100, 2_000_000
_NEW_LR = 0.01
_SETTLING_STEPS, _SETTLING_EPOCHS = 100, 8  # The KL warm-up ends with whichever comes first.
_SETTLED = 0.03  # The share of the whole gain that the later half of a run may add.
_MIN_EPOCHS = 6  # A rare type adds little to the loss, and needs visits all the same.


@dataclass(frozen=True)
class Schedule:
    """The optimiser and the weight of the KL term. Its fields are the keys of `plan_kwargs`."""

    lr: float = 3e-3
    weight_decay: float = 1e-6
    eps: float = 0.01
    n_epochs_kl_warmup: float | None = None
    n_steps_kl_warmup: float | None = None
    min_kl_weight: float = 0.0
    max_kl_weight: float = 1.0
    adversary_weight: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"{name} is {value!r}: pass a finite number that is not negative.")

    def warm_up(self, n_steps: float, steps_per_epoch: float, *, settles: bool) -> float:
        """The steps of the KL warm-up. By default a third of the run, or few if its end is not yet known."""
        length = self.n_steps_kl_warmup
        if self.n_epochs_kl_warmup is not None:
            length = self.n_epochs_kl_warmup * steps_per_epoch
        if length is None:
            length = _WARM_UP_SHARE * (n_steps if math.isfinite(n_steps) else 100 * steps_per_epoch)
            return min(length, _SETTLING_STEPS, _SETTLING_EPOCHS * steps_per_epoch) if settles else length
        return length

    def kl_weight(self, warmth: float) -> float:
        return self.min_kl_weight + warmth * (self.max_kl_weight - self.min_kl_weight)

    def rate(self, step: int, n_steps: float) -> float:
        """The learning rate: a short ramp, a plateau, and a fall to a tenth at the end of the run."""
        ramp = min(1.0, (step + 1) / min(_RAMP_STEPS, 1 + n_steps / 10))
        return self.lr * ramp * min(1.0, 0.1 + 0.9 * max(0.0, 1 - step / n_steps) / _DECAY_SHARE)


@dataclass(frozen=True)
class Stopping:
    """When to stop early, and whether to end at the best weights."""

    monitor: str
    patience: float
    min_delta: float
    restores: bool


class Start(NamedTuple):
    """The epochs that a model had before a run, and whether its weights were trained."""

    epochs: int
    is_warm: bool


@dataclass
class Job:
    """What to train, on which cells, and how. `trainer` holds the arguments of Lightning's `Trainer`."""

    module: NetworkVAE
    wirings: Wirings
    start: Start
    cells: Cells
    train: np.ndarray
    validation: np.ndarray
    batch_size: int
    seed: int
    schedule: Schedule
    stopping: Stopping | None
    adversary: bool
    checkpoint_dir: Path | None
    trainer: dict[str, Any] = field(default_factory=dict)
    fixed_shapes: bool = False
    is_query: bool = False
    settles: bool = False
    """Whether the run ends once the validation loss has settled."""
    sketch: np.ndarray | None = None
    """If `cells` are a part of the data, their positions there."""


@dataclass
class Outcome:
    """The weights and history that a run ends with, and the error that ended it, if one did."""

    state: dict[str, Tensor]
    history: History
    error: BaseException | None = None
    device: torch.device | None = None


def check_trainer_options(options: Mapping[str, Any], own: Iterable[str]) -> None:
    """Refuse what Lightning would not take. `own` are further names for an error to offer."""
    valid = [*inspect.signature(Trainer).parameters, *own]
    for name in options:
        if name not in valid:
            raise TypeError(unknown("argument", name, sorted(set(valid)), "train() or Lightning's Trainer"))
    if str(options.get("precision")) in ("16-true", "bf16-true"):
        raise ValueError("Counts do not survive half precision: pass precision='16-mixed' or 'bf16-mixed'.")


def default_epochs(n_cells: int) -> int:
    """The most that a run takes."""
    return max(1, min(_MAX_EPOCHS, round(_MAX_VISITS / n_cells)))


def settled_end(losses: Sequence[float], n_warm: float) -> int | None:
    """If these losses have settled, the epochs after which to end, which leave the rate time to fall.

    `losses` begin with that of the untrained model, and the KL warm-up took `n_warm` epochs.
    """
    n_done = len(losses) - 1
    halfway = np.interp(n_done / 2, range(len(losses)), losses)
    if n_done < max(_MIN_EPOCHS, 2 * n_warm) or halfway - losses[-1] > _SETTLED * (losses[0] - losses[-1]):
        return None
    return math.ceil(n_done / (1 - _DECAY_SHARE))


def schedule_of(options: Mapping[str, Any], lr: float | None, *, is_warm: bool, is_new: bool) -> Schedule:
    for name in options:
        if name not in (valid := [field.name for field in fields(Schedule)]):
            raise TypeError(unknown("key", name, valid, "plan_kwargs"))
    if lr is not None and "lr" in options:
        raise TypeError("lr is given twice: pass it on its own or in plan_kwargs.")
    defaults: dict[str, Any] = {"n_steps_kl_warmup": 0} if is_warm else {}
    if is_new:
        defaults["lr"] = _NEW_LR
    return Schedule(**defaults | dict(options) | ({} if lr is None else {"lr": lr}))


def split_cells(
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


def n_epochs(frames: Mapping[str, pd.DataFrame]) -> int:
    """The epochs that a model's history covers."""
    return max((int(frame.index.max()) + 1 for frame in frames.values()), default=0)


def with_history(frames: Mapping[str, pd.DataFrame], run: History, done: int) -> dict[str, pd.DataFrame]:
    """The first `done` epochs of a model's history, followed by one more run's."""
    joined = {name: kept for name, frame in frames.items() if len(kept := frame[frame.index < done])}
    for name, values in run.items():
        frame = pd.DataFrame({name: list(values.values())}, pd.Index(list(values), name="epoch") + done)
        joined[name] = pd.concat([joined[name], frame]) if name in joined else frame
    return joined
