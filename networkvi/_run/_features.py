"""Choosing features, in passes over blocks of cells so that memory does not grow with the data."""

import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi._messages import listed
from networkvi._modalities import record
from networkvi.data import Matrix, Table, evenly_by

_BLOCK = 2048
_MAX_CELLS, _WHOLE_BATCH = 50_000, 1000
_MAX_BATCHES = 50
_MIN_BATCH = 100
_MIN_MEANS = 30


def counts_of(table: Table, rows: np.ndarray, *, allow_fractions: bool) -> Matrix:
    """These rows of a table, with all its features."""
    return Matrix(
        table, rows, np.arange(len(table.columns)), list(table.names), allow_fractions=allow_fractions
    )


def blocks(matrix: Matrix, cells: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, sp.csr_matrix]]:
    """The positions and the checked counts of these cells, by default all, a block at a time."""
    cells = np.arange(len(matrix.rows)) if cells is None else cells
    for start in range(0, len(cells), _BLOCK):
        yield cells[start : start + _BLOCK], matrix.read(cells[start : start + _BLOCK])


def choose(matrix: Matrix, modality: str, batches: np.ndarray, n_top: int) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the `n_top` most variable genes or commonest peaks, and each feature's total.

    In an atlas, both are of a sample that keeps small batches whole.
    """
    if len(batches) > _MAX_CELLS and not record(modality).has_panels:
        sample = evenly_by(batches, _MAX_CELLS, _WHOLE_BATCH)
        matrix, batches = matrix.take(sample), batches[sample]
    n_features, batches = len(matrix.names), _large_batches(batches)
    sums, detected = np.zeros((2, batches.max() + 2, n_features)), np.zeros(n_features)
    for block, counts in blocks(matrix):
        _add(sums, counts, batches[block])
        detected += np.bincount(counts.indices, minlength=n_features)
    keep = detected > 0
    if not record(modality).has_panels and keep.sum() > n_top:
        if record(modality).is_genes:
            order = _by_variability(matrix, batches, sums, n_top)
        else:
            order = np.argsort(-detected, kind="stable")
        keep = np.isin(np.arange(n_features), order[keep[order]][:n_top])
    return keep, sums[0].sum(0)


def on_every_panel(matrix: Matrix, batches: np.ndarray) -> np.ndarray:
    """The proteins that every batch has counts of. A model without batches takes the others as zeros."""
    seen = np.zeros((batches.max() + 1, len(matrix.names)), dtype=bool)
    for block, counts in blocks(matrix):
        seen[np.repeat(batches[block], np.diff(counts.indptr)), counts.indices] = True
    shared = seen[np.unique(batches)].all(0)
    if not shared.any():
        raise ValueError(
            "The batches share no antibody, so no protein can be compared: leave the proteins out."
        )
    if len(lacking := np.array(matrix.names)[seen.any(0) & ~shared]):
        warnings.warn(
            f"Proteins that some batch did not measure are left out: {listed(lacking)}.", stacklevel=1
        )
    return shared


def _large_batches(batches: np.ndarray) -> np.ndarray:
    """Number the batches that are large enough to rank genes in, and give the others -1."""
    sizes = pd.Series(batches).value_counts(sort=True)
    large = sizes.index[sizes >= _MIN_BATCH][:_MAX_BATCHES]
    # Where most cells lie in small batches, the large ones would not speak for the data.
    if sizes[sizes >= _MIN_BATCH].sum() < len(batches) / 2:
        return np.zeros_like(batches)
    return large.get_indexer(batches)


def _add(
    sums: np.ndarray, counts: sp.csr_matrix, batches: np.ndarray, limit: np.ndarray | None = None
) -> None:
    """Add counts and their squares to each batch's sums. Batch -1 has the last row."""
    slot = np.repeat(batches % sums.shape[1], np.diff(counts.indptr)) * sums.shape[2] + counts.indices
    values = counts.data.astype(np.float64) if limit is None else np.minimum(counts.data, limit.ravel()[slot])
    for power, total in enumerate(sums, 1):
        total += np.bincount(slot, values**power, total.size).reshape(total.shape)


def _by_variability(matrix: Matrix, batches: np.ndarray, sums: np.ndarray, n_top: int) -> np.ndarray:
    """Genes in the order of Seurat v3: by clipped, standardised variance, ranked within each batch."""
    n = np.bincount(batches[batches >= 0], minlength=sums.shape[1]).clip(min=2)[:, None]
    mean = sums[0] / n
    variance = (sums[1] - n * mean**2) / (n - 1)
    variance[-1] = 0
    expected = np.stack([_trend(*moments) for moments in zip(mean, variance, strict=True)])
    clipped = np.zeros_like(sums)
    for block, counts in blocks(matrix):
        _add(clipped, counts, batches[block], mean + np.sqrt(expected * n))
    score = ((n * mean**2 + clipped[1] - 2 * clipped[0] * mean) / ((n - 1) * expected))[:-1]
    rank = np.argsort(np.argsort(-score, axis=1, kind="stable"), axis=1)
    top = np.ma.masked_array(rank, (rank >= n_top) | (score == 0))
    return np.lexsort((-score.mean(0), np.ma.median(top, axis=0).filled(n_top), -top.count(axis=0)))


def _trend(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The variance that each gene's mean predicts."""
    from skmisc.loess import loess

    varies, fitted = variance > 0, np.zeros(len(mean))
    x, y = np.log10(mean[varies]), np.log10(variance[varies])
    # In shallow data many genes share one mean, which makes local fits singular: a parabola then stands in.
    powers = np.vander(x, 3)
    fitted[varies] = powers @ np.linalg.lstsq(powers, y, rcond=None)[0]
    if len(np.unique(x)) >= _MIN_MEANS:
        curve = loess(x, y, span=0.3, degree=2)
        with suppress(ValueError):
            curve.fit()
            fitted[varies] = curve.outputs.fitted_values
    return 10**fitted
