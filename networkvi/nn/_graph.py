"""A weighted acyclic graph as one differentiable function."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from networkvi.nn._backend import backend
from networkvi.nn._plain import at_least_float32
from networkvi.nn._sparse_rows import SparseRows


class Graph(nn.Module):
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
    level_start: Tensor
    fan_start: Tensor

    def __init__(self, n_inputs: int, n_rows: int, source: np.ndarray, target: np.ndarray) -> None:
        super().__init__()
        self.n_inputs, self.n_rows = n_inputs, n_rows
        by_source = np.argsort(source, kind="stable")
        indptr = np.searchsorted(target, np.arange(n_rows + 1))
        fan = np.searchsorted(source[by_source], np.arange(n_inputs + n_rows + 1))
        latest = np.full(n_rows, -1)
        np.maximum.at(latest, target, source - n_inputs)
        starts = [0]
        for row, needs in enumerate(latest.tolist()):
            if needs >= starts[-1]:
                starts.append(row)
        # Slice bounds stay on the host, so that no level waits for the device.
        self.levels = [(a, b, int(indptr[a]), int(indptr[b])) for a, b in pairwise([*starts, n_rows])]
        bounds = [0, *(n_inputs + start for start in starts), n_inputs + n_rows]
        self.fan_levels = [(a, b, int(fan[a]), int(fan[b])) for a, b in pairwise(bounds)]

        buffers = {"indptr": indptr, "source": source, "target": target}
        buffers |= {"fan": fan, "fan_edge": by_source, "fan_row": target[by_source]}
        # Where each node's edges start, counted from the first of its level.
        buffers["level_start"] = np.concatenate([indptr[a:b] - first for a, b, first, _ in self.levels])
        buffers["fan_start"] = np.concatenate([fan[a:b] - first for a, b, first, _ in self.fan_levels])
        for name, value in buffers.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.int64), persistent=False)

    def forward(self, inputs: Tensor, weight: Tensor, centre: Tensor, slope: float) -> Tensor:
        """Map `(n_inputs, n_cells)` to `(n_rows, n_cells)`.

        A row is `leaky_relu(weighted sum of its sources, slope) - centre`; inputs are centred likewise.
        """
        weight = at_least_float32(weight)
        inputs, centre = inputs.to(weight.dtype), centre.to(weight.dtype)
        with torch.autocast(weight.device.type, enabled=False):
            return backend(weight).walk(inputs, weight, centre, slope, self)

    def linear(self, inputs: Tensor | SparseRows, weight: Tensor, centre: Tensor | None = None) -> Tensor:
        """The weighted sums of a one-level graph, of cells-last or sparse inputs less `centre`."""
        if isinstance(inputs, SparseRows):
            centre = weight.new_zeros(self.n_inputs) if centre is None else centre
            return backend(weight, inputs.values).spread(weight, inputs, centre, self)
        inputs = inputs if centre is None else inputs - centre[:, None]
        weight = at_least_float32(weight)
        with torch.autocast(weight.device.type, enabled=False):
            return backend(weight).linear(inputs.to(weight.dtype), weight, self)
