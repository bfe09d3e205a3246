"""The back end of numba kernels, for single precision on a CPU."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from networkvi.nn import _graph_kernels as kernels
from networkvi.nn import _likelihood_kernels as likelihoods
from networkvi.nn._sparse_rows import SparseRows

if TYPE_CHECKING:
    from networkvi.nn._free_programs import FreePrograms
    from networkvi.nn._graph import Graph

_MIN_CELLS_PER_THREAD = 128  # With shorter rows, threads lose more in shared cache lines than they save.


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Numpy views of CPU tensors, copied only where they are not contiguous."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _n_threads(n_cells: int) -> int:
    return max(1, min(torch.get_num_threads(), n_cells // _MIN_CELLS_PER_THREAD))


class _FusedWalk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, graph: "Graph"
    ) -> Tensor:
        inputs = inputs.contiguous()
        out = inputs.new_empty(graph.n_rows, inputs.shape[1])
        edges = arrays(graph.indptr, graph.source, out)
        kernels.walk_forward(*arrays(inputs, weight, centre), slope, *edges, _n_threads(inputs.shape[1]))
        ctx.save_for_backward(inputs, weight, centre, out)
        ctx.slope, ctx.graph = slope, graph
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight, centre, out), graph = ctx.saved_tensors, ctx.graph
        grad_out = grad_out.clone(memory_format=torch.contiguous_format)
        grad_inputs = torch.zeros_like(inputs)
        grad_weight = weight.new_empty(_n_threads(inputs.shape[1]), len(weight))
        rest = arrays(graph.indptr, graph.source, out, grad_out, grad_inputs, grad_weight)
        kernels.walk_backward(*arrays(inputs, weight, centre), ctx.slope, *rest)
        return grad_inputs, grad_weight.sum(0), None, None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, graph: "Graph") -> Tensor:
        out = weight.new_zeros(graph.n_rows, rows.n_cells)
        ctx.fixed = arrays(rows.indptr, rows.feature, rows.values, graph.fan, graph.fan_edge, graph.fan_row)
        kernels.spread_forward(*ctx.fixed, *arrays(weight, out))
        ctx.n_edges = len(weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(ctx.n_edges)
        kernels.spread_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight, None, None


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, layer: "FreePrograms") -> Tensor:
        out = weight.new_zeros(rows.n_cells, weight.shape[1])
        ctx.fixed, ctx.shape = arrays(rows.indptr, rows.feature, rows.values, layer.slot), weight.shape
        kernels.project_forward(*ctx.fixed, *arrays(weight, out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(ctx.shape)
        kernels.project_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight, None, None


def _results(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return logits.new_empty(len(logits)), logits.new_empty(logits.shape), logits.new_empty(logits.shape)


class _FusedNegativeBinomial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, theta: Tensor, counts: SparseRows) -> Tensor:
        out, *derivatives = _results(logits)
        given = (counts.indptr, counts.feature, counts.values, logits, logits.amax(1), theta)
        likelihoods.negative_binomial(*arrays(*given, out, *derivatives))
        ctx.save_for_backward(*derivatives)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, d_theta = ctx.saved_tensors
        return grad[:, None] * d_logits, grad.contiguous() @ d_theta, None


class _FusedBernoulli(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, log_cell: Tensor, log_region: Tensor, ones: SparseRows) -> Tensor:
        out, *derivatives = _results(logits)
        given = (ones.indptr, ones.feature, logits, log_cell.exp(), log_region.exp())
        likelihoods.bernoulli(*arrays(*given, out, *derivatives))
        ctx.save_for_backward(*derivatives)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, d_factor = ctx.saved_tensors
        return grad[:, None] * d_logits, grad * d_factor.sum(1), grad.contiguous() @ d_factor, None


walk, spread, project = _FusedWalk.apply, _Spread.apply, _Project.apply
negative_binomial, bernoulli = _FusedNegativeBinomial.apply, _FusedBernoulli.apply


def linear(inputs: Tensor, weight: Tensor, graph: "Graph") -> Tensor:
    return walk(inputs, weight, weight.new_zeros(graph.n_inputs + graph.n_rows), 1.0, graph)
