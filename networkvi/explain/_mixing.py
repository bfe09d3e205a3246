"""How well batches mix among each cell's neighbours, and which groups of cells stay apart."""

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from networkvi.data import Cells, Labels, evenly_by, measured_cells
from networkvi.infer import Embedding, Fitted, match_confidence, posterior

_N_CELLS, _N_NEIGHBOURS = 20_000, 15
_N_CLUSTERS, _CELLS_PER_CLUSTER = 15, 50
_LONE = 0.1  # A lone group has under this share of the cells from other batches that chance would give it.


def check_mixing(fitted: Fitted, cells: Cells, groupby: str | None) -> pd.DataFrame:
    """A row for each group; see `NETWORKVI.check_mixing`."""
    key, sides = fitted.layout.setup.batch_key, _sides(cells) if fitted.module.bridges else None
    batches = None if key is None else Labels.of(cells.data, key)
    if batches is None or len(batches.values) < 2:
        batches = sides or batches
    if batches is None:
        raise ValueError("The model has no batches to mix: pass batch_key at set-up.")
    labels = None if groupby is None else Labels.of(cells.data, groupby)
    every = batches.codes if labels is None else np.where(batches.codes < 0, -1, labels.codes)
    if len(batches.values) < 2 or (every >= 0).sum() <= _N_NEIGHBOURS:
        raise ValueError(
            f"Mixing needs over {_N_NEIGHBOURS} cells, from two batches or more. For a query, pass adata "
            "with the reference's cells and the query's together."
        )
    positions = evenly_by(every, _N_CELLS)
    held = cells.hold(positions)
    z = posterior(fitted, fitted.minibatches(held, positions))[0]
    embedded = Embedding.of(fitted, "cpu")(z, torch.from_numpy(cells.codes[positions, 0]))
    spaces = {"": embedded.numpy(), "raw_": z.numpy()}
    if labels is None:
        n_clusters = np.clip(len(positions) // _CELLS_PER_CLUSTER, 2, _N_CLUSTERS)
        group = KMeans(n_clusters, n_init=3, random_state=0).fit_predict(spaces[""])
        names, sizes = [str(code) for code in range(n_clusters)], np.bincount(group, minlength=n_clusters)
    else:
        group, names = labels.codes[positions], labels.values
        sizes = np.bincount(every[every >= 0], minlength=len(names))

    batch = batches.codes[positions]
    counts = pd.crosstab(group, batch)
    n_cells, main = counts.sum(axis=1), counts.idxmax(axis=1)
    share = counts.max(axis=1) / n_cells
    table = pd.DataFrame({"n_cells": sizes[counts.index], "main_batch": [batches.values[b] for b in main]})
    table = table.set_axis(counts.index).assign(main_share=share)
    table["lone"] = 1 - share < _LONE * (1 - np.bincount(batch)[main] / len(batch))
    for prefix, points in spaces.items():
        near = NearestNeighbors(n_neighbors=_N_NEIGHBOURS).fit(points).kneighbors(return_distance=False)
        table[f"{prefix}mixing"] = _mixing(near, group, batch).mask(table["lone"])
        table[f"{prefix}purity"] = pd.Series((group[near] == group[:, None]).mean(1)).groupby(group).mean()
        if sides is not None and not prefix:
            table["modality_mixing"] = _mixing(near, group, sides.codes[positions])
            table["confidence"] = pd.Series(match_confidence(fitted, held, positions)).groupby(group).mean()
    return table.set_axis(pd.Index([names[code] for code in counts.index], name="group"))


def _mixing(near: np.ndarray, group: np.ndarray, batch: np.ndarray) -> pd.Series:
    """Of each group's neighbours within it, the share from other batches, over what chance would give."""
    counts = pd.crosstab(group, batch)
    n_cells = counts.sum(axis=1)
    expected = (n_cells**2 - (counts**2).sum(axis=1)) / (n_cells * (n_cells - 1))
    is_own = group[near] == group[:, None]
    is_other = is_own & (batch[near] != batch[:, None])
    sums = pd.DataFrame({"own": is_own.sum(1), "other": is_other.sum(1)}).groupby(group).sum()
    return sums["other"] / sums["own"] / expected


def _sides(cells: Cells) -> Labels:
    """Each cell's first modality."""
    measured, codes = measured_cells(cells), np.zeros(len(cells), dtype=np.int64)
    for code, positions in reversed(list(enumerate(measured.values()))):
        codes[positions] = code
    return Labels("modality", codes, list(measured))
