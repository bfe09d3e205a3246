"""From the arguments of `train` to the parts of a job."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from networkvi._messages import unknown
from networkvi.train._job import Schedule


def check_trainer_options(options: Mapping[str, Any], own: Iterable[str]) -> None:
    """Refuse what Lightning would not take. `own` are further names for an error to offer."""
    valid = [*inspect.signature(Trainer).parameters, *own]
    for name in options:
        if name not in valid:
            raise TypeError(unknown("argument", name, sorted(set(valid)), "train() or Lightning's Trainer"))
    if str(options.get("precision")) in ("16-true", "bf16-true"):
        raise ValueError("Counts do not survive half precision: pass precision='16-mixed' or 'bf16-mixed'.")


def schedule_of(options: Mapping[str, Any], lr: float | None, *, is_warm: bool) -> Schedule:
    for name in options:
        if name not in (valid := [field.name for field in fields(Schedule)]):
            raise TypeError(unknown("key", name, valid, "plan_kwargs"))
    if lr is not None and "lr" in options:
        raise TypeError("lr is given twice: pass it on its own or in plan_kwargs.")
    defaults: dict[str, Any] = {"n_steps_kl_warmup": 0} if is_warm else {}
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
