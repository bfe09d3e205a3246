"""Reading the ontology's layer without walking its edges."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from networkvi.module._vae import NetworkVAE


class PulledBack:
    """Each linear ontology layer, multiplied out with its read-out. It holds until their weights change."""

    def __init__(self, module: NetworkVAE) -> None:
        encoders = module.encoders.values()
        self._encoders = [each for each in encoders if each.terms is not None and each.terms.is_linear]
        self.read_outs = [encoder.read_nodes for encoder in self._encoders]
        self._weights: list[Tensor] = []
        self._is_stale = True

    def __bool__(self) -> bool:
        return bool(self._encoders)

    def expire(self) -> None:
        """Note that the weights change."""
        self._is_stale = True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, encoders read the product. Their results are the same, with fewer gradients."""
        if self._is_stale:
            self._renew()
        for encoder, weight in zip(self._encoders, self._weights, strict=True):
            encoder.pulled = weight
        try:
            yield
        finally:
            for encoder in self._encoders:
                encoder.pulled = None

    @torch.inference_mode(False)  # Training uses what validation made.
    @torch.no_grad()
    def _renew(self) -> None:
        weights = [encoder.pull_back(encoder.read_nodes) for encoder in self._encoders]
        self._weights, self._is_stale = self._weights or weights, False
        for own, weight in zip(self._weights, weights, strict=True):
            own.copy_(weight)  # A CUDA graph holds the address.
