"""From `accelerator`, `devices` and `strategy` to a way of running."""

import os
from typing import Any

import torch
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from networkvi.parallel import DistributedDataParallel


class OurDDPStrategy(DDPStrategy):
    """Lightning's strategy, around :class:`networkvi.parallel.DistributedDataParallel`."""

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids(), **self._ddp_kwargs)


def resolve(accelerator: Any, devices: Any, strategy: Any) -> dict[str, Any]:
    """The `Trainer`'s arguments, with `devices` a count or a list, and `strategy` "auto", "dp" or "ddp".

    As in scvi-tools, `devices="auto"` is one device. Under torchrun or SLURM it is one for each local rank.
    """
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    if isinstance(devices, str) and devices != "auto":
        devices = (
            [int(index) for index in devices.split(",") if index.strip()] if "," in devices else int(devices)
        )
    options: dict[str, Any] = {}
    if (world := launched_world()) and strategy != "dp" and (strategy != "auto" or devices != 1):
        options["num_nodes"] = world[0]
        devices = world[1] if devices in ("auto", -1) else devices
        strategy = "ddp" if strategy == "auto" else strategy
    if devices == -1 or (devices == "auto" and strategy != "auto"):
        devices = max(1, torch.cuda.device_count()) if accelerator in ("cuda", "gpu") else 1
    devices = 1 if devices == "auto" else list(devices) if isinstance(devices, tuple) else devices
    if isinstance(strategy, str) and (
        strategy.startswith("ddp") or (strategy == "auto" and count(devices) > 1)
    ):
        strategy = "ddp"
    if accelerator == "cpu" and (isinstance(devices, list) or (strategy == "dp" and devices != 1)):
        raise ValueError(
            f"devices={devices!r} with strategy={strategy!r} needs GPUs, and none is in use. On CPUs, pass "
            "devices=N and strategy='ddp'."
        )
    return options | {"accelerator": accelerator, "devices": devices, "strategy": strategy}


def count(devices: int | list[int]) -> int:
    """The number of devices on this node."""
    return len(devices) if isinstance(devices, list) else devices


def cluster() -> ClusterEnvironment:
    """The launcher that started this process."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    # Lightning alone would also take a job's own shell, with no step, for one of its ranks.
    if SLURMEnvironment.detect() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return SLURMEnvironment()
    return LightningEnvironment()


def launched_world() -> tuple[int, int] | None:
    """Nodes and ranks on each, if torchrun or srun started this process as one of several."""
    if isinstance(launcher := cluster(), LightningEnvironment):
        return None
    # Lightning's environments do not tell the number of nodes.
    n_nodes = int(os.environ.get("GROUP_WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_NODES", "1"))
    return n_nodes, launcher.world_size() // n_nodes
