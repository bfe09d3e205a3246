"""A weighted acyclic graph as one differentiable function, with a fused CPU path and a torch CSR path."""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu

from networkvi.nn import _graph_kernels as kernels
from networkvi.nn._jit import arrays, at_least_float32, is_fused
from networkvi.nn._rows import SparseRows

_MIN_CELLS_PER_THREAD = 128  # With shorter rows, threads lose more in shared cache lines than they save.


class Wires(nn.Module):
    """The edges of a graph, as buffers that follow the module between devices but are not saved.

    Nodes are the inputs, then the rows. Edges are sorted by `target` (a row), then by `source` (an input or
    an earlier row).
    """

    indptr: Tensor
    source: Tensor
    target: Tensor
    fan: Tensor
    fan_edge: Tensor
    fan_row: Tensor

    def __init__(self, n_inputs: int, n_rows: int, source: np.ndarray, target: np.ndarray) -> None:
        super().__init__()
        self.n_inputs, self.n_rows = n_inputs, n_rows
        by_source = np.argsort(source, kind="stable")
        indptr = np.searchsorted(target, np.arange(n_rows + 1))
        fan = np.searchsorted(source[by_source], np.arange(n_inputs + n_rows + 1))
        buffers = {"indptr": indptr, "source": source, "target": target}
        buffers |= {"fan": fan, "fan_edge": by_source, "fan_row": target[by_source]}
        for name, value in buffers.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.int64), persistent=False)

        latest = np.full(n_rows, -1)
        np.maximum.at(latest, target, source - n_inputs)
        starts = [0]
        for row, needs in enumerate(latest.tolist()):
            if needs >= starts[-1]:
                starts.append(row)
        # Slice bounds stay on the host, so that no level waits for the device.
        self._levels = [(a, b, int(indptr[a]), int(indptr[b])) for a, b in pairwise([*starts, n_rows])]
        bounds = [0, *(n_inputs + start for start in starts), n_inputs + n_rows]
        self._fan_levels = [(a, b, int(fan[a]), int(fan[b])) for a, b in pairwise(bounds)]

    def forward(self, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float) -> Tensor:
        """Map `(n_inputs, n_cells)` to `(n_rows, n_cells)`.

        A row is `leaky_relu(weighted sum of its sources, slope) - centre`; inputs are centred likewise.
        """
        weight = at_least_float32(weight)
        inputs, centre = inputs.to(weight.dtype), centre.to(weight.dtype)
        path = _FusedWalk if is_fused(weight) else _LevelWalk
        with torch.autocast(weight.device.type, enabled=False):
            return path.apply(inputs, weight, centre, slope, self)

    def linear(self, inputs: Tensor | SparseRows, weight: Tensor) -> Tensor:
        """The plain weighted sums of a one-level graph, from cells-last inputs or a sparse minibatch."""
        if isinstance(inputs, SparseRows):
            if is_fused(weight) and is_fused(inputs.values):
                return _Spread.apply(weight, inputs, self)
            inputs = inputs.to_dense().T
        return self(inputs, weight, weight.new_zeros(self.n_inputs + self.n_rows), 1.0)

    def levels(self, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Each run of rows that can be computed at once: its nodes, and its CSR weights over all nodes."""
        for a, b, first, last in self._levels:
            indptr, width = self.indptr[a : b + 1] - first, self.n_inputs + self.n_rows
            nodes = slice(self.n_inputs + a, self.n_inputs + b)
            yield nodes, _csr(indptr, self.source[first:last], weight[first:last], width)

    def reversed_levels(self, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The same runs from the top down, then the inputs, each with the weights of its outgoing edges."""
        outgoing = weight[self.fan_edge]
        for a, b, first, last in reversed(self._fan_levels):
            indptr = self.fan[a : b + 1] - first
            yield slice(a, b), _csr(indptr, self.fan_row[first:last], outgoing[first:last], self.n_rows)


def _csr(indptr: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks)")
        return torch.sparse_csr_tensor(
            indptr, columns, values, (len(indptr) - 1, width), check_invariants=False
        )


class _LevelWalk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, wires: Wires
    ) -> Tensor:
        values = inputs.new_zeros(len(centre), inputs.shape[1])
        values[: wires.n_inputs] = inputs - centre[: wires.n_inputs, None]
        for nodes, matrix in wires.levels(weight):
            values[nodes] = leaky_relu(matrix @ values, slope) - centre[nodes, None]
        ctx.save_for_backward(values, weight, centre)
        ctx.slope, ctx.wires = slope, wires
        return values[wires.n_inputs :].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight, centre), wires = ctx.saved_tensors, ctx.wires
        grads = torch.zeros_like(values)
        rows = grads[wires.n_inputs :]
        rows.copy_(grad_out)
        with torch.autocast(weight.device.type, enabled=False):
            for nodes, matrix in wires.reversed_levels(weight):
                grad = grads[nodes] + matrix @ rows
                if nodes.start >= wires.n_inputs:
                    grad = torch.where(values[nodes] > -centre[nodes, None], grad, ctx.slope * grad)
                grads[nodes] = grad
            pattern = _csr(wires.indptr, wires.source, torch.zeros_like(weight), len(values))
            grad_weight = torch.sparse.sampled_addmm(pattern, rows, values.T).values()
        return grads[: wires.n_inputs], grad_weight, None, None, None


def _n_threads(n_cells: int) -> int:
    return max(1, min(torch.get_num_threads(), n_cells // _MIN_CELLS_PER_THREAD))


class _FusedWalk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float, wires: Wires
    ) -> Tensor:
        inputs = inputs.contiguous()
        out = inputs.new_empty(wires.n_rows, inputs.shape[1])
        edges = arrays(wires.indptr, wires.source, out)
        kernels.walk_forward(*arrays(inputs, weight, centre), slope, *edges, _n_threads(inputs.shape[1]))
        ctx.save_for_backward(inputs, weight, centre, out)
        ctx.slope, ctx.wires = slope, wires
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight, centre, out), wires = ctx.saved_tensors, ctx.wires
        grad_out = grad_out.clone(memory_format=torch.contiguous_format)
        grad_inputs = torch.zeros_like(inputs)
        grad_weight = weight.new_empty(_n_threads(inputs.shape[1]), len(weight))
        rest = arrays(wires.indptr, wires.source, out, grad_out, grad_inputs, grad_weight)
        kernels.walk_backward(*arrays(inputs, weight, centre), ctx.slope, *rest)
        return grad_inputs, grad_weight.sum(0), None, None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: SparseRows, wires: Wires) -> Tensor:
        out = weight.new_zeros(wires.n_rows, rows.n_cells)
        ctx.fixed = arrays(rows.indptr, rows.feature, rows.values, wires.fan, wires.fan_edge, wires.fan_row)
        kernels.spread_forward(*ctx.fixed, *arrays(weight, out))
        ctx.n_edges = len(weight)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grad_weight = grad_out.new_zeros(ctx.n_edges)
        kernels.spread_backward(*ctx.fixed, *arrays(grad_out, grad_weight))
        return grad_weight, None, None
