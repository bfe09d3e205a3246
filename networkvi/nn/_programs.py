"""Free programs: a dense layer over the features that the ontology would lose."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from networkvi.nn import _graph_kernels as kernels
from networkvi.nn._jit import arrays, is_fused
from networkvi.nn._rows import SparseRows


class Programs(nn.Module):
    """Weighted sums, of any sign, of the features listed in `columns`."""

    columns: Tensor
    slot: Tensor

    def __init__(self, n_features: int, columns: np.ndarray, n_programs: int) -> None:
        super().__init__()
        slot = np.full(n_features, -1)
        slot[columns] = np.arange(len(columns))
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("slot", torch.tensor(slot, dtype=torch.int64), persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), n_programs) / (3 * len(columns)) ** 0.5)

    def forward(self, features: Tensor | SparseRows) -> Tensor:
        """Map `(n_features, n_cells)`, or a sparse minibatch, to `(n_cells, n_programs)`."""
        if isinstance(features, SparseRows):
            if is_fused(self.weight) and is_fused(features.values):
                return _Project.apply(self.weight, features, self.slot)
            features = features.to_dense().T
        return features.index_select(0, self.columns).T @ self.weight


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, slot: Tensor) -> Tensor:
        out = weight.new_zeros(rows.n_cells, weight.shape[1])
        ctx.fixed, ctx.shape = arrays(rows.indptr, rows.feature, rows.values, slot), weight.shape
        kernels.project_forward(*ctx.fixed, *arrays(weight, out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(ctx.shape)
        kernels.project_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight, None, None
