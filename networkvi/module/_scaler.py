"""Counts to encoder inputs."""

import torch
from torch import Tensor, nn

from networkvi._modalities import record
from networkvi.module._minibatch import Measured
from networkvi.module._tile import Part, Tiled
from networkvi.nn import SparseRows


class Scaler(nn.Module):
    """Applies the transform that the modality's record names.

    A feature that was not measured takes its mean over the reference cells.
    """

    depth: Tensor
    share: Tensor
    mean: Tensor

    def __init__(self, modality: str, n_features: int) -> None:
        super().__init__()
        self.kind = record(modality).inputs
        self.register_buffer("depth", torch.ones(()))
        self.register_buffer("share", torch.full((n_features,), 1 / n_features))
        self.register_buffer("mean", torch.zeros(n_features))

    def forward(self, part: Part) -> Tensor | SparseRows:
        """Sparse rows; or, for a tile or masked features, a dense `(n_features, n_cells)` tensor."""
        if isinstance(part, Tiled):
            inputs = self.transform(part.counts, self.factors(part)[:, None])
            return (inputs if part.mask is None else torch.where(part.mask, inputs, self.mean)).T
        rows = part.counts
        rows = rows.with_values(self.transform(rows.values, self.factors(part).index_select(0, rows.cell)))
        return rows if part.mask is None else torch.where(part.mask, rows.to_dense(), self.mean).T

    def transform(self, counts: Tensor, factors: Tensor) -> Tensor:
        """The inputs for these counts, each with its cell's factor."""
        return (counts > 0).to(counts.dtype) if self.kind == "seen" else (counts * factors).log1p_()

    def factors(self, part: Part) -> Tensor:
        """What each cell's counts are multiplied by."""
        if self.kind == "depth_scaled":
            return self.depth / self.totals(part)
        return self.depth.new_ones(len(part.counts) if isinstance(part, Tiled) else part.counts.n_cells)

    def totals(self, part: Part) -> Tensor:
        """Each cell's counts (for ATAC, its peaks), scaled up for the features that it lacks."""
        if isinstance(part, Tiled):
            # A cell that lacks the modality is computed too, and must stay finite.
            totals = (part.counts.sign() if self.kind == "seen" else part.counts).sum(1).clamp(min=1e-10)
        else:
            totals = part.counts.sum_by_cell(self._counted(part.counts))
        return totals if part.mask is None else totals / (part.mask * self.share).sum(1)

    @torch.no_grad()
    def calibrate(self, part: Measured) -> None:
        """Take the typical depth and each feature's share and mean from these cells."""
        rows, counted = part.counts, self._counted(part.counts)
        seen = rows.n_cells if part.mask is None else part.mask.expand(rows.n_cells, -1).sum(0).clamp(min=1)
        level = (torch.zeros_like(self.mean).index_add(0, rows.feature, counted) + 0.5) / seen
        self.share.copy_(level / level.sum())
        self.depth.copy_(self.totals(part).median().clamp(min=1))
        scaled = self(Measured(rows))
        self.mean.copy_(torch.zeros_like(self.mean).index_add(0, rows.feature, scaled.values) / seen)

    def _counted(self, rows: SparseRows) -> Tensor:
        return torch.ones_like(rows.values) if self.kind == "seen" else rows.values
