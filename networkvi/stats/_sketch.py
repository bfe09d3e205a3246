"""Samples of cells that keep the rare ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_N_ROUNDS = 50
_POWER = 8  # Of the distance. In 20 dimensions, the 2 of k-means++ would hardly favour a rare type.
_BLOCK = 1024


def sketch(points: np.ndarray, size: int) -> np.ndarray:
    """The rising positions of `size` points: half at random, and half for their distance from those before.

    The second half is drawn as in k-means|| (Bahmani et al. 2012). It fills in rare types, as geometric
    sketching does (Hie et al. 2019), but takes few cells of a tight group.
    """
    if len(points) <= size:
        return np.arange(len(points))
    rng, points = np.random.default_rng(0), (points - points.mean(0)).astype(np.float32)
    norms, is_taken = np.square(points).sum(1), np.zeros(len(points), dtype=bool)
    padded, squares = np.pad(points, [(0, 0), (0, 1)], constant_values=1), np.full_like(norms, np.inf)
    for at, n_new in enumerate(np.diff(np.linspace(0, size, _N_ROUNDS + 1).astype(int))):
        # Gumbel noise on the log weights makes the largest a draw without replacement.
        keys = rng.gumbel(size=len(points))
        if at >= _N_ROUNDS / 2:
            keys += _POWER / 2 * np.log(squares.clip(min=1e-12))
        new = np.argpartition(np.where(is_taken, np.inf, -keys), n_new)[:n_new]
        is_taken[new], centres = True, np.column_stack([-2 * points[new], norms[new]])
        blocks = np.split(padded, range(_BLOCK, len(points), _BLOCK))
        nearest = np.concatenate([(centres @ block.T).min(0, initial=np.inf) for block in blocks])
        squares = np.minimum(squares, nearest + norms)
    return np.flatnonzero(is_taken)


def dealt(groupings: Sequence[np.ndarray], size: int) -> np.ndarray:
    """The rising positions of `size` cells. The groupings draw in turn, each from its groups in turn."""
    order, places = np.random.default_rng(0).permutation(len(groupings[0])), []
    for groups in groupings:
        codes = pd.Series(groups[order])
        places.append(np.argsort(codes.groupby(codes).cumcount().to_numpy(), kind="stable").argsort())
    return np.sort(order[np.argsort(np.min(places, axis=0), kind="stable")[:size]])
