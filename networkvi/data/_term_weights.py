"""Correlations between genes given a design, and the weights of genes in terms that follow from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.extmath import randomized_svd
from tqdm.auto import tqdm

from networkvi._jit import kernel
from networkvi._modalities import record
from networkvi.data._cells import Cells
from networkvi.data._loader import Loader
from networkvi.data._sampling import evenly
from networkvi.data._scaler import Inputs, Scaler, depth_free
from networkvi.prior import Wiring

# With more cells than this, correlations far too slight to matter would count as programs.
_MAX_EVIDENCE = 20_000
MIN_SD = 0.01
"""The floor of a term's standard deviation, so that one that is constant in the reference stays near zero."""
_SAMPLE = 8192  # Cells that set the weights.
_BLOCK = 1024
_MAX_GENES = 5000  # Their covariance sets the memory.
_CAP = 1.5  # Times the noise's largest eigenvalue. Uncapped, every term would follow the largest cell types.
_SHRINKAGE = 0.3  # Toward the plain mean: every weight stays positive, and unrelated genes count alike.
_ROUNDS = 3


class Correlation(NamedTuple):
    """Partial correlations with a zero diagonal, each feature's spread, and the cells that they count as."""

    matrix: np.ndarray
    sd: np.ndarray
    n: float

    @property
    def edge(self) -> float:
        """The largest eigenvalue that noise would give, by Marchenko and Pastur."""
        return float((1 + np.sqrt(len(self.sd) / self.n)) ** 2)

    def components(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues above the edge, for a unit diagonal, and features × their vectors."""
        np.fill_diagonal(self.matrix, 1)
        options = {"n_oversamples": 20, "n_iter": 4, "random_state": 0}
        vectors, values, _ = randomized_svd(self.matrix, min(most, len(self.sd)), **options)
        np.fill_diagonal(self.matrix, 0)
        return values[values > self.edge], vectors[:, values > self.edge]


class Sums:
    """The products of features with each other and with a design."""

    def __init__(self, n_features: int, n_columns: int) -> None:
        self.n = 0
        self.products = np.zeros((n_features, n_features), dtype=np.float32)
        self.cross, self.gram = np.zeros((n_columns, n_features)), np.zeros((n_columns, n_columns))

    def add(self, values: np.ndarray, design: sp.csr_matrix) -> None:
        self.n += len(values)
        self.products += values.T @ values
        self.cross += design.T @ values
        self.gram += (design.T @ design.astype(np.float64)).toarray()


def correlation(*parts: Sums) -> Correlation:
    """The correlation over all of these cells, given the design."""
    cross, gram = sum(part.cross for part in parts), sum(part.gram for part in parts)
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-9 * values[-1]
    explained = ((vectors[:, kept] / np.sqrt(values[kept])).T @ cross).astype(np.float32)
    matrix = explained.T @ -explained
    for part in parts:
        matrix += part.products
    n = max(sum(part.n for part in parts) - int(kept.sum()), 1)
    squares, before = matrix.diagonal(), sum(part.products.diagonal() for part in parts)
    # A feature that the design explains wholly has only rounding errors left.
    scale = np.where(squares > 1e-4 * before + 1e-6, squares, np.inf) ** np.float32(-0.5)
    matrix *= scale
    matrix *= scale[:, None]
    np.fill_diagonal(matrix, 0)
    with np.errstate(divide="ignore"):
        return Correlation(matrix, 1 / (scale * np.sqrt(n)), min(n, _MAX_EVIDENCE))


def covariate_design(cells: Cells, positions: np.ndarray) -> sp.csr_matrix:
    """These cells × the model's batches and covariates."""
    codes = (np.unique(column, return_inverse=True)[1] for column in cells.codes[positions].T)
    parts = [one_hot(column, column.max() + 1) for column in codes]
    return sp.hstack([*parts, cells.values[positions]], format="csr")


def one_hot(codes: np.ndarray, n_codes: int) -> sp.csr_matrix:
    """Cells × codes."""
    return sp.csr_matrix((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), n_codes))


