"""One progress bar for the whole run."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm


class Progress(ProgressBar):
    """Counts steps, so that it moves within a long epoch, and shows the latest ELBO."""

    def __init__(self) -> None:
        super().__init__()
        self._shown = True

    def disable(self) -> None:
        self._shown = False

    def enable(self) -> None:
        self._shown = True

    def on_train_start(self, trainer: Trainer, plan: LightningModule) -> None:
        total = trainer.estimated_stepping_batches
        options = {
            "initial": trainer.global_step,
            "unit": "step",
            "mininterval": 0.5,
            "disable": not self._shown,
        }
        self._bar = tqdm(total=total if total > 0 else None, desc="Training", **options)

    def on_train_epoch_start(self, trainer: Trainer, plan: LightningModule) -> None:
        self._bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}", refresh=False)
        shown = {
            name: f"{value:.1f}"
            for name, value in trainer.callback_metrics.items()
            if name.startswith("elbo")
        }
        self._bar.set_postfix(shown, refresh=False)

    def on_train_batch_end(self, trainer: Trainer, plan: LightningModule, *_: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def teardown(self, trainer: Trainer, plan: LightningModule, stage: str) -> None:
        if (bar := self.__dict__.pop("_bar", None)) is not None:
            bar.close()

    def on_exception(self, trainer: Trainer, plan: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, plan, "fit")
