"""Many steps of the optimiser in each of Lightning's, whose hooks would cost a fifth of a step on a CPU."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden

from networkvi.data import Loader, Minibatch, Tiles
from networkvi.train._plan import Plan

_STEP_HOOKS = [
    name for name in vars(Callback) if "_batch_" in name or name.startswith(("on_before", "on_after"))
]


def why_each_step(trainer: Trainer, callbacks: Sequence[Callback], precisions: Sequence[str]) -> str | None:
    """What needs Lightning to see each step, if anything does."""
    # As a float, 1 means a whole epoch; as an integer, one step.
    limits = trainer.limit_train_batches, trainer.val_check_interval, trainer.limit_val_batches or 1.0
    reasons = {
        "the strategy": not isinstance(trainer.strategy, SingleDeviceStrategy),
        "the precision": trainer.precision not in precisions,
        "accumulate_grad_batches": trainer.accumulate_grad_batches != 1,
        "gradient_clip_val": trainer.gradient_clip_val,
        "detect_anomaly": trainer._detect_anomaly,
        "a limit on steps": trainer.max_steps != -1 or any(repr(limit) != "1.0" for limit in limits),
    }
    for callback in callbacks:
        if any(is_overridden(hook, callback, Callback) for hook in _STEP_HOOKS):
            reasons[f"the callback {type(callback).__name__}"] = True
    return next((reason for reason, holds in reasons.items() if holds), None)


class RunPlan(Plan):
    """A plan whose batch is a run of minibatches. It takes the optimiser's steps itself."""

    precisions: Sequence[str] = ("32-true",)
    run_length = 16
    """Steps between two looks at the progress bar and at signals."""

    def _served(self, loader: Loader) -> "_Runs":
        return _Runs(super()._served(loader), self.run_length)

    def _most_steps(self) -> tuple[float, float]:
        n_epochs = self.job.trainer["max_epochs"]
        return len(self._loader) * (n_epochs if n_epochs > 0 else math.inf), len(self._loader)

    def training_step(self, batch: Any, index: int) -> None:
        first, n_steps = (
            self.trainer.global_step,
            min(self.run_length, len(self._loader) - index * self.run_length),
        )
        steps, start = range(first, first + n_steps), self.snapshot() if index == 0 else None
        settings = self._sent([self._advance(step) for step in steps])
        for step, minibatch, setting in zip(steps, batch, settings, strict=True):
            with self._reading(step):
                self._step(step, minibatch, setting)
            if start is not None:
                self._require_finite(math.isfinite(self._sums["train"][0].item()))
                self.good, start = start, None
        # Lightning counts one. With the rest, `global_step` and checkpoints are those of single steps.
        progress = self.trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress
        progress.optimizer.step.increment_by(n_steps - 1)

    def _sent(self, settings: list[tuple[float, float, float]]) -> Any:
        """The steps' learning rates and weights, as :meth:`_step` takes them."""
        return settings

    def _step(self, step: int, minibatch: Minibatch, setting: Any) -> None:
        optimiser, (rate, *weights) = self.trainer.optimizers[0], setting
        optimiser.param_groups[0]["lr"] = rate
        loss = self._loss("train", minibatch, *weights)
        self._require_finite(math.isfinite(loss.item()))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    def optimizer_step(self, epoch: int, index: int, optimizer: Any, closure: Any = None) -> None:  # type: ignore[override]
        closure()

    def validation_step(self, batch: Any, index: int) -> None:
        for minibatch in batch:
            super().validation_step(minibatch, index)


@dataclass
class _Runs:
    """The minibatches of an epoch, in runs that are read only as they are used."""

    minibatches: Loader | Tiles
    length: int

    def __len__(self) -> int:
        return math.ceil(len(self.minibatches) / self.length)

    def __iter__(self) -> Iterator[Iterator[Minibatch]]:
        minibatches = iter(self.minibatches)
        return (islice(minibatches, self.length) for _ in range(len(self)))
