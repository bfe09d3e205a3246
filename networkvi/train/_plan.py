"""The training and validation steps."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from networkvi.data import Loader, Minibatch, Tiles
from networkvi.module import PulledBack
from networkvi.nn import CategoryTable
from networkvi.parallel import DataParallelPassthrough, WrappedModel
from networkvi.train._devices import room_for_counts
from networkvi.train._job import History, Job, settled_end
from networkvi.train._optimiser import Adam

_SUMS = ("loss", "reconstruction_loss", "kl_local")
_TURN = 16  # The ontology's layer is dear and starts near its end, so it learns in one of this many steps.


class Plan(LightningModule):
    """Minimises the loss, keeps the history, and remembers the best and the last good weights.

    Metrics are summed on the device and read once an epoch, since logging each step costs a tenth of it.
    """

    def __init__(self, job: Job, replicas: list[int] | None = None) -> None:
        super().__init__()
        self.job, self.module = job, job.module
        wrapped = WrappedModel(job.module)
        runner = DataParallelPassthrough(wrapped, replicas) if replicas else wrapped
        # Not a child, or checkpoints would hold each weight twice.
        object.__setattr__(self, "_runner", runner)
        self._scatters = bool(replicas)
        self.history: History = {}
        self.good = self.snapshot()
        self.best: dict[str, Any] = {"score": math.inf, "epoch": 0, "state": None, "stopped": False}
        self._sums: dict[str, Tensor] = {}
        self._warmth, self._pulled = 0.0, PulledBack(job.module)

    def snapshot(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.module.state_dict().items()}

    def train_dataloader(self) -> Any:
        job, n_ranks = self.job, self.trainer.world_size
        if len(job.train) < n_ranks:
            raise ValueError(
                f"{len(job.train)} training cells cannot be shared by {n_ranks} devices: use fewer."
            )
        self._loader = Loader(job.cells, job.train, job.batch_size, job.seed, self.global_rank, n_ranks)
        return self._served(self._loader)

    def val_dataloader(self) -> Any:
        job, n_ranks = self.job, self.trainer.world_size
        share = (self.global_rank, n_ranks) if len(job.validation) >= n_ranks else (0, 1)
        return self._served(Loader(job.cells, job.validation, job.batch_size, None, *share))

    def _served(self, loader: Loader) -> Any:
        return Tiles(loader, self.device, room_for_counts(self.device)) if self.job.fixed_shapes else loader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch if self.job.fixed_shapes or self._scatters or device.type == "cpu" else batch.to(device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        schedule, trainer = self.job.schedule, self.trainer
        # Lightning cannot clip the gradients that a fused optimiser unscales itself.
        fused = self.device.type != "mps" and not (trainer.gradient_clip_val and "16" in trainer.precision)
        learning = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        # Several devices, clipping and loss scaling all need dense gradients.
        is_plain = trainer.world_size == 1 and not (self._scatters or trainer.gradient_clip_val)
        for table in self._large_tables():
            table.sparse = is_plain and trainer.precision != "16-mixed" and not self.job.fixed_shapes
        optimiser = Adam(
            learning, schedule.lr, eps=schedule.eps, weight_decay=schedule.weight_decay, fused=fused
        )
        # At the full rate, noise would wash out the components that these start at.
        optimiser.slow = self._pulled.read_outs
        # A query's few cells must not weigh against a prior that the reference's have outweighed.
        decoders = () if self.job.is_query else self.module.decoders.values()
        priors = (prior for decoder in decoders for prior in decoder.priors())
        optimiser.decays = [(weight, precision / len(self.job.train)) for weight, precision in priors]
        return optimiser

    def release(self) -> None:
        """Undo what was set up for training."""
        for table in self._large_tables():
            table.sparse = False

    def _large_tables(self) -> list[CategoryTable]:
        return [part for part in self.module.modules() if isinstance(part, CategoryTable) and part.is_large]

    def count_steps(self) -> tuple[float, float]:
        """The optimiser's steps in the whole run, as far as they are known, and in an epoch."""
        n_steps, per_epoch = self._most_steps()
        return min(n_steps, self.best.get("end", math.inf) * per_epoch), per_epoch

    def _most_steps(self) -> tuple[float, float]:
        n_steps = self.trainer.estimated_stepping_batches
        per_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        return n_steps if n_steps > 0 else math.inf, per_epoch

    def on_train_start(self) -> None:
        self._n_steps, self._steps_per_epoch = self.count_steps()
        self._n_warm = self.job.schedule.warm_up(*self._most_steps(), settles=self.job.settles)
        for stage in ("train", "validation"):
            self._sums[stage] = torch.zeros(len(_SUMS) + 1, device=self.device)
        if self.job.settles and "untrained" not in self.best:
            self.best["untrained"] = self._untrained_loss()

    @torch.no_grad()
    def _untrained_loss(self) -> float:
        torch.manual_seed(self.job.seed)
        self.module.eval()
        with self._pulled.in_use():
            for batch in Loader(self.job.cells, self.job.validation, self.job.batch_size):
                self._loss("validation", batch.to(self.device), self.job.schedule.max_kl_weight, 0.0)
        self.module.train()
        return self._means("validation")[0]

    def on_train_epoch_start(self) -> None:
        # Order and noise follow from the epoch alone, so a resumed run repeats an unbroken one.
        self._loader.epoch = self.current_epoch
        self._pulled.expire()  # A callback may have changed any weight.
        torch.manual_seed(hash((self.job.seed, self.current_epoch, self.global_rank)) % 2**63)

    def _advance(self, step: int) -> tuple[float, float, float]:
        """The learning rate, KL weight and adversary's weight of this step."""
        schedule = self.job.schedule
        self._warmth = min(1.0, (step + 1) / self._n_warm) if self._n_warm else 1.0
        adversary_weight = self.job.adversary * schedule.adversary_weight * self._warmth
        return schedule.rate(step, self._n_steps), schedule.kl_weight(self._warmth), adversary_weight

    def _is_ontologys_turn(self, step: int) -> bool:
        return bool(self._pulled) and step % _TURN == 0

    def _reading(self, step: int) -> AbstractContextManager[None]:
        """How this step reads the ontology's layer: through its edges, so that they learn, or as it was."""
        if not self._is_ontologys_turn(step):
            return self._pulled.in_use()
        self._pulled.expire()
        return nullcontext()

    def training_step(self, batch: Any, index: int) -> Tensor | None:
        rate, kl_weight, adversary_weight = self._advance(self.trainer.global_step)
        self.trainer.optimizers[0].param_groups[0]["lr"] = rate
        with self._reading(self.trainer.global_step):
            loss = self._loss("train", batch, kl_weight, adversary_weight)
        # On a GPU this check would stall every step, so there it runs once an epoch.
        if index == 0 or self.device.type == "cpu":
            self._require_finite(math.isfinite(loss.item()))
        if index == 0:
            self.good = self.snapshot()
        return loss

    def on_validation_epoch_start(self) -> None:
        self._pulled.expire()

    def validation_step(self, batch: Any, index: int) -> None:
        with self._pulled.in_use():
            self._loss("validation", batch, self.job.schedule.kl_weight(self._warmth), 0.0)

    def _loss(
        self, stage: str, batch: Minibatch, kl_weight: Tensor | float, adversary_weight: Tensor | float
    ) -> Tensor:
        per_cell = self._runner(batch, kl_weight=kl_weight, adversary_weight=adversary_weight)  # type: ignore[operator]
        loss = per_cell["loss"]
        weights = torch.ones_like(loss) if batch.weights is None else batch.weights
        if not self.trainer.sanity_checking:
            values = torch.stack([*(per_cell[name].detach() for name in _SUMS), weights])
            self._sums[stage] += (values * weights).sum(1)
        # A fixed divisor gives every cell the same weight, in a short last minibatch and on every rank.
        return (loss * weights).sum() / self.job.batch_size

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        metrics = self._record("validation")
        if self.job.settles and "end" not in self.best:
            self._settle()
        if (stopping := self.job.stopping) is None or self._warmth < 1:
            return
        if metrics[stopping.monitor] < self.best["score"] - stopping.min_delta:
            state = self.snapshot() if stopping.restores else None
            self.best |= {"score": metrics[stopping.monitor], "epoch": self.current_epoch, "state": state}
        elif self.current_epoch - self.best["epoch"] >= stopping.patience:
            self.trainer.should_stop = self.best["stopped"] = True

    def _settle(self) -> None:
        """Fix the run's end once the loss has settled."""
        # Lightning may be told to validate in only some epochs.
        known = {-1: self.best["untrained"]} | self.history["validation_loss"]
        losses = np.interp(range(-1, self.current_epoch + 1), list(known), list(known.values())).tolist()
        if end := settled_end(losses, self._n_warm / self._steps_per_epoch):
            self.best["end"] = end
            self._n_steps = self.count_steps()[0]

    def on_train_epoch_end(self) -> None:
        if self._sums["train"][-1]:
            metrics = self._record("train", kl_weight=self.job.schedule.kl_weight(self._warmth))
            totals = torch.stack([parameter.detach().sum() for parameter in self.module.parameters()])
            self._require_finite(bool(totals.isfinite().all()) and math.isfinite(metrics["train_loss"]))
        if self.current_epoch + 1 >= self.best.get("end", math.inf):
            self.trainer.should_stop = self.best["stopped"] = True

    def _means(self, stage: str) -> list[float]:
        """The means of `_SUMS` over all ranks' cells since the last call."""
        *sums, n_cells = self.trainer.strategy.reduce(self._sums[stage], reduce_op="sum").tolist()
        self._sums[stage].zero_()
        return [value / n_cells for value in sums]

    def _record(self, stage: str, **more: float) -> dict[str, float]:
        loss, error, kl = self._means(stage)
        metrics = {f"{stage}_loss": loss, f"elbo_{stage}": error + kl, **more}
        metrics |= {f"reconstruction_loss_{stage}": error, f"kl_local_{stage}": kl}
        for name, value in metrics.items():
            self.history.setdefault(name, {})[self.current_epoch] = value
        self.log_dict(
            metrics, batch_size=1, logger=bool(self.trainer.loggers), sync_dist=self.trainer.world_size > 1
        )
        return metrics

    def _require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise FloatingPointError(
                f"The loss is not finite in epoch {self.current_epoch + 1}, so training stopped. The model "
                "keeps its last good weights. Try a lower lr, or full precision."
            )
