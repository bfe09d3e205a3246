"""From a stream of scores and a design to each comparison's replicates and first test."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi.data import Cells, ThinnedCells
from networkvi.stats import Contrast, Curves, Estimate, Spline, estimate
from networkvi.tl import _depth
from networkvi.tl._design import Design
from networkvi.tl._replicates import Level, Part, contrasts
from networkvi.tl._tally import Bins, Means, Scores, Tally

# Many groups share one reference, which is read again for each depth. So its depths lie on a grid of this
# spacing in log depth, and each group is thinned to meet it. The rest is dearer to read than a control.
_STEP_OF_CONTROL, _STEP_OF_REST = 0.15, 0.3
_N_CACHED = 16


@dataclass
class Compared:
    """One comparison of any scores. `kept` is the share of its counts that each replicate was read with."""

    design: Design
    contrast: Contrast
    means: Means
    auroc: np.ndarray
    kept: np.ndarray
    moderated: bool

    @cached_property
    def estimate(self) -> Estimate | Curves:
        if self.design.is_smooth:
            return Spline(self.contrast).curves(
                self.means.scores, self.means.spread, moderated=self.moderated
            )
        return estimate(self.contrast, self.means.scores, self.means.spread, moderated=self.moderated)

    def samples(self, about: Mapping[str, np.ndarray], columns: np.ndarray, group: object) -> pd.DataFrame:
        """Each replicate's mean of the scores in `columns`, which `about` describes."""
        contrast, values = self.contrast, self.means.scores[:, columns]
        own = contrast.level == contrast.at
        rows = replicate_rows(self.design, contrast, group).assign(counts_kept=self.kept[own])
        table = pd.DataFrame({name: column[columns] for name, column in about.items()}, range(len(columns)))
        adjusted = contrast.adjusted(values)[own].T.ravel()
        return table.merge(rows, how="cross").assign(value=values[own].T.ravel(), adjusted=adjusted)


def replicate_rows(design: Design, contrast: Contrast, group: object) -> pd.DataFrame:
    """The `sample`, `side` and `n_cells` of each replicate in the contrast's own level."""
    samples, own, side = design.by_samples().samples, contrast.level == contrast.at, contrast.x
    assert samples is not None
    if design.doses is None:
        side = np.array(design.side_names(group)[::-1], dtype=object)[side.astype(int)]
    names = np.array(samples.values, dtype=object)[contrast.sample]
    return pd.DataFrame({"sample": names[own], "side": side[own], "n_cells": contrast.n_cells[own]})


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
    cells = scores.cells if imputes else _with_shared_features(scores, design)
    if design.read_as is not None:
        cells = cells.hold(np.unique(design.read_as[design.is_used]))
    totals = _depth.depths(cells, scores.modalities, design.read_as)
    is_scored = sum(totals.values(), np.full(len(scores.cells), float(imputes or not totals))) > 0
    readers: dict[Any, _Reader] = {}
    last, read = None, []
    for keys, contrast, parts in contrasts(design, is_scored, strict=strict):
        if parts is not last:
            if not design.is_interaction and parts[0].level.name not in readers:
                readers.clear()
            for part in parts:
                if part.level.name not in readers:
                    readers[part.level.name] = _Reader(
                        scores, cells, part.level, totals if match_depth else {}
                    )
            last, read = parts, [readers[part.level.name].read(part) for part in parts]
        means, aurocs, kept = zip(*read, strict=True)
        auroc = np.full_like(aurocs[0], np.nan) if design.is_interaction else aurocs[0]
        yield keys, Compared(design, contrast, Means.stack(means), auroc, np.concatenate(kept), moderated)


def _with_shared_features(scores: Scores, design: Design) -> Cells:
    """The cells without the features that some of the compared ones did not measure."""
    cells = scores.cells
    for modality in scores.modalities:
        cells, lost = cells.sharing(modality, np.flatnonzero(design.is_used))
        if lost:
            warnings.warn(
                f"Left out {len(lost):,} {modality} features that only some of the compared cells measured: "
                f"{listed(lost)}. To test them, pass the cells of the batches that have them.",
                stacklevel=4,
            )
    return cells


