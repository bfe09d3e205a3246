"""The step as a CUDA graph.

A step is too small to fill a GPU, so its time is that of launching its kernels from Python. Here it is
captured once and replayed, many times in each of Lightning's steps.
"""

from collections.abc import Callable
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from networkvi.data import Minibatch
from networkvi.train._runs import RunPlan

_AUTOCAST = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class ReplayPlan(RunPlan):
    """Replays each step of a run of tiles. The ontology's turn has a graph of its own."""

    precisions, run_length = tuple(_AUTOCAST), 256

    def setup(self, stage: str) -> None:
        self._weights: list[tuple[int, bool]] = []

    def release(self) -> None:
        super().release()
        self._graphs: dict[str, _Graph] = {}

    def _renew_graphs(self) -> None:
        # A graph holds addresses, and a callback may have replaced or frozen a weight.
        weights = [(each.data_ptr(), each.requires_grad) for each in self.module.parameters()]
        if weights != self._weights:
            steps = {"turn": self._update, "train": self._update, "validation": self._validate}
            self._weights, self._graphs = weights, {name: _Graph(step) for name, step in steps.items()}

    def _sent(self, settings: list[tuple[float, float, float]]) -> Tensor:
        self._renew_graphs()
        self.trainer.optimizers[0].param_groups[0]["lr"] = settings[-1][0]
        return torch.tensor(settings, device=self.device)

    def _step(self, step: int, minibatch: Minibatch, setting: Any) -> None:
        self._graphs["turn" if self._is_ontologys_turn(step) else "train"](minibatch, setting)

    def validation_step(self, batch: Any, index: int) -> None:
        if not self.trainer.sanity_checking:
            self._renew_graphs()
            kl_weight = torch.full((), self.job.schedule.kl_weight(self._warmth), device=self.device)
            with self._pulled.in_use():
                for tile in batch:
                    self._graphs["validation"](tile, kl_weight)

    def _autocast(self) -> torch.autocast:
        dtype = _AUTOCAST[self.trainer.precision]
        # Cached casts would be those of an earlier step's weights.
        return torch.autocast("cuda", dtype, enabled=dtype is not None, cache_enabled=False)

    def _validate(self, tile: Any, kl_weight: Tensor) -> None:
        with self._autocast():
            self._loss("validation", tile, kl_weight, 0.0)

    def _update(self, tile: Any, setting: Tensor) -> None:
        rate, kl_weight, adversary_weight = setting
        has_adversary = self.job.adversary and self.job.schedule.adversary_weight
        optimiser = self.trainer.optimizers[0]
        scaler = getattr(self.trainer.precision_plugin, "scaler", None) or torch.amp.GradScaler(enabled=False)
        optimiser.zero_grad()
        with self._autocast():
            loss = self._loss("train", tile, kl_weight, adversary_weight if has_adversary else 0.0)
        # Only for the capture, so that a checkpoint resumes on any device.
        group = optimiser.param_groups[0]
        plain = {"lr": group["lr"], "capturable": False}
        group.update(lr=rate, capturable=True)
        with torch.autocast("cuda", enabled=False):
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        group.update(plain)


class _Graph:
    """Calls a function once, and from then on replays its kernels on new inputs of the same shapes."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Any) -> None:
        if self._graph is not None:
            for held, given in zip(self._inputs, _tensors(inputs), strict=True):
                held.copy_(given)
            self._graph.replay()
            return
        copies = apply_to_collection(inputs, Tensor, torch.clone)
        self._inputs: list[Tensor] = _tensors(copies)
        # The first call is a real step, and makes what a capture cannot: Adam's state, and workspaces.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._function(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._function(*copies)
        self._graph = graph


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if not isinstance(value, tuple):
        value = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    return [each for item in value for each in _tensors(item)]
