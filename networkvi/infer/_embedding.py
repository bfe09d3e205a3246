"""The space that users see: a stored function of a cell's latent place and its batch."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from networkvi.infer._fitted import Fitted

GEOMETRY, CORRECTION = "geometry", "correction"
"""The two groups of `Fitted.extras` that make up the embedding."""
_GATHERED = 1024  # Cells whose shifts are held at once.


class Embedding:
    """Maps `z` to the embedding, with gradients. A model without one, as in format 1, keeps `z`."""

    def __init__(
        self, geometry: Mapping[str, Any], correction: Mapping[str, Any], device: torch.device | str = "cpu"
    ) -> None:
        self.geometry, self.correction = tensors(geometry, device), tensors(correction, device)

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        return cls(fitted.extras.get(GEOMETRY, {}), fitted.extras.get(CORRECTION, {}), fitted.module.device)

    def __call__(self, z: Tensor, batch: Tensor) -> Tensor:
        """The places of cells with these latent values and batch codes, `(n_cells, n_latent)`."""
        places = self.uncorrected(z)
        if not self.correction:
            return places
        shifts, sizes = self.correction["shifts"], self.correction["sizes"].tolist()
        # A batch that was never fitted, such as an untrained query's, has no shift.
        is_fitted, rows = (batch < len(shifts))[:, None], batch.clamp(max=len(shifts) - 1)
        rounds = self.correction["centres"].split(sizes), self.correction["widths"], shifts.split(sizes, 1)
        for centres, width, shift in zip(*rounds, strict=True):
            places = places - is_fitted * local_shift(memberships(places, centres, width), shift, rows)
        return places @ self.correction["damping"]

    def uncorrected(self, z: Tensor) -> Tensor:
        """The places in the decoded geometry, before any batch is moved."""
        if not self.geometry:
            return z
        return basis(z, self.geometry["hinges"]) @ self.geometry["axes"] - self.geometry["centre"]


def basis(z: Tensor, hinges: Tensor) -> Tensor:
    """`z` beside ReLUs of it. The last row of `hinges` holds their offsets."""
    return torch.cat([z, (z @ hinges[:-1] + hinges[-1]).relu()], dim=1)


def memberships(places: Tensor, centres: Tensor, width: Tensor | float) -> Tensor:
    """Each cell's share in each cluster, `(n_cells, n_clusters)`, by a Gaussian kernel."""
    return ((2 * places @ centres.T - centres.square().sum(1)) / width).softmax(1)


def local_shift(shares: Tensor, shifts: Tensor, batch: Tensor) -> Tensor:
    """Each cell's mean, over its clusters, of its batch's shifts, `(n_batches, n_clusters, n_latent)`."""
    chunks = zip(shares.split(_GATHERED), batch.split(_GATHERED), strict=True)
    return torch.cat([(own[:, None] @ shifts[codes])[:, 0] for own, codes in chunks])


def tensors(values: Mapping[str, Any], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """A group of `Fitted.extras` as tensors."""
    return {name: torch.as_tensor(value, device=device) for name, value in values.items()}
