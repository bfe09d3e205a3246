"""Counts to encoder inputs."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from networkvi._modalities import record
from networkvi.data._minibatch import Measured
from networkvi.nn import SparseRows, project, staining

Inputs = Tensor | SparseRows
"""Scaled counts: sparse cells × features, or a dense `(n_features, n_cells)` tensor."""
_N_RATES = 16  # Chebyshev nodes between which a peak's chance to be seen is interpolated, to about 1e-5.
_LOG_RATES = math.log(0.02), math.log(4.7)  # Their range, as log(rate + 0.02).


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

    def forward(self, part: Measured) -> Inputs:
        """The inputs. They are sparse if the counts are, and no feature is masked."""
        counts, factors = part.counts, self.factors(part)
        if isinstance(counts, SparseRows):
            rows = replace(counts, values=self.transform(counts.values, factors.index_select(0, counts.cell)))
            if part.mask is None:
                return rows
            inputs = rows.to_dense()
        else:
            inputs = self.transform(counts, factors[:, None])
        return (inputs if part.mask is None else torch.where(part.mask, inputs, self.mean)).T

    def transform(self, counts: Tensor, factors: Tensor) -> Tensor:
        """The inputs for these counts, each with its cell's factor."""
        return counts.sign() if self.kind == "seen" else (counts * factors).log1p_()

    def factors(self, part: Measured) -> Tensor:
        """What each cell's counts are multiplied by."""
        if self.kind == "depth_scaled":
            return self.depth / self.totals(part)
        return self.depth.new_ones(len(part.counts))

    def totals(self, part: Measured) -> Tensor:
        """Each cell's library size (for ATAC, its number of peaks), scaled up for masked features."""
        counts = part.counts
        if isinstance(counts, SparseRows):
            totals = counts.values.new_zeros(len(counts)).index_add(
                0, counts.cell, self._counted(counts.values)
            )
        else:
            # A cell that lacks the modality is computed too, and must stay finite.
            totals = self._counted(counts).sum(1).clamp(min=1e-10)
        return totals if part.mask is None else totals / (part.mask * self.share).sum(1)

    @torch.no_grad()
    def calibrate(self, part: Measured) -> None:
        """Take the typical depth and each feature's share and mean from these cells."""
        rows, zeros = part.counts, torch.zeros_like(self.mean)
        assert isinstance(rows, SparseRows)
        n_cells = len(rows) if part.mask is None else part.mask.expand(len(rows), -1).sum(0).clamp(min=1)
        level = (zeros.index_add(0, rows.feature, self._counted(rows.values)) + 0.5) / n_cells
        self.share.copy_(level / level.sum())
        self.depth.copy_(self.totals(part).median().clamp(min=1))
        self.mean.copy_(zeros.index_add(0, rows.feature, self(Measured(rows)).values) / n_cells)

    def _counted(self, counts: Tensor) -> Tensor:
        return counts.sign() if self.kind == "seen" else counts


def depth_free(scaler: Scaler, part: Measured, counts: Tensor | None = None) -> Inputs:
    """The scaler's inputs, had every cell the depth of the reference cells.

    `counts`, `(n_cells, n_features)`, are read in place of the cells' own, which still set the depth. They
    are for a scaler that does not itself scale by depth.
    """
    if scaler.kind == "depth_scaled":
        return scaler(part)
    own = part.counts.to_dense() if scaler.kind == "seen" else part.dense
    counts = own if counts is None else counts
    if scaler.kind == "seen":
        values = _residuals(counts > 0, scaler.totals(part).clamp(min=1)[:, None], scaler.mean)
    else:
        target = (scaler.mean if part.mask is None else scaler.mean * part.mask).sum(-1, keepdim=True)
        values = (counts * staining(own, target)).log1p()
    return (values if part.mask is None else torch.where(part.mask, values, scaler.mean)).T


def project_depth_free(scaler: Scaler, part: Measured, inputs: Inputs, weight: Tensor) -> Tensor:
    """Depth-free inputs, centred, times `weight`; `(n_cells, width)`. `inputs` are `scaler(part)`.

    Sparse peaks stay sparse: what a cell is expected to show is a smooth function of its depth and the peak's
    rate, and so a matrix of low rank.
    """
    if scaler.kind == "depth_scaled":
        return project(inputs, scaler.mean, weight)
    if scaler.kind == "log" or not isinstance(inputs, SparseRows):
        return project(depth_free(scaler, part), scaler.mean, weight)
    totals = scaler.totals(part).clamp(min=1)[:, None]
    depth, rate = totals / scaler.mean.sum().clamp(min=1e-6), _rates(scaler.mean)
    (low, high), degree = _LOG_RATES, torch.arange(_N_RATES, dtype=rate.dtype, device=rate.device)
    angles = (degree + 0.5) * math.pi / _N_RATES
    nodes = (low + (high - low) * (1 + angles.cos()) / 2).exp() - math.exp(low)
    own = (2 * ((rate + math.exp(low)).log() - low) / (high - low) - 1).clamp(-1, 1).acos()
    with torch.autocast(rate.device.type, enabled=False):
        basis = (degree[:, None] * own).cos_().mul_(rate)
        coefficients = (-(-depth * nodes).expm1() / nodes) @ (angles[:, None] * degree).cos()
        coefficients[:, 0] /= 2
        coefficients *= totals / (coefficients @ basis.sum(1, keepdim=True)).clamp(min=1e-6)
        seen = project(inputs, torch.zeros_like(rate), weight)
        return (seen - coefficients @ (basis @ weight)) * depth.rsqrt()


def _rates(mean: Tensor) -> Tensor:
    """The Poisson rates at which peaks are seen this often."""
    return -(-mean.clamp(max=0.99)).log1p()


def _residuals(seen: Tensor, totals: Tensor, mean: Tensor) -> Tensor:
    """What each cell shows beyond an average cell of its depth, with the noise of a typical cell."""
    depth = totals / mean.sum().clamp(min=1e-6)
    expected = (-depth * _rates(mean)).expm1_().neg_()
    expected *= totals / expected.sum(1, keepdim=True).clamp(min=1e-6)
    return expected.neg_().add_(seen).mul_(depth.rsqrt()).add_(mean)
