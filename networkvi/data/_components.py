"""The principal components of one modality within its batches, from a sample of bounded size."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from networkvi.data._cells import Cells
from networkvi.data._loader import Loader
from networkvi.data._minibatch import Measured
from networkvi.data._sampling import evenly
from networkvi.data._scaler import Scaler, depth_free
from networkvi.data._term_weights import covariate_design
from networkvi.nn import SparseRows

_MAX_CELLS, _MIN_CELLS, _MAX_COUNTS = 10_000, 2000, 20_000_000
_PILOT, _CHUNK = 256, 1024
_N_COMPONENTS, _MIN_COMPONENTS, _N_SPARE = 50, 5, 15
_N_POWER_STEPS = 4
_ABOVE_NOISE = 1.1  # Times the variance of the last spare component.


class Components(NamedTuple):
    """`axes`, features × components, gives depth-free inputs their scores, of which the first has variance 1.

    The rest describes the cells that it was fitted to, less what their covariates explain: their `positions`,
    their `inputs` as they are, their `scores`, and an orthonormal basis of the covariates' `design`.
    """

    axes: np.ndarray
    positions: np.ndarray
    inputs: sp.csr_matrix
    scores: np.ndarray
    design: np.ndarray


def fit_components(scaler: Scaler, cells: Cells, modality: str, positions: np.ndarray) -> Components:
    """Up to 50 components, by subspace iteration (Halko et al. 2011), but none that noise would give."""
    per_cell = cells.counts(modality, evenly(positions, _PILOT)).getnnz(1).mean()
    positions = evenly(positions, int(np.clip(_MAX_COUNTS / per_cell, _MIN_CELLS, _MAX_CELLS)))
    inputs = scaled_inputs(scaler, cells, modality, positions)
    design = covariate_design(cells, positions).toarray()
    mean = np.asarray(inputs.mean(0)).ravel()
    if scaler.kind == "seen":
        # Latent semantic indexing, without the component that follows depth.
        design, spread = np.c_[design, inputs @ np.ones(len(mean))], np.sqrt(mean + 0.01)
    else:
        squares = np.bincount(inputs.indices, inputs.data**2, len(mean)) / len(positions)
        sd = np.sqrt((squares - mean**2).clip(min=0))
        spread = sd + 0.1 if scaler.kind == "depth_scaled" else np.sqrt(sd + 0.05)
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis, scale = (
        basis[:, sizes > 1e-6 * sizes[0]].astype(np.float32),
        1 / spread.astype(np.float32)[:, None],
    )

    def scores_of(vectors: np.ndarray) -> np.ndarray:
        scores = inputs @ (scale * vectors)
        return scores - basis @ (basis.T @ scores)

    width = min(_N_COMPONENTS + _N_SPARE, *inputs.shape)
    vectors = np.random.default_rng(0).standard_normal((len(mean), width), np.float32)
    for _ in range(_N_POWER_STEPS):
        vectors = scale * (inputs.T @ np.linalg.qr(scores_of(vectors))[0])
        vectors /= np.linalg.norm(vectors, axis=0) + 1e-12
    left = np.linalg.qr(scores_of(vectors))[0]
    vectors, sizes, _ = np.linalg.svd(scale * (inputs.T @ (left - basis @ (basis.T @ left))), False)
    n_kept = min(_N_COMPONENTS, max(width - 1, 1))
    if len(mean) > 2 * width:
        n_kept = min(n_kept, max((sizes**2 > _ABOVE_NOISE * sizes[-1] ** 2).sum(), _MIN_COMPONENTS))
    vectors = vectors[:, :n_kept] * np.float32(np.sqrt(len(positions)) / (sizes[0] + 1e-12))
    return Components(scale * vectors, positions, inputs, scores_of(vectors), basis)


def scaled_inputs(scaler: Scaler, cells: Cells, modality: str, positions: np.ndarray) -> sp.csr_matrix:
    """Cells × features, free of depth but for the mean of peaks, which rises with its square root."""
    batches = Loader(cells, positions, _CHUNK)
    parts = (batch.to(scaler.mean.device).measured[modality] for batch in batches)
    return sp.vstack([_sparse(scaler, part) for part in parts], format="csr")


def _sparse(scaler: Scaler, part: Measured) -> sp.csr_matrix:
    inputs = scaler(part) if scaler.kind == "seen" else depth_free(scaler, part)
    if not isinstance(inputs, SparseRows):
        return sp.csr_matrix(inputs.T.cpu().numpy())
    values = inputs.values
    if scaler.kind == "seen":
        values = values * (scaler.mean.sum() / scaler.totals(part).clamp(min=1)).sqrt()[inputs.cell]
    arrays = tuple(array.cpu().numpy() for array in (values, inputs.feature, inputs.indptr))
    return sp.csr_matrix(arrays, (inputs.n_cells, inputs.n_features))
