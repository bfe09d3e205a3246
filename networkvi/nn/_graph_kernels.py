"""CPU kernels for sparse layers. Activations are `(nodes, cells)`, so each edge is one vector operation."""

import numpy as np
from numba import prange

from networkvi._jit import kernel
from networkvi.nn._threads import parallel_kernel

Array = np.ndarray


@parallel_kernel
def walk_forward(
    inputs: Array,
    weight: Array,
    centre: Array,
    slope: float,
    indptr: Array,
    source: Array,
    out: Array,
    n: int,
) -> None:
    """Evaluate every row in topological order; each of `n` threads takes a share of the cells."""
    n_inputs, n_cells = inputs.shape
    flat_in, flat_out = inputs.reshape(-1), out.reshape(-1)
    for part in prange(n):
        first = part * n_cells // n
        width = np.uint64((part + 1) * n_cells // n - first)
        total = np.empty(width, np.float32)
        for row in range(len(out)):
            total[:] = 0
            shift = np.float32(0)
            for edge in range(indptr[row], indptr[row + 1]):
                node, w = source[edge], weight[edge]
                # Unsigned offsets spare the test for negative indices, which would stop vectorisation.
                if node < n_inputs:
                    shift += w * centre[node]
                    at = np.uint64(node * n_cells + first)
                    for cell in range(width):
                        total[cell] += w * flat_in[at + cell]
                else:
                    at = np.uint64((node - n_inputs) * n_cells + first)
                    for cell in range(width):
                        total[cell] += w * flat_out[at + cell]
            at, mean = np.uint64(row * n_cells + first), centre[n_inputs + row]
            for cell in range(width):
                z = total[cell] - shift
                flat_out[at + cell] = (z if z > 0 else np.float32(slope) * z) - mean


@parallel_kernel
def walk_backward(
    inputs: Array,
    weight: Array,
    centre: Array,
    slope: float,
    indptr: Array,
    source: Array,
    out: Array,
    grad_out: Array,
    grad_inputs: Array,
    grad_weight: Array,
) -> None:
    """Reverse `walk_forward`. `grad_out` is overwritten; `grad_weight` has one row per thread."""
    n_inputs, n_cells = inputs.shape
    n = len(grad_weight)
    flat_in, flat_out = inputs.reshape(-1), out.reshape(-1)
    grad_in, grad_rows = grad_inputs.reshape(-1), grad_out.reshape(-1)
    for part in prange(n):
        first = part * n_cells // n
        width = np.uint64((part + 1) * n_cells // n - first)
        grad = np.empty(width, np.float32)
        for row in range(len(out) - 1, -1, -1):
            at, kink = np.uint64(row * n_cells + first), -centre[n_inputs + row]
            grad_sum = np.float32(0)
            for cell in range(width):
                g = grad_rows[at + cell] * (
                    np.float32(1) if flat_out[at + cell] > kink else np.float32(slope)
                )
                grad[cell] = g
                grad_sum += g
            for edge in range(indptr[row], indptr[row + 1]):
                node, w = source[edge], weight[edge]
                dot = np.float32(0)
                if node < n_inputs:
                    at = np.uint64(node * n_cells + first)
                    for cell in range(width):
                        dot += grad[cell] * flat_in[at + cell]
                        grad_in[at + cell] += w * grad[cell]
                    dot -= centre[node] * grad_sum
                else:
                    at = np.uint64((node - n_inputs) * n_cells + first)
                    for cell in range(width):
                        dot += grad[cell] * flat_out[at + cell]
                        grad_rows[at + cell] += w * grad[cell]
                grad_weight[part, edge] = dot


@kernel
def spread_forward(
    indptr: Array,
    feature: Array,
    values: Array,
    fan: Array,
    edge: Array,
    row: Array,
    weight: Array,
    out: Array,
) -> None:
    """Send each stored entry of a CSR minibatch along its feature's edges."""
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            for k in range(fan[feature[entry]], fan[feature[entry] + 1]):
                out[row[k], cell] += weight[edge[k]] * values[entry]


@kernel
def spread_backward(
    indptr: Array, feature: Array, values: Array, fan: Array, edge: Array, row: Array, grad: Array, out: Array
) -> None:
    """The gradient of `spread_forward` for its weights."""
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            for k in range(fan[feature[entry]], fan[feature[entry] + 1]):
                out[edge[k]] += grad[row[k], cell] * values[entry]


@kernel
def project_forward(
    indptr: Array, feature: Array, values: Array, slot: Array, weight: Array, out: Array
) -> None:
    """A CSR minibatch times a dense matrix that has a row for each feature whose `slot` is not negative."""
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            row, value = slot[feature[entry]], values[entry]
            if row >= 0:
                for k in range(out.shape[1]):
                    out[cell, k] += value * weight[row, k]


@kernel
def project_backward(
    indptr: Array, feature: Array, values: Array, slot: Array, grad: Array, out: Array
) -> None:
    """The gradient of `project_forward` for its dense matrix."""
    for cell in range(len(indptr) - 1):
        for entry in range(indptr[cell], indptr[cell + 1]):
            row, value = slot[feature[entry]], values[entry]
            if row >= 0:
                for k in range(out.shape[1]):
                    out[row, k] += value * grad[cell, k]
