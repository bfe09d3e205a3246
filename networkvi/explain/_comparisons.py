"""From a stream of scores and a design to each comparison's replicates and first test."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from networkvi.data import Cells, ThinnedCells, label
from networkvi.explain import _depth
from networkvi.explain._contrast import Contrast
from networkvi.explain._contrasts import Part, contrasts
from networkvi.explain._design import Design
from networkvi.explain._difference import Estimate, estimate
from networkvi.explain._tally import Bins, Means, Scores, Tally

# Many groups share one reference, which is read again for each depth. So its depths lie on a grid of this
# spacing in log depth, and each group is thinned to meet it. The rest is dearer to read than a control.
_STEP_OF_CONTROL, _STEP_OF_REST = 0.15, 0.4
_N_CACHED = 16


class Compared:
    """One comparison of any scores. `kept` is the share of its counts that each replicate was read with."""

    def __init__(
        self, contrast: Contrast, means: Means, auroc: np.ndarray, kept: np.ndarray, moderated: bool
    ) -> None:
        self.contrast, self.means, self.auroc, self.kept = contrast, means, auroc, kept
        self.design, self._moderated = contrast.design, moderated

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.contrast, self.means.scores, self.means.spread, moderated=self._moderated)

    def samples(self, about: Mapping[str, np.ndarray], columns: np.ndarray, group: object) -> pd.DataFrame:
        """Each replicate's mean of the scores in `columns`, which `about` describes."""
        contrast, design = self.contrast, self.design.by_samples()
        assert design.samples is not None
        values, side = self.means.scores[:, columns], contrast.x
        if design.doses is None:
            others = [name for name in design.groups.values if name != group]
            reference = "rest" if len(others) > 1 else others[0]
            reference = reference if design.reference is None else design.groups.values[design.reference]
            side = np.array([label(reference), label(group)], dtype=object)[side.astype(int)]
        rows = {
            "sample": np.array(design.samples.values, dtype=object)[contrast.sample],
            "side": side,
            "n_cells": contrast.n_cells,
            "counts_kept": self.kept,
        }
        own = contrast.level == contrast.at
        table = {name: np.repeat(column[columns], own.sum()) for name, column in about.items()}
        table |= {name: np.tile(column[own], len(columns)) for name, column in rows.items()}
        table |= {"value": values[own].T.ravel(), "adjusted": contrast.adjusted(values)[own].T.ravel()}
        return pd.DataFrame(table)


def compare(
    scores: Scores,
    design: Design,
    *,
    strict: bool,
    match_depth: bool = True,
    moderated: bool = True,
    imputes: bool = False,
) -> Iterator[tuple[dict[str, Any], Compared]]:
    """Each comparison that can be made, with the columns that name it. Any other is an error if `strict`.

    If the stream `imputes`, it scores every cell, whichever modalities the cell has.
    """
    totals = _depth.depths(scores.cells, scores.modalities)
    is_scored = sum(totals.values(), np.full(len(scores.cells), float(imputes or not totals))) > 0
    readers: dict[Any, _Reader] = {}
    last, read = None, []
    for keys, contrast, parts in contrasts(design, is_scored, strict=strict):
        if parts is not last:
            if not design.is_interaction and parts[0].level.name not in readers:
                readers.clear()
            for part in parts:
                if part.level.name not in readers:
                    readers[part.level.name] = _Reader(scores, part, totals if match_depth else {})
            last, read = parts, [readers[part.level.name].read(part) for part in parts]
        means, aurocs, kept = zip(*read, strict=True)
        auroc = np.full_like(aurocs[0], np.nan) if design.is_interaction else aurocs[0]
        yield keys, Compared(contrast, Means.stack(means), auroc, np.concatenate(kept), moderated)


def _thinned(cells: Cells, keep: Mapping[str, np.ndarray]) -> Cells:
    return ThinnedCells(cells, keep) if keep else cells


class _Reader:
    """Reads the sides of one level's comparisons, one group at a time."""

    def __init__(self, scores: Scores, part: Part, totals: Mapping[str, np.ndarray]) -> None:
        self.scores, self.level, self.design = scores, part.level, part.level.design
        self._bins = Bins.of(scores, self.level.strata.positions)
        self._cells, self._kept = scores.cells, self.level.n_cells.astype(float)
        if self.design.is_against_rest and totals:
            keep = {name: _depth.to_one_depth(total, part) for name, total in totals.items()}
            totals = {name: total * keep[name] for name, total in totals.items()}
            self._cells = ThinnedCells(scores.cells, keep)
            self._kept = self.level.sums(np.minimum.reduce(list(keep.values())))
        self._depths = {name: _depth.moments(total, part) for name, total in totals.items()}
        self._shared = lru_cache(_N_CACHED)(self._tally_of)

    def read(self, part: Part) -> tuple[Means, np.ndarray, np.ndarray]:
        """The replicates' means, the AUROC, and the least share of any modality that each replicate kept."""
        gaps = np.array([_depth.gap(sums, part) for sums in self._depths.values()])
        if self.design.doses is not None:
            return self._trend(part, gaps)
        reference, is_first, sample = self.design.reference, part.contrast.x > 0, part.contrast.sample
        cut = (-gaps).clip(min=0)
        if len(self.design.groups.values) > 2:
            step = _STEP_OF_REST if reference is None else _STEP_OF_CONTROL
            cut = np.ceil(cut / step) * step
        elif reference is None:
            reference = 1 - part.group
        own, other = tuple(np.exp(-(gaps + cut))), tuple(np.exp(-cut))
        first, second = self._tally_of(part.group, own), self._shared(reference, other)
        if reference is None:
            second = second.without(first if own == other else self._tally_of(part.group, other))
        means = Means.stack([first.means(sample[is_first]), second.means(sample[~is_first])])
        kept = np.where(is_first, min(own, default=1), min(other, default=1))
        return means, first.auroc(second), kept * (part.pooled.pool @ self._kept) / part.contrast.n_cells

    def _trend(self, part: Part, slopes: np.ndarray) -> tuple[Means, np.ndarray, np.ndarray]:
        strata, large = self.level.strata, part.pooled.pool.indices
        logs = slopes[:, None] * part.contrast.x
        shares = np.exp(logs.min(1, keepdims=True) - logs)
        used = np.isin(strata.of_cell, large)
        keep = np.ones((len(slopes), len(self.scores.cells)))
        keep[:, strata.positions[used]] = shares[:, np.searchsorted(large, strata.of_cell[used])]
        cells = _thinned(self.scores.cells, dict(zip(self._depths, keep, strict=True)))
        tally = Tally(self.scores, cells, strata.positions[used], strata.of_cell[used], self._bins)
        return tally.means(large), np.full(len(self.scores.kink), np.nan), shares.min(0, initial=1)

    def _tally_of(self, group: int | None, shares: tuple[float, ...]) -> Tally:
        strata, places = self.level.strata, self.level.cells_of(group)
        keep = {name: np.array(share) for name, share in zip(self._depths, shares, strict=True) if share < 1}
        cells, samples = _thinned(self._cells, keep), strata.sample[strata.of_cell[places]]
        return Tally(self.scores, cells, strata.positions[places], samples, self._bins)
