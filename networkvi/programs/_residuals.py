"""What is left of one modality's counts once depth, batch and groups are accounted for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from tqdm.auto import tqdm

from networkvi._modalities import record
from networkvi.data import (
    Cells,
    Labels,
    Loader,
    Minibatch,
    Scaler,
    Sums,
    correlation,
    covariate_design,
    depth_free,
    evenly,
    evenly_by,
    one_hot,
)

MAX_FEATURES = 5000
"""Features that are searched. Their covariance, not the number of cells, sets the memory."""
MIN_CELLS = 30
BLOCK = 1024
_MAX_CELLS = 50_000  # More would only show correlations that are too weak to matter.
_WHOLE_STRATUM = 200
_MIN_SEEN = 10
_MAX_STRATA = 1000
_THETA = 2.0  # Any value serves, since each feature's residuals are scaled to unit variance afterwards.
_CLIP = 6.0  # So that one huge count is no program.
_PRIOR_COUNT = 1.0
_MIN_FOLD = 0.2  # A linear fit could take an expected count below zero.
N_LARGE = 30
LARGE = 1.5
"""Times the noise's edge. A component this large is found as a strong program, and drowns faint ones."""


class TooLittle(ValueError):
    """The cells are too few, or too empty, to show what varies."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Pass more cells, or another modality=.")
        self.cause = cause


class Block(NamedTuple):
    """Some cells that have the modality."""

    rows: np.ndarray
    batch: Minibatch
    design: sp.csr_matrix
    observed: Tensor
    """Residuals against the levels of each batch and group, cells × searched features."""


class Residuals:
    """Streams the residuals of these cells. Making it takes one pass, for the features' levels.

    Attributes
    ----------
    positions
        The cells that have the modality, and a group if groups are asked for; of an atlas, a sample.
    held
        The data to read those cells from.
    features
        The searched features' positions among all.
    level
        Their mean counts.
    groups
        Each cell's group; all 0 without groups.
    """

    def __init__(
        self,
        cells: Cells,
        scalers: Mapping[str, Scaler],
        modality: str,
        positions: np.ndarray,
        within: Labels | None,
        samples: Labels | None = None,
    ) -> None:
        self.cells, self.scalers, self.within, self.samples = cells, scalers, within, samples
        self.modality, self.kind = modality, record(modality).inputs
        groups = np.zeros(len(cells), dtype=np.int64) if within is None else within.codes
        positions = positions[groups[positions] >= 0]
        batches = np.unique(cells.codes[:, 0], return_inverse=True)[1]
        if samples is not None:
            positions = positions[samples.codes[positions] >= 0]
            batches = _strata(samples, batches, groups, positions)
        if len(positions) > _MAX_CELLS and not cells.has(modality, evenly(positions, BLOCK)).all():
            positions = positions[cells.has(modality, positions)]
        if len(positions) > _MAX_CELLS:
            pairs = (batches * (groups.max() + 1) + groups)[positions]
            positions = positions[evenly_by(pairs, _MAX_CELLS, _WHOLE_STRATUM)]
        self.held = cells.hold(positions)
        width = len(cells.layout.features[modality])
        by_group, by_batch = np.zeros((groups.max() + 1, width)), np.zeros((batches.max() + 1, width))
        (seen, squares), (depth, n_seen) = np.zeros((2, width)), np.zeros((2, len(positions)))
        for start in range(0, len(positions), BLOCK):
            block = positions[start : start + BLOCK]
            counts = self.held.counts(modality, block).astype(np.float64)
            counts = counts.sign() if self.kind == "seen" else counts
            depth[start : start + BLOCK] = totals = counts.sum(1).A1
            n_seen[start : start + BLOCK] = counts.getnnz(1)
            by_group += (one_hot(groups[block], len(by_group)).T @ counts).toarray()
            by_batch += (one_hot(batches[block], len(by_batch)).T @ counts).toarray()
            seen += counts.getnnz(0)
            squares += counts.power(2).T @ (1 / totals.clip(min=1))
        self.positions, self._depth = positions[depth > 0], depth[depth > 0]
        self.groups, self._batches = groups[self.positions], batches[self.positions]
        if len(self.positions) < MIN_CELLS:
            raise TooLittle(
                f"Only {len(self.positions)} of the cells have {modality} counts, and it takes {MIN_CELLS}."
            )

        total = by_group.sum(0)
        usable = np.flatnonzero(seen >= min(_MIN_SEEN, len(self.positions) // 4))
        if len(usable) < 3:
            raise TooLittle(f"Fewer than 3 {modality} features are seen in enough of the cells.")
        # Past the limit, those are kept that are most overdispersed; for peaks, those most often seen.
        share = total[usable] / total.sum()
        merit = seen[usable] if self.kind == "seen" else squares[usable] / share - total[usable]
        self.features = np.sort(usable[np.argsort(-merit, kind="stable")[:MAX_FEATURES]])
        self.level = total[self.features] / len(self.positions)

        strata = sp.csr_matrix((self._depth, (self._batches, self.groups)), (len(by_batch), len(by_group)))
        shares = by_group + _PRIOR_COUNT * total / total.sum() * width / len(by_group) ** 2
        shares /= shares.sum(1, keepdims=True)
        factors = (by_batch + _PRIOR_COUNT) / (strata @ shares + _PRIOR_COUNT)
        self._shares, self._factors = (
            torch.from_numpy(table[:, self.features]).float() for table in (shares, factors)
        )
        self.n_groups = len(by_group)
        self.design = self._design(n_seen[depth > 0])
        if samples is not None:
            self.design = sp.hstack([self.design, one_hot(self._batches, len(by_batch))], "csr", np.float32)

    def _design(self, n_seen: np.ndarray) -> sp.csr_matrix:
        """Cells × what must make no program: groups, then depth, then the batch and covariates."""
        # Not the total count, which one strong program can raise so far that the two would be taken as one.
        depth = np.log(n_seen)
        depth = (depth - depth.mean()) / max(depth.std(), 1e-6)
        parts = one_hot(self.groups, self.n_groups), np.column_stack([depth, depth**2 - 1])
        return sp.hstack(
            [*parts, covariate_design(self.cells, self.positions)], format="csr", dtype=np.float32
        )

    def __iter__(self) -> Iterator[Block]:
        return self.blocks(np.arange(len(self.positions)))

    def summed(self, n_parts: int) -> tuple[list[Sums], list[Sums]]:
        """For random parts of the cells, the residuals' products; and those that the large components leave.

        A faint program shows only in the second, which take another pass and are empty but for genes.
        """
        observed = self._summed(n_parts, None)
        if not record(self.modality).is_genes:
            return observed, []
        whole = correlation(*observed)
        values, vectors = whole.components(N_LARGE)
        is_large = values > LARGE * whole.edge
        if not is_large.any():
            return observed, observed
        # A feature that the design explains wholly has an infinite spread, and no part in any component.
        sd, vectors = np.nan_to_num(whole.sd, posinf=1), vectors[:, is_large]
        factors = vectors / sd[:, None], (vectors * (1 - 1 / values[is_large])).T * sd
        return observed, self._summed(n_parts, [torch.from_numpy(each).float() for each in factors])

    def _summed(self, n_parts: int, factors: list[Tensor] | None) -> list[Sums]:
        parts = [Sums(len(self.features), self.design.shape[1]) for _ in range(n_parts)]
        part_of = np.random.default_rng(0).permutation(len(self.positions)) % n_parts
        for block in self.blocks(np.arange(len(self.positions)), factors):
            for index, sums in enumerate(parts):
                rows = part_of[block.rows] == index
                sums.add(block.observed.numpy()[rows], block.design[rows])
        return parts

    def blocks(self, chosen: np.ndarray, factors: list[Tensor] | None = None) -> Iterator[Block]:
        """The cells at these indices into `positions`. With `factors`, expected counts follow them too."""
        columns, start = torch.from_numpy(self.features), 0
        scaler = self.scalers[self.modality]
        for batch in tqdm(Loader(self.held, self.positions[chosen], BLOCK), delay=5, leave=False):
            rows, start = chosen[start : start + batch.n_cells], start + batch.n_cells
            part = batch.measured[self.modality]
            if self.kind == "log":
                values = depth_free(scaler, part)
                assert isinstance(values, Tensor)
                yield Block(rows, batch, self.design[rows], (values.T - scaler.mean).index_select(1, columns))
                continue
            counts = part.counts.to_dense().index_select(1, columns)
            mask = None if part.mask is None else part.mask.index_select(1, columns)
            mean = self._shares[self.groups[rows]].mul_(self._factors[self._batches[rows]])
            mean.mul_(torch.from_numpy(self._depth[rows, None]).float()).clamp_(min=1e-8)
            if self.kind == "seen":
                counts, mean = counts.sign(), mean.neg_().expm1_().neg_()
            observed = _pearson(counts, mean, mask)
            if factors is not None:
                explained = (observed @ factors[0] @ factors[1]).mul_(_spread(mean))
                observed = _pearson(counts, torch.maximum(mean + explained, _MIN_FOLD * mean), mask)
            yield Block(rows, batch, self.design[rows], observed)


def _strata(samples: Labels, batches: np.ndarray, groups: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Codes for the cells that share their levels: a sample's, by batch and group if these are few."""
    for columns in ([samples.codes, batches, groups], [samples.codes]):
        codes = np.zeros(len(groups), dtype=np.int64)
        codes[positions] = np.unique(np.column_stack(columns)[positions], axis=0, return_inverse=True)[
            1
        ].ravel()
        if codes.max() < _MAX_STRATA:
            return codes
    raise ValueError(
        f"obs[{samples.key!r}] has {codes.max() + 1:,} samples, over the limit of {_MAX_STRATA:,}: pass the "
        "cells of fewer as indices, or leave sample_key out."
    )


def _spread(mean: Tensor) -> Tensor:
    """The standard deviation of a negative binomial count."""
    return torch.addcmul(mean, mean, mean, value=1 / _THETA).sqrt_()


def _pearson(counts: Tensor, mean: Tensor, mask: Tensor | None) -> Tensor:
    residuals = (counts - mean).div_(_spread(mean)).clamp_(-_CLIP, _CLIP)
    return residuals if mask is None else residuals.mul_(mask)


def fold_response(level: np.ndarray) -> np.ndarray:
    """One fold change moves the residuals of genes of these mean counts in proportion to this."""
    return np.sqrt(level / (1 + level / _THETA))