class _Reader:
    """Reads the sides of one level's comparisons, one group at a time."""

    def __init__(self, scores: Scores, cells: Cells, level: Level, totals: Mapping[str, np.ndarray]) -> None:
        self.scores, self.cells, self.level, self.design = scores, cells, level, level.design
        self._bins, self._totals = Bins.of(scores, level.strata.positions), totals
        self._moments = [_depth.moments(total, level) for total in totals.values()]
        self._mixtures = [_depth.GroupDepths(total, level) for total in totals.values()]
        self._shared = lru_cache(_N_CACHED)(self._capped_tally)

    def read(self, part: Part) -> tuple[Means, np.ndarray, np.ndarray]:
        """The replicates' means, the AUROC, and the least share of any modality that each replicate kept."""
        reference, moments = self.design.reference, self._moments
        caps: tuple[float, ...] = ()
        keep = [np.array(1.0)] * len(moments)
        if self.design.is_against_rest:
            caps = tuple(each.cap(part.group, _STEP_OF_REST) for each in self._mixtures)
            keep = [each.matched(part.group, cap) for each, cap in zip(self._mixtures, caps, strict=True)]
            thinned = zip(self._totals.values(), keep, strict=True)
            moments = [_depth.moments(total * share, self.level) for total, share in thinned]
        if self.design.is_smooth:
            return self._trend(
                part, np.reshape([_depth.curve(sums, part) for sums in moments], (-1, len(part.contrast.x)))
            )
        gaps = np.array([_depth.gap(sums, part) for sums in moments])
        if self.design.doses is not None:
            return self._trend(part, gaps[:, None] * part.contrast.x)
        cut = (-gaps).clip(min=0)
        if len(self.design.groups.values) > 2:
            cut = np.ceil(cut / _STEP_OF_CONTROL) * _STEP_OF_CONTROL
        elif reference is None:
            reference = 1 - part.group
        own, other = np.exp(-(gaps + cut)), tuple(np.exp(-cut))
        first = self._tally(part.group, [each * share for each, share in zip(keep, own, strict=True)])
        second = self._shared(reference, caps, other)
        if reference is None:
            second = second.without(self._capped_tally(part.group, caps, other))

        is_first, sample = part.contrast.x > 0, part.contrast.sample
        means = Means.stack([first.means(sample[is_first]), second.means(sample[~is_first])])
        kept = np.where(is_first, min(own, default=1), min(other, default=1))
        if caps:
            kept = kept * (part.pooled.pool @ self.level.sums(np.min(keep, axis=0))) / part.contrast.n_cells
        return means, first.auroc(second), kept

    def _trend(self, part: Part, logs: np.ndarray) -> tuple[Means, np.ndarray, np.ndarray]:
        """`logs` is modalities × replicates: what the trend explains of their log depth."""
        strata, large = self.level.strata, part.pooled.pool.indices
        shares = np.exp(logs.min(1, keepdims=True) - logs)
        used = np.isin(strata.of_cell, large)
        keep = np.ones((len(logs), len(self.scores.cells)))
        keep[:, strata.positions[used]] = shares[:, np.searchsorted(large, strata.of_cell[used])]
        cells = (
            ThinnedCells(self.cells, dict(zip(self._totals, keep, strict=True))) if len(keep) else self.cells
        )
        tally = self._read(cells, strata.positions[used], strata.of_cell[used])
        return tally.means(large), np.full(self.scores.n_scores, np.nan), shares.min(0, initial=1)

    def _capped_tally(self, group: int | None, caps: tuple[float, ...], shares: tuple[float, ...]) -> Tally:
        keep = [np.array(share) for share in shares]
        for at, cap in enumerate(caps):
            keep[at] = keep[at] * self._mixtures[at].capped(cap)
        return self._tally(group, keep)

    def _tally(self, group: int | None, keep: list[np.ndarray]) -> Tally:
        """A group's cells, or all for `None`, with this share of each modality's counts."""
        strata, rows = self.level.strata, self.level.cells_of(group)
        thinned = {name: share for name, share in zip(self._totals, keep, strict=True) if share.min() < 1}
        cells = ThinnedCells(self.cells, thinned) if thinned else self.cells
        return self._read(cells, strata.positions[rows], strata.sample[strata.of_cell[rows]])

    def _read(self, cells: Cells, positions: np.ndarray, key: np.ndarray) -> Tally:
        read_as = positions if self.design.read_as is None else self.design.read_as[positions]
        read, first, weights = np.unique(read_as, return_index=True, return_counts=True)
        return Tally(self.scores, cells, read, key[first], weights, self._bins)
