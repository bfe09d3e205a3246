"""Sparse minibatches, and the dense layers that skip their zeros on a CPU."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from networkvi.nn import _backend as backend

_FILLED = 10  # Up to this many dense entries for each stored one, a dense product is the quicker.


@dataclass
class SparseRows:
    """A `(n_cells, n_features)` matrix in CSR form, with no entry given twice.

    Torch's own sparse tensors cannot be sliced, pinned or scattered over devices.
    """

    indptr: Tensor
    feature: Tensor
    values: Tensor
    n_features: int

    @classmethod
    def from_dense(cls, matrix: Tensor) -> Self:
        """The non-zero entries of a `(n_cells, n_features)` tensor."""
        cell, feature = matrix.nonzero(as_tuple=True)
        indptr = torch.searchsorted(cell.contiguous(), torch.arange(len(matrix) + 1, device=matrix.device))
        return cls(indptr, feature.contiguous(), matrix[cell, feature], matrix.shape[1])

    @property
    def n_cells(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def cell(self) -> Tensor:
        """The row of each entry."""
        # Stating the size spares a device-to-host read.
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.values))

    def to_dense(self) -> Tensor:
        """The matrix, built on the device that holds the entries."""
        return self._filled(self.feature, self.n_features)

    def dense_columns(self, columns: Tensor) -> Tensor:
        """The same of these distinct columns alone."""
        place = columns.new_full((self.n_features,), len(columns))
        place.scatter_(0, columns, torch.arange(len(columns), device=columns.device))
        return self._filled(place.index_select(0, self.feature), len(columns) + 1)[:, :-1]

    def _filled(self, column: Tensor, width: int) -> Tensor:
        flat = self.values.new_zeros(self.n_cells * width)
        return flat.scatter_(0, column.add(self.cell, alpha=width), self.values).view(self.n_cells, width)

    def __len__(self) -> int:
        return self.n_cells

    def __getitem__(self, rows: slice) -> Self:
        """A run of rows."""
        start, stop, _ = rows.indices(self.n_cells)
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        indptr = self.indptr[start : stop + 1] - first
        return replace(self, indptr=indptr, feature=self.feature[first:last], values=self.values[first:last])


class FreeUnits(nn.Module):
    """Weighted sums, of any sign, of the features listed in `columns`."""

    columns: Tensor

    def __init__(self, columns: np.ndarray, n_units: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), n_units) / (3 * len(columns)) ** 0.5)

    def forward(self, features: Tensor | SparseRows, centre: Tensor) -> Tensor:
        """Map `(n_features, n_cells)`, or a sparse minibatch, less `centre` to `(n_cells, n_units)`."""
        weight: Tensor = self.weight
        if isinstance(features, SparseRows) and len(features) * len(weight) <= _FILLED * len(features.values):
            return (features.dense_columns(self.columns) - centre.index_select(0, self.columns)) @ weight
        if len(weight) < len(centre):
            weight = weight.new_zeros(len(centre), weight.shape[1]).index_copy(0, self.columns, weight)
        return project(features, centre, weight)


def project(features: Tensor | SparseRows, centre: Tensor, weight: Tensor) -> Tensor:
    """Features less `centre`, times `weight`; `(n_cells, width)`."""
    if isinstance(features, SparseRows) and backend.uses_numba(weight):
        return _SparseProjection.apply(weight, features, centre)
    return ((features.to_dense() if isinstance(features, SparseRows) else features.T) - centre) @ weight


class _SparseProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, centre: Tensor) -> Tensor:
        ctx.rows, ctx.centre, weight = rows, centre, weight.detach()
        sums = embedding_bag(
            rows.feature, weight, rows.indptr[:-1], mode="sum", per_sample_weights=rows.values
        )
        return sums - torch.mv(weight.T, centre)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows = ctx.rows
        *parts, dense = backend.arrays(rows.values, rows.feature, rows.indptr, grad)
        product = sp.csc_array(tuple(parts), (rows.n_features, len(rows))) @ dense
        return torch.from_numpy(product).addr_(ctx.centre, grad.sum(0), alpha=-1), None, None
