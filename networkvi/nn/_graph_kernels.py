"""CPU kernels for sparse layers. Activations are `(nodes, cells)`, so each edge is one vector operation.

Most edges leave an input, and need no order. Threads share those, and one walks the rest.
"""

import numpy as np
from numba import prange

from networkvi._jit import kernel
from networkvi.nn._threads import parallel_kernel

Array = np.ndarray
_RUN = 16  # Nodes that a thread takes at once. Threads take turns, since late rows have the most edges.


@kernel
def _add(target: Array, to: int, weight: np.float32, source: Array, at: int, n_cells: int) -> None:
    """Add a row of one flat array to a row of another."""
    # Unsigned offsets spare the test for negative indices, which would stop vectorisation.
    start, end = np.uint64(at * n_cells), np.uint64(to * n_cells)
    for cell in range(np.uint64(n_cells)):
        target[end + cell] += weight * source[start + cell]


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
    """Evaluate every row, on `n` threads."""
    n_inputs, n_cells = inputs.shape
    flat_in, flat_out = inputs.reshape(-1), out.reshape(-1)
    inner, shift = np.empty(len(out), np.int64), np.zeros(len(out), np.float32)
    for part in prange(n):
        for first in range(part * _RUN, len(out), n * _RUN):
            for row in range(first, min(first + _RUN, len(out))):
                out[row] = 0
                edge = indptr[row]
                while edge < indptr[row + 1] and source[edge] < n_inputs:
                    shift[row] += weight[edge] * centre[source[edge]]
                    _add(flat_out, row, weight[edge], flat_in, source[edge], n_cells)
                    edge += 1
                inner[row] = edge
    for row in range(len(out)):
        for edge in range(inner[row], indptr[row + 1]):
            _add(flat_out, row, weight[edge], flat_out, source[edge] - n_inputs, n_cells)
        at, less, mean = np.uint64(row * n_cells), shift[row], centre[n_inputs + row]
        for cell in range(np.uint64(n_cells)):
            z = flat_out[at + cell] - less
            flat_out[at + cell] = (z if z > 0 else np.float32(slope) * z) - mean


