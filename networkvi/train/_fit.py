"""Carrying out a job in this process."""

import logging
import math
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment
from lightning.pytorch.plugins.environments import SLURMEnvironment
from tqdm.auto import tqdm

from networkvi.train._checkpoints import AtomicIO, Resume
from networkvi.train._devices import OurDDPStrategy, backend, cluster, indices
from networkvi.train._job import Job, Outcome
from networkvi.train._plan import Plan
from networkvi.train._replay import ReplayPlan
from networkvi.train._runs import RunPlan, why_each_step

logger = logging.getLogger(__name__)

_HARMLESS = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*Found .* module.* in eval mode",
    ".*isinstance.treespec, LeafSpec",
    ".*find_unused_parameters=True was specified",
    ".*you have not specified a val_dataloader",
    "`training_step` returned `None`",
)


def fit(job: Job, model: object = None) -> Outcome:
    """Train. A diverged or interrupted run gives its last good weights along with the error."""
    resume = Resume(job, job.checkpoint_dir) if job.checkpoint_dir else None
    options, replicas = _trainer_options(job, resume)
    stored = resume.stored() if resume else None
    with _quiet():
        trainer = Trainer(**options)
    trainer._model = model  # type: ignore[attr-defined]  # scvi-tools' callbacks look for it here.
    device = trainer.strategy.root_device
    plan = _plan(job, trainer, replicas)
    if resume and stored:
        plan.history, plan.best = stored["networkvi"]["history"], stored["networkvi"]["best"]
        plan.load_state_dict(stored["state_dict"])
        logger.info("Resuming from %s, after epoch %d.", resume.path, stored["epoch"] + 1)
    is_done = resume and stored and resume.is_done(stored)
    path = resume.path if resume and stored else None
    if not any(getattr(plugin, "auto_requeue", False) for plugin in options["plugins"]):
        # Else, under SLURM, Lightning loads any hpc_ckpt_* that lies in the working folder.
        trainer._checkpoint_connector._user_managed = path is None
    job.module.train()
    error: BaseException | None = None
    try:
        if not is_done:
            with _quiet(), torch.random.fork_rng([device] if device.type == "cuda" else []):
                trainer.fit(plan, ckpt_path=path, weights_only=True)
            if trainer.received_sigterm:  # It came after Lightning's last look.
                raise SystemExit
    except FloatingPointError as diverged:
        error, plan.best["state"] = diverged, plan.good
    except SystemExit as stop:
        if trainer.received_sigterm:
            # Lightning exits with 0, which a scheduler takes for success.
            raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        error = KeyboardInterrupt()  # Lightning turns Ctrl-C into an exit, which would end a notebook's work.
    finally:
        job.module.float().eval().zero_grad()
        plan.release()
    state = {name: value.cpu() for name, value in (plan.best["state"] or plan.snapshot()).items()}
    return Outcome(state, plan.history, error, device)


def _plan(job: Job, trainer: Trainer, replicas: list[int] | None) -> Plan:
    device = trainer.strategy.root_device.type
    callbacks = [each for each in trainer.callbacks if not isinstance(each, Progress)]  # type: ignore[attr-defined]
    if device == "cpu" and not replicas and not why_each_step(trainer, callbacks, RunPlan.precisions):
        return RunPlan(job)
    if device == "cuda" and job.fixed_shapes:
        if not (reason := why_each_step(trainer, callbacks, ReplayPlan.precisions)):
            return ReplayPlan(job)
        logger.info("Because of %s, the step is not replayed as a CUDA graph, and is slower.", reason)
    return Plan(job, replicas)


def _trainer_options(job: Job, resume: Resume | None) -> tuple[dict[str, Any], list[int] | None]:
    defaults = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    options: dict[str, Any] = defaults | job.trainer | {"use_distributed_sampler": False}
    options["callbacks"] = callbacks = _as_list(options.get("callbacks"))
    watched = any("validation" in str(getattr(callback, "monitor", "")) for callback in callbacks)
    if not len(job.validation) or not (job.stopping or watched or options.get("check_val_every_n_epoch")):
        options["limit_val_batches"] = 0
    if options.get("enable_progress_bar", True) and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(Progress())
    if resume:
        callbacks.append(resume)
    options["plugins"] = plugins = _as_list(options.get("plugins"))
    if resume and not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicIO())
    # A Strategy object may bring its own environment, or leave it to Lightning where that is right.
    is_ours = isinstance(options["strategy"], str) or (
        SLURMEnvironment.detect() and getattr(options["strategy"], "cluster_environment", None) is None
    )
    if is_ours and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins.append(cluster())
    options["enable_checkpointing"] = options.get("enable_checkpointing") or any(
        isinstance(callback, Checkpoint) for callback in callbacks
    )

    replicas, gpus = None, indices(options["devices"])
    if options["strategy"] == "ddp":
        options["strategy"] = OurDDPStrategy(process_group_backend=backend(options))
        if options["accelerator"] == "cuda" and len(set(gpus)) < len(gpus):
            # Lightning refuses a number that is named twice in `devices`.
            options["strategy"].parallel_devices = [torch.device("cuda", index) for index in gpus]
            options["devices"] = sorted(set(gpus))
    elif options["strategy"] == "dp":
        replicas = gpus
        options |= {"strategy": "auto", "devices": 1 if options["accelerator"] == "cpu" else gpus[:1]}
    return options, replicas


def _as_list(given: Any) -> list[Any]:
    return [] if given is None else [*given] if isinstance(given, list | tuple) else [given]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's banner, and its advice on what does not apply here."""
    banner = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = banner.level
    banner.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for message in _HARMLESS:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        banner.setLevel(level)


class Progress(ProgressBar):
    """Counts steps, so that it moves within a long epoch, and shows the latest ELBO."""

    def disable(self) -> None:
        """Lightning calls this on later ranks, whose bar is never shown."""

    def on_train_start(self, trainer: Trainer, plan: Any) -> None:
        options = {"initial": trainer.global_step, "unit": "step", "mininterval": 0.5}
        self._bar = tqdm(total=plan.count_steps()[0], disable=not trainer.is_global_zero, **options)

    def on_train_epoch_start(self, trainer: Trainer, plan: Any) -> None:
        n_epochs = min(trainer.max_epochs or -1, plan.best.get("end", math.inf))
        if "end" in plan.best:
            self._bar.total = plan.count_steps()[0]
        self._bar.set_description(f"Epoch {trainer.current_epoch + 1}/{n_epochs}", refresh=False)
        metrics = trainer.callback_metrics
        self._bar.set_postfix({name: f"{metrics[name]:.1f}" for name in metrics if "elbo" in name}, False)

    def on_train_batch_end(self, trainer: Trainer, plan: LightningModule, *_: Any) -> None:
        self._bar.update(trainer.global_step - self._bar.n)

    def teardown(self, *_: Any, **__: Any) -> None:
        if (bar := self.__dict__.pop("_bar", None)) is not None:
            bar.close()

    on_exception = teardown
