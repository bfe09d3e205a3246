"""Even samples of cells."""

from collections.abc import Mapping

import numpy as np
import pandas as pd


def evenly(positions: np.ndarray, size: int) -> np.ndarray:
    """At most `size` of these cells, evenly spaced."""
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), size)).round().astype(int)]


def evenly_by(groups: np.ndarray, size: int, least: int = 50) -> np.ndarray:
    """About `size` cells in order, shared among the groups so that small ones stay whole. -1 is no group."""
    order = np.argsort(groups, kind="stable")[(groups < 0).sum() :]
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    share = min(1.0, size / len(order))
    kept = [evenly(part, max(least, round(share * len(part)))) for part in parts]
    return np.sort(np.concatenate(kept))


def stand_ins(groups: np.ndarray, size: int, least: int) -> np.ndarray:
    """For each cell, the position of a sampled one of its group, which is read in its place; -1 for no group.

    A group keeps its share of `size` cells, or `least` cells if that is more.
    """
    own = np.full(len(groups), -1)
    kept = evenly_by(groups, size, least) if groups.max() >= 0 else own[:0]
    own[kept] = kept
    return pd.Series(own).groupby(groups).cummax().to_numpy()


def modality_codes(measured: Mapping[str, np.ndarray], n_cells: int) -> np.ndarray:
    """For each cell, a code for its set of modalities. `measured` holds each modality's cells."""
    codes = np.zeros(n_cells, dtype=int)
    for bit, positions in enumerate(measured.values()):
        codes[positions] += 1 << bit
    return codes
