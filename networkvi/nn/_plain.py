"""The back end in plain torch, for any device and precision."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu, logsigmoid

from networkvi.nn._peak_kernels import MAX_PROBABILITY
from networkvi.nn._rna_kernels import MIN_MEAN
from networkvi.nn._sparse_rows import SparseRows

if TYPE_CHECKING:
    from networkvi.nn._free_programs import FreePrograms
    from networkvi.nn._graph import Graph


def at_least_float32(tensor: Tensor) -> Tensor:
    """Undo mixed precision where a sum over thousands of features would lose its digits."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def levels(graph: "Graph", weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each run of rows that can be computed at once: its nodes, and its CSR weights over all nodes."""
    for a, b, first, last in graph.levels:
        indptr, width = graph.indptr[a : b + 1] - first, graph.n_inputs + graph.n_rows
        nodes = slice(graph.n_inputs + a, graph.n_inputs + b)
        yield nodes, _csr(indptr, graph.source[first:last], weight[first:last], width)


def _reversed_levels(graph: "Graph", weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """The same runs from the top down, then the inputs, each with the weights of its outgoing edges."""
    outgoing = weight[graph.fan_edge]
    for a, b, first, last in reversed(graph.fan_levels):
        indptr = graph.fan[a : b + 1] - first
        yield slice(a, b), _csr(indptr, graph.fan_row[first:last], outgoing[first:last], graph.n_rows)


def _csr(indptr: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        return torch.sparse_csr_tensor(
            indptr, columns, values, (len(indptr) - 1, width), check_invariants=False
        )


class _LevelWalk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, graph: "Graph"
    ) -> Tensor:
        values = inputs.new_zeros(len(centre), inputs.shape[1])
        values[: graph.n_inputs] = inputs - centre[: graph.n_inputs, None]
        for nodes, matrix in levels(graph, weight):
            values[nodes] = leaky_relu(matrix @ values, slope) - centre[nodes, None]
        ctx.save_for_backward(values, weight, centre)
        ctx.slope, ctx.graph = slope, graph
        return values[graph.n_inputs :].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, centre), graph = ctx.saved_tensors, ctx.graph
        grads = torch.zeros_like(values)
        rows = grads[graph.n_inputs :]
        rows.copy_(grad_out)
        with torch.autocast(weight.device.type, enabled=False):
            for nodes, matrix in _reversed_levels(graph, weight):
                grad = grads[nodes] + matrix @ rows
                if nodes.start >= graph.n_inputs:
                    grad = torch.where(values[nodes] > -centre[nodes, None], grad, ctx.slope * grad)
                grads[nodes] = grad
            pattern = _csr(graph.indptr, graph.source, torch.zeros_like(weight), len(values))
            grad_weight = torch.sparse.sampled_addmm(pattern, rows, values.T).values()
        return grads[: graph.n_inputs], grad_weight, None, None, None


walk = _LevelWalk.apply


def linear(inputs: Tensor, weight: Tensor, graph: "Graph") -> Tensor:
    return walk(inputs, weight, weight.new_zeros(graph.n_inputs + graph.n_rows), 1.0, graph)


def spread(weight: Tensor, rows: SparseRows, centre: Tensor, graph: "Graph") -> Tensor:
    return graph.linear(rows.to_dense().T, weight, centre)


def project(weight: Tensor, rows: SparseRows, centre: Tensor, layer: "FreePrograms") -> Tensor:
    return layer.forward(rows.to_dense().T, centre)


def mean_counts(counts: SparseRows, logits: Tensor) -> Tensor:
    return at_least_float32(logits).softmax(1) * counts.sum_by_cell(counts.values)[:, None]


def log_binomial(x: Tensor, theta: Tensor) -> Tensor:
    return torch.lgamma(x + theta) - torch.lgamma(theta) - torch.lgamma(x + 1)


def nb_parts(counts: SparseRows, logits: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of zero everywhere, and what each stored count adds to it."""
    mean = mean_counts(counts, logits)
    stored, size = mean[counts.cell, counts.feature] + MIN_MEAN, theta[counts.feature]
    added = log_binomial(counts.values, size) - counts.values * torch.log1p(size / stored)
    return -theta * torch.log1p(mean / theta), added


def negative_binomial(logits: Tensor, theta: Tensor, counts: SparseRows) -> Tensor:
    zeros, added = nb_parts(counts, logits, theta)
    return zeros.sum(1) + counts.sum_by_cell(added)


def mixture(back: Tensor, fore: Tensor, logits: Tensor, log_theta: Tensor, x: Tensor) -> Tensor:
    theta = log_theta.exp()
    both = x + theta

    def component(log_mean: Tensor) -> Tensor:
        return x * log_mean - both * torch.log(theta + log_mean.exp())

    mixed = torch.logaddexp(component(back), component(fore) + logits)
    return mixed + logsigmoid(-logits) + theta * log_theta + log_binomial(x, theta)


def bernoulli(logits: Tensor, bias: Tensor, log_cell: Tensor, log_region: Tensor, ones: SparseRows) -> Tensor:
    log_p = logsigmoid(logits + bias) + log_cell[:, None] + log_region
    zeros = torch.log1p(-MAX_PROBABILITY * log_p.exp())
    stored = (ones.cell, ones.feature)
    return zeros.sum(1) + ones.sum_by_cell(log_p[stored] - zeros[stored])
