"""The linear model of one comparison. It follows from the design alone, before any score is read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, qr

from networkvi.explain._design import Design

_MAX_PAIRED = 6000
_TOLERANCE = 1e-7
_MIN_BLOCKS = 3  # Two pairs always correlate perfectly, which says nothing about the unpaired samples.
_RATIOS = (0.0, *np.geomspace(0.1, 300, 12))


class Confounded(ValueError):
    """The covariates leave nothing from which to estimate the effect, or its error."""


@dataclass
class Replicates:
    """A row for each sample on each side, or at each step of a trend, in one level.

    `x` is 1 for the group and 0 for its reference, or else the trend's value. `covariates` holds the mean
    over the replicate's cells of each covariate's columns.
    """

    level: object
    sample: np.ndarray
    x: np.ndarray
    n_cells: np.ndarray
    covariates: list[np.ndarray]


class Fit(NamedTuple):
    """Least squares on the rotated replicates, for one strength of the correlation within samples."""

    root: np.ndarray
    basis: np.ndarray
    weights: np.ndarray
    df: int
    log_det: float

    @property
    def unscaled(self) -> float:
        """The variance of the effect, for a residual variance of 1."""
        return np.square(self.weights / self.root.clip(min=1e-9)).sum()

    def residual_squares(self, rotated: np.ndarray) -> np.ndarray:
        values = self.root[:, None] * rotated
        return np.square(values - self.basis @ (self.basis.T @ values)).sum(0)


class Contrast:
    """The slope along `x`; with several levels, that of level `at` less the mean of the others' slopes.

    Replicates of one sample are correlated. If every replicate has a partner, each sample gets a fixed
    effect, as in a paired test. If only some have, `fits` holds a random effect of each size, to choose from.
    """

    def __init__(self, design: Design, levels: list[Replicates], at: int = 0) -> None:
        self.design, self.levels, self.at = design, levels, at
        self.level = np.repeat(np.arange(len(levels)), [len(each.x) for each in levels])
        self.sample, self.x, self.n_cells = (
            np.concatenate([getattr(each, name) for each in levels]) for name in ("sample", "x", "n_cells")
        )
        self.of_cells = design.samples is None
        self._slopes = np.where(np.arange(len(levels)) == at, 1, -1 / max(len(levels) - 1, 1))
        self._blocks = self._shared_samples()
        self._shared, self.rotation, self.has_partner = self._pairing()
        precision = self.n_cells if self.of_cells else np.ones(len(self.x))
        # A fixed effect for each sample leaves the directions that no sample shares.
        within = precision * (self._shared < _TOLERANCE)
        chosen = within if self.has_partner.all() else precision
        n_covariates = len(design.covariates)
        if (fit := self._fit(chosen, n_covariates)) is None:
            first = next(n for n in range(n_covariates + 1) if self._fit(chosen, n) is None)
            raise Confounded(self._reason(first, self._fit(chosen, first, min_df=0) is None))
        self.fits, self.df = [fit], float(fit.df)
        paired = self._fit(within, n_covariates, min_df=2) if self.rotation is not None else None
        if paired is not None and not self.has_partner.all():
            fits = (self._fit(1 / (1 + ratio * self._shared), n_covariates) for ratio in _RATIOS)
            self.fits = [each for each in fits if each is not None]
            alone = np.square(self.weights[~self.has_partner]).sum() / np.square(self.weights).sum()
            self.df = paired.df + (fit.df - paired.df) * alone

    @property
    def is_paired(self) -> bool:
        return bool(self.has_partner.all()) or len(self.fits) > 1

    @property
    def _typical(self) -> Fit:
        """Where there is a choice, the fit in which samples vary about as much as their replicates."""
        return self.fits[len(self.fits) // 3]

    @property
    def weights(self) -> np.ndarray:
        """Each replicate's weight in the effect."""
        return self.unrotated(self._typical.weights)

    def rotated(self, values: np.ndarray) -> np.ndarray:
        """Replicates × anything, in the directions in which the replicates are independent."""
        return values if self.rotation is None else self.rotation.T @ values

    def unrotated(self, values: np.ndarray) -> np.ndarray:
        return values if self.rotation is None else self.rotation @ values

    def columns(self, n_covariates: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix, with each level's own intercept, slope and covariates; and the contrast."""
        blocks, wanted, scale = [], [], self.x.std()
        for each, slope in zip(self.levels, self._slopes, strict=True):
            x = (each.x - each.x.mean()) / scale
            covariates = (columns - columns.mean(0) for columns in each.covariates[:n_covariates])
            blocks.append(np.column_stack([x, np.ones(len(x)), *covariates]))
            wanted += [slope / scale] + [0] * (blocks[-1].shape[1] - 1)
        return block_diag(*blocks), np.array(wanted)

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """:meth:`columns` of full rank, with a column for each sample if the test pairs them."""
        matrix, wanted = self.columns()
        if self.is_paired:
            matrix = np.column_stack([matrix, *(np.eye(block.max() + 1)[block] for block in self._blocks)])
        # The contrast can be estimated, so it is the same whichever redundant columns are left out.
        triangle, order = qr(matrix, mode="r", pivoting=True)
        kept = np.sort(order[: (np.abs(triangle.diagonal()) > _TOLERANCE * abs(triangle[0, 0])).sum()])
        return matrix[:, kept], np.pad(wanted, (0, matrix.shape[1] - len(wanted)))[kept]

    def null_variance(self, values: np.ndarray) -> np.ndarray:
        """Each column's variance between replicates, if the contrast is taken to be zero."""
        fit, rotated = self._typical, self.rotated(values)
        effect = np.square(fit.weights @ rotated) / fit.unscaled
        return (fit.residual_squares(rotated) + effect) / (fit.df + 1)

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Replicates × scores, less what the covariates explain. Each level keeps its mean."""
        matrix, wanted = self.columns()
        root = self._typical.root[:, None]
        fitted = np.linalg.pinv(root * self.rotated(matrix), _TOLERANCE) @ (root * self.rotated(values))
        is_covariate = (wanted == 0) & (np.roll(wanted, 1) == 0)
        return values - matrix[:, is_covariate] @ fitted[is_covariate]

    def __str__(self) -> str:
        """The model in words."""
        text = "cells" if self.of_cells else f"{len(np.unique(self.sample))} samples"
        if self.is_paired:
            text += ", paired" if self.has_partner.all() else ", partly paired"
        if self.design.covariates:
            text += ", adjusted for " + " and ".join(map(str, self.design.covariates))
        return text + ", trend" * (self.design.doses is not None) + ", interaction" * (len(self.levels) > 1)

    def _shared_samples(self) -> list[np.ndarray]:
        """Codes that join the replicates of one sample: those of one level, and those on one side."""
        blocks = []
        for other in [] if self.of_cells else (self.level, self.x):
            block = pd.MultiIndex.from_arrays([self.sample, other]).factorize()[0]
            if (sizes := np.bincount(block)).min() > 1 or (sizes > 1).sum() >= _MIN_BLOCKS:
                blocks.append(block)
        return blocks

    def _pairing(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The eigenvalues and eigenvectors of sharing a sample, and which replicates share one."""
        if not (blocks := self._blocks):
            return np.zeros(len(self.x)), None, np.zeros(len(self.x), dtype=bool)
        if len(self.x) > _MAX_PAIRED:
            raise ValueError(
                f"The paired design has {len(self.x):,} replicates, over the limit of {_MAX_PAIRED:,}: "
                "subset adata to fewer samples, or to fewer values of the interaction."
            )
        shared, rotation = np.linalg.eigh(sum((block[:, None] == block).astype(float) for block in blocks))
        return shared.clip(min=0), rotation, np.square(rotation[:, shared < _TOLERANCE]).sum(1) > _TOLERANCE

    def _fit(self, precision: np.ndarray, n_covariates: int, min_df: int = 1) -> Fit | None:
        matrix, wanted = self.columns(n_covariates)
        root = np.sqrt(precision)
        u, s, vt = np.linalg.svd(root[:, None] * self.rotated(matrix), full_matrices=False)
        rank = int((s > _TOLERANCE * max(s[0], 1)).sum())
        u, s, vt = u[:, :rank], s[:rank], vt[:rank]
        df = int(self.n_cells.sum() if self.of_cells else np.count_nonzero(root)) - rank
        if df < min_df or np.abs(vt.T @ (vt @ wanted) - wanted).max() > 1e-5 * np.abs(wanted).max():
            return None
        log_det = 2 * (np.log(s).sum() - np.log(root[root > 0]).sum())
        return Fit(root, u, root * (u @ (vt @ wanted / s)), df, log_det)

    def _reason(self, n_covariates: int, is_confounded: bool) -> str:
        tested = f"obs[{self.design.groups.key!r}]"
        if not n_covariates:
            return f"Too few samples are on both sides of {tested} to estimate the error: add samples."
        *before, last = (f"obs[{each.key!r}]" for each in self.design.covariates[:n_covariates])
        last += f", with {' and '.join(before)}," * bool(before)
        if is_confounded:
            return (
                f"{last} is confounded with {tested}: it alone tells which samples are on which side, so no "
                "model can tell their effects apart. Leave it out of covariate_keys and report the result as "
                "unadjusted, or add samples that separate the two."
            )
        return (
            f"{last} uses up the {len(self.x)} replicates, and leaves none to estimate the error: pass fewer "
            "covariate_keys, or merge rare categories."
        )
