"""Carrying out a job in this process."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment
from lightning.pytorch.plugins.environments import SLURMEnvironment

from networkvi.train._checkpoints import AtomicIO, Resume
from networkvi.train._devices import OurDDPStrategy, cluster
from networkvi.train._job import Job, Outcome
from networkvi.train._plan import Plan
from networkvi.train._progress import Progress

logger = logging.getLogger(__name__)

_HARMLESS = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*Found .* module.* in eval mode",
    ".*isinstance.treespec, LeafSpec",
    ".*find_unused_parameters=True was specified",
    ".*you have not specified a val_dataloader",
)


def fit(job: Job, model: object = None) -> Outcome:
    """Train. A diverged or interrupted run gives its last good weights along with the error."""
    resume = Resume(job, job.checkpoint_dir) if job.checkpoint_dir else None
    options, replicas = _trainer_options(job, resume)
    plan, stored = Plan(job, replicas), resume.stored() if resume else None
    if resume and stored:
        plan.history, plan.best = stored["networkvi"]["history"], stored["networkvi"]["best"]
        plan.load_state_dict(stored["state_dict"])
        logger.info("Resuming from %s, after epoch %d.", resume.path, stored["epoch"] + 1)
    is_done = resume and stored and resume.is_done(stored)
    job.module.train()
    trainer = None
    try:
        if not is_done:
            with _quiet(), torch.random.fork_rng(devices=[]):
                trainer = Trainer(**options)
                trainer._model = model  # type: ignore[attr-defined]  # scvi-tools' callbacks look for it here.
                path = resume.path if resume and stored else None
                if not any(getattr(plugin, "auto_requeue", False) for plugin in options["plugins"]):
                    # Else, under SLURM, Lightning loads any hpc_ckpt_* that lies in the working folder.
                    trainer._checkpoint_connector._user_managed = path is None
                trainer.fit(plan, ckpt_path=path, weights_only=True)
                if trainer.received_sigterm:  # It came after Lightning's last look.
                    raise SystemExit
    except FloatingPointError as error:
        return Outcome(plan.good, plan.history, error)
    except SystemExit as stop:
        if trainer and trainer.received_sigterm:
            # Lightning exits with 0, which a scheduler takes for success.
            raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        # Lightning turns Ctrl-C into an exit, which would end a notebook's work.
        return Outcome(plan.best["state"] or plan.snapshot(), plan.history, KeyboardInterrupt())
    finally:
        job.module.float().eval().zero_grad()
        plan.read_tables_by_row(False)
    return Outcome(plan.best["state"] or plan.snapshot(), plan.history)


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

    replicas, devices = None, options["devices"]
    if options["strategy"] == "ddp":
        options["strategy"] = OurDDPStrategy()
    elif options["strategy"] == "dp":
        replicas = devices if isinstance(devices, list) else list(range(devices))
        options |= {"strategy": "auto", "devices": 1 if options["accelerator"] == "cpu" else replicas[:1]}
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