@parallel_kernel
def walk_backward(
    inputs: Array,
    weight: Array,
    centre: Array,
    slope: float,
    fan: Array,
    fan_edge: Array,
    fan_row: Array,
    out: Array,
    grad_out: Array,
    grad_inputs: Array,
    grad_weight: Array,
    n: int,
) -> None:
    """Reverse `walk_forward`: each node gathers along its outgoing edges. `grad_out` is overwritten."""
    n_inputs, n_cells = inputs.shape
    flat_in, flat_out, grad_in = inputs.reshape(-1), out.reshape(-1), grad_inputs.reshape(-1)
    grads, sums, width = grad_out.reshape(-1), np.empty(len(out), np.float32), np.uint64(n_cells)
    own = np.empty(n_cells, np.float32)
    for row in range(len(out) - 1, -1, -1):
        at, kink, total = np.uint64(row * n_cells), -centre[n_inputs + row], np.float32(0)
        for cell in range(width):
            own[cell] = grads[at + cell]
        for k in range(fan[n_inputs + row], fan[n_inputs + row + 1]):
            up, w, dot = np.uint64(fan_row[k] * n_cells), weight[fan_edge[k]], np.float32(0)
            for cell in range(width):
                grad = grads[up + cell]
                dot += grad * flat_out[at + cell]
                own[cell] += w * grad
            grad_weight[fan_edge[k]] = dot
        for cell in range(width):
            grad = own[cell] * (np.float32(1) if flat_out[at + cell] > kink else np.float32(slope))
            grads[at + cell] = grad
            total += grad
        sums[row] = total
    for part in prange(n):
        for node in range(part * n_inputs // n, (part + 1) * n_inputs // n):
            first = np.uint64(node * n_cells)
            for cell in range(width):
                grad_in[first + cell] = 0
            for k in range(fan[node], fan[node + 1]):
                above, strength, product = np.uint64(fan_row[k] * n_cells), weight[fan_edge[k]], np.float32(0)
                for cell in range(width):
                    passed = grads[above + cell]
                    product += passed * flat_in[first + cell]
                    grad_in[first + cell] += strength * passed
                grad_weight[fan_edge[k]] = product - centre[node] * sums[fan_row[k]]


@parallel_kernel
def spread_forward(
    indptr: Array,
    feature: Array,
    values: Array,
    centre: Array,
    fan: Array,
    edge: Array,
    row: Array,
    weight: Array,
    out: Array,
) -> None:
    """Send a CSR minibatch, less `centre`, along its features' edges."""
    level = np.zeros(len(out), np.float32)
    for f in range(len(centre)):
        for k in range(fan[f], fan[f + 1]):
            level[row[k]] -= weight[edge[k]] * centre[f]
    # Sixteen cells fill a cache line, so a thread takes that many, and keeps them in its own cache.
    for run in prange(-(-out.shape[1] // _RUN)):
        first, last = run * _RUN, min((run + 1) * _RUN, out.shape[1])
        for at in range(len(out)):
            for cell in range(first, last):
                out[at, cell] = level[at]
        for cell in range(first, last):
            for entry in range(indptr[cell], indptr[cell + 1]):
                for k in range(fan[feature[entry]], fan[feature[entry] + 1]):
                    out[row[k], cell] += weight[edge[k]] * values[entry]


@parallel_kernel
def spread_backward(
    indptr: Array,
    feature: Array,
    values: Array,
    centre: Array,
    fan: Array,
    edge: Array,
    row: Array,
    grad: Array,
    out: Array,
) -> None:
    """The gradient of `spread_forward` for its weights. `out` has a row of zeros for each thread."""
    n_cells, sums = grad.shape[1], np.empty(len(grad), np.float32)
    for part in prange(len(out)):
        for cell in range(part * n_cells // len(out), (part + 1) * n_cells // len(out)):
            for entry in range(indptr[cell], indptr[cell + 1]):
                for k in range(fan[feature[entry]], fan[feature[entry] + 1]):
                    out[part, edge[k]] += grad[row[k], cell] * values[entry]
        for at in range(part * len(grad) // len(out), (part + 1) * len(grad) // len(out)):
            total = np.float32(0)
            for cell in range(n_cells):
                total += grad[at, cell]
            sums[at] = total
    for f in range(len(centre)):
        for k in range(fan[f], fan[f + 1]):
            out[0, edge[k]] -= centre[f] * sums[row[k]]


@parallel_kernel
def project_forward(
    indptr: Array, feature: Array, values: Array, centre: Array, slot: Array, weight: Array, out: Array
) -> None:
    """A CSR minibatch, less `centre`, times a matrix with a row for each feature that has a `slot`."""
    width, level = out.shape[1], np.zeros(out.shape[1], np.float32)
    flat, flat_out = weight.reshape(-1), out.reshape(-1)
    for f in range(len(slot)):
        if slot[f] >= 0:
            _add(level, 0, -centre[f], flat, slot[f], width)
    for cell in prange(len(out)):
        for k in range(width):
            out[cell, k] = level[k]
        for entry in range(indptr[cell], indptr[cell + 1]):
            if slot[feature[entry]] >= 0:
                _add(flat_out, cell, values[entry], flat, slot[feature[entry]], width)


@kernel
def project_backward(
    indptr: Array, feature: Array, values: Array, centre: Array, slot: Array, grad: Array, out: Array
) -> None:
    """The gradient of `project_forward` for its matrix. `out` starts at zero."""
    width, total, flat, flat_out = out.shape[1], grad.sum(0), grad.reshape(-1), out.reshape(-1)
    for f in range(len(slot)):
        if slot[f] >= 0:
            _add(flat_out, slot[f], -centre[f], total, 0, width)
    for cell in range(len(grad)):
        for entry in range(indptr[cell], indptr[cell + 1]):
            if slot[feature[entry]] >= 0:
                _add(flat_out, slot[feature[entry]], values[entry], flat, cell, width)