def gene_weights(wiring: Wiring, scaler: Scaler, cells: Cells, positions: np.ndarray) -> sp.csr_matrix:
    """Terms × genes: a positive weight for each gene under a term, larger for those that rise together.

    The weights are power steps toward the term's first principal component, as in PLAGE (Tomfohr et al.
    2005), on correlations given the batch and covariates. Proteins and peaks get equal weights.
    """
    weights, links = wiring.membership().astype(np.float32), prior_weights(wiring)
    if not record(wiring.modality).is_genes:
        return weights
    level = links @ scaler.mean.cpu().numpy()
    used = np.sort(np.argsort(-level, kind="stable")[:_MAX_GENES])
    positions = evenly(positions, _SAMPLE)
    design = covariate_design(cells, positions)
    sums, moments = Sums(len(used), design.shape[1]), np.zeros((2, len(level)))
    for rows, inputs in scaled_chunks(cells, wiring.modality, scaler, positions, _BLOCK):
        genes = links @ by_cell(inputs).T
        genes = (genes.toarray() if sp.issparse(genes) else genes) - level[:, None]
        moments += genes.sum(1, dtype=np.float64), np.square(genes).sum(1, dtype=np.float64)
        sums.add(genes[used].T, design[rows])
    if not sums.n:
        return weights
    mean, square = moments / sums.n
    # A gene that the reference never saw still counts, as in a plain mean.
    sd = np.sqrt((square - mean**2).clip(min=1e-8))[weights.indices]

    between = correlation(sums)
    variances, vectors = between.components(40)
    excess = (variances - _CAP * between.edge).clip(min=0).astype(np.float32)
    matrix = between.matrix - (vectors * excess) @ vectors.T
    np.fill_diagonal(matrix, 0)
    column = np.full(len(level), -1)
    column[used] = np.arange(len(used))
    norms = np.sqrt(np.add.reduceat(sd**2, weights.indptr[:-1]))
    loadings = _loadings(matrix, weights.indptr, column[weights.indices], sd)
    weights.data[:] = loadings * np.repeat(norms, np.diff(weights.indptr)) / sd
    return weights


def link_strength(wiring: Wiring) -> np.ndarray:
    """Each link's prior weight. A gene's weights have unit norm, however many features it has."""
    norm = np.sqrt(np.bincount(wiring.link_gene, wiring.link_weight**2))
    return wiring.link_weight / norm[wiring.link_gene]


def prior_weights(wiring: Wiring) -> sp.csr_matrix:
    """Genes × features, before training."""
    shape = len(wiring.gene_ids), len(wiring.features)
    return sp.csr_matrix((link_strength(wiring), (wiring.link_gene, wiring.link_feature)), shape, np.float32)


def scaled_chunks(
    cells: Cells, modality: str, scaler: Scaler, positions: np.ndarray, size: int = 256
) -> Iterator[tuple[np.ndarray, Inputs]]:
    """Chunks of depth-free inputs, each with its cells' indices in `positions`."""
    for step, batch in enumerate(tqdm(Loader(cells, positions, size), delay=5, leave=False)):
        part = batch.to(scaler.mean.device).measured.get(modality)
        if part is not None:
            rows = np.arange(batch.n_cells) if part.cells is None else part.cells.cpu().numpy()
            yield step * size + rows, depth_free(scaler, part)


def by_cell(inputs: Inputs) -> sp.csr_matrix | np.ndarray:
    """Inputs as cells × features."""
    if isinstance(inputs, torch.Tensor):
        return inputs.detach().float().cpu().numpy().T
    parts = (part.detach().cpu().numpy() for part in (inputs.values, inputs.feature, inputs.indptr))
    return sp.csr_matrix(tuple(parts), (inputs.n_cells, inputs.n_features))


def _loadings(matrix: np.ndarray, indptr: np.ndarray, column: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Each term's unit vector over its standardised genes: power steps from the plain mean, and toward it."""

    def unit(values: np.ndarray) -> np.ndarray:
        return values / np.repeat(np.sqrt(np.add.reduceat(values**2, indptr[:-1])), np.diff(indptr))

    known = np.flatnonzero(column >= 0)
    blocks = np.searchsorted(known, indptr).astype(np.uint64), column[known].astype(np.uint64)
    loadings = plain = unit(sd)
    for _ in range(_ROUNDS):
        pull, product = _SHRINKAGE * plain, np.zeros(len(known), np.float32)
        _block_products(matrix, *blocks, loadings[known].astype(np.float32), product)
        pull[known] += product.clip(min=0)
        loadings = unit(pull)
    return loadings


@kernel
def _block_products(
    matrix: np.ndarray, indptr: np.ndarray, column: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    """For each term, its genes' block of `matrix` times its `values`. Plain loops compile quickly."""
    for term in range(len(indptr) - 1):
        for gene in range(indptr[term], indptr[term + 1]):
            row, total = matrix[column[gene]], np.float32(0)
            for other in range(indptr[term], indptr[term + 1]):
                total += row[column[other]] * values[other]
            out[gene] = total
