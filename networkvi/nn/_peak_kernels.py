"""CPU kernels for the likelihood of peaks. Cells are last, which halves the time of the product before."""

import numpy as np
from numba import prange

from networkvi.nn._threads import parallel_kernel
from networkvi.nn._vector_maths import F32, exp, log1p

Array = np.ndarray

MAX_PROBABILITY = 1 - 2.0**-20
_HUGE = F32(1e38)
_RUN = 256  # Peaks that share one partial sum, whatever the number of threads.


@parallel_kernel
def forward(
    indptr: Array,
    peak: Array,
    logits: Array,
    bias: Array,
    cell: Array,
    region: Array,
    seen: Array,
    out: Array,
) -> None:
    """Each cell's log-likelihood. `seen` gets what `backward` needs: a 1 for each stored entry."""
    n_peaks, n_cells = logits.shape
    scale, flat, is_seen = cell * F32(MAX_PROBABILITY), logits.reshape(-1), seen.reshape(-1)
    for c in range(n_cells):
        for f in peak[indptr[c] : indptr[c + 1]]:
            seen[f, c] = 1
    sums = np.zeros((-(-n_peaks // _RUN), n_cells), np.float32)
    for run in prange(len(sums)):
        total = np.zeros(n_cells, np.float32)
        for f in range(run * _RUN, min((run + 1) * _RUN, n_peaks)):
            at, shift, factor = np.uint64(f * n_cells), bias[f], region[f]
            for c in range(np.uint64(n_cells)):
                # The odds of seeing the peak are top to rest.
                top = scale[c] * factor
                rest = F32(1) - top + exp(-flat[at + c] - shift)
                against = (rest if is_seen[at + c] else top) / (top if is_seen[at + c] else rest)
                total[c] -= log1p(_HUGE if against > _HUGE else against)
        sums[run] = total
    out[:] = sums.astype(np.float64).sum(0)


@parallel_kernel
def backward(
    logits: Array,
    bias: Array,
    cell: Array,
    region: Array,
    seen: Array,
    grad: Array,
    d_logits: Array,
    d_bias: Array,
    d_cell: Array,
    d_region: Array,
) -> None:
    """The gradients for the logits, their bias and the log of either factor."""
    n_peaks, n_cells = logits.shape
    scale, flat, is_seen = cell * F32(MAX_PROBABILITY), logits.reshape(-1), seen.reshape(-1)
    sums, d_flat = np.zeros((-(-n_peaks // _RUN), n_cells), np.float32), d_logits.reshape(-1)
    for run in prange(len(sums)):
        total = np.zeros(n_cells, np.float32)
        for f in range(run * _RUN, min((run + 1) * _RUN, n_peaks)):
            at, shift, factor = np.uint64(f * n_cells), bias[f], region[f]
            for_bias, for_region = F32(0), F32(0)
            for c in range(np.uint64(n_cells)):
                closed, top = exp(-flat[at + c] - shift), scale[c] * factor
                against = -top / (F32(1) - top + closed)
                d_log_p = grad[c] * (F32(1) if is_seen[at + c] else against)
                d_flat[at + c] = d_logit = d_log_p * closed / (F32(1) + closed)
                total[c] += d_log_p
                for_bias += d_logit
                for_region += d_log_p
            d_bias[f], d_region[f] = for_bias, for_region
        sums[run] = total
    d_cell[:] = sums.sum(0)
