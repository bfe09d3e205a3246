"""The back end of numba kernels, for single precision on a CPU."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from networkvi.nn import _graph_kernels as kernels
from networkvi.nn import _peak_kernels, _protein_kernels, _rna_kernels
from networkvi.nn._sparse_rows import SparseRows

if TYPE_CHECKING:
    from networkvi.nn._free_programs import FreePrograms
    from networkvi.nn._graph import Graph


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """Numpy views of CPU tensors, copied only where they are not contiguous."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _FusedWalk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, graph: "Graph"
    ) -> Tensor:
        inputs = inputs.contiguous()
        out = inputs.new_empty(graph.n_rows, inputs.shape[1])
        edges = arrays(graph.indptr, graph.source, out)
        kernels.walk_forward(*arrays(inputs, weight, centre), slope, *edges, torch.get_num_threads())
        ctx.save_for_backward(inputs, weight, centre, out)
        ctx.slope, ctx.graph = slope, graph
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight, centre, out), graph = ctx.saved_tensors, ctx.graph
        grad_out = grad_out.clone(memory_format=torch.contiguous_format)
        grads = torch.empty_like(inputs), weight.new_empty(len(weight))
        rest = arrays(graph.fan, graph.fan_edge, graph.fan_row, out, grad_out, *grads)
        kernels.walk_backward(*arrays(inputs, weight, centre), ctx.slope, *rest, torch.get_num_threads())
        return *grads, None, None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, centre: Tensor, graph: "Graph") -> Tensor:
        out = weight.new_empty(graph.n_rows, rows.n_cells)
        edges = graph.fan, graph.fan_edge, graph.fan_row
        ctx.fixed = arrays(rows.indptr, rows.feature, rows.values, centre, *edges)
        kernels.spread_forward(*ctx.fixed, *arrays(weight, out))
        ctx.n_edges = len(weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(torch.get_num_threads(), ctx.n_edges)
        kernels.spread_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight.sum(0), None, None, None


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, centre: Tensor, layer: "FreePrograms") -> Tensor:
        out = weight.new_empty(rows.n_cells, weight.shape[1])
        ctx.fixed = arrays(rows.indptr, rows.feature, rows.values, centre, layer.slot)
        ctx.shape = weight.shape
        kernels.project_forward(*ctx.fixed, *arrays(weight, out))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(ctx.shape)
        kernels.project_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight, None, None, None


class _FusedNegativeBinomial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, theta: Tensor, counts: SparseRows) -> Tensor:
        out, derivatives = logits.new_empty(len(logits)), logits.new_empty(2, *logits.shape)
        given = (counts.indptr, counts.feature, counts.values, logits, logits.amax(1), theta)
        _rna_kernels.negative_binomial(*arrays(*given, out, *derivatives))
        ctx.save_for_backward(*derivatives)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, d_theta = ctx.saved_tensors
        return grad[:, None] * d_logits, grad.contiguous() @ d_theta, None


class _FusedMixture(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, back: Tensor, fore: Tensor, logits: Tensor, log_theta: Tensor, x: Tensor) -> Tensor:
        out, theta = x.new_empty(5, *x.shape), log_theta.exp()
        _protein_kernels.mixture(*arrays(x, back, fore, logits, log_theta, theta, out))
        out[4] -= theta * theta.digamma()
        ctx.save_for_backward(out[1:])
        return out[0] - theta.lgamma()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *grads, for_theta = ctx.saved_tensors[0] * grad
        return *grads, for_theta.sum(0), None


class _FusedBernoulli(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor, ones: SparseRows
    ) -> Tensor:
        out, seen = logits.new_empty(len(logits)), torch.zeros(logits.T.shape, dtype=torch.uint8)
        given = logits.T.contiguous(), bias, log_cell.exp(), log_region.exp(), seen
        _peak_kernels.forward(*arrays(ones.indptr, ones.feature, *given, out))
        ctx.save_for_backward(*given)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        d_logits, *rest = grads = [part.new_empty(part.shape) for part in ctx.saved_tensors[:4]]
        _peak_kernels.backward(*arrays(*ctx.saved_tensors, grad, *grads))
        return d_logits.T, *rest, None


walk, spread, project = _FusedWalk.apply, _Spread.apply, _Project.apply
negative_binomial, mixture, bernoulli = (
    _FusedNegativeBinomial.apply,
    _FusedMixture.apply,
    _FusedBernoulli.apply,
)


def linear(inputs: Tensor, weight: Tensor, graph: "Graph") -> Tensor:
    return walk(inputs, weight, weight.new_zeros(graph.n_inputs + graph.n_rows), 1.0, graph)
