"""Moving each batch onto the others within soft clusters, from coarse to fine.

The clusters and each batch's shifts are stored, so a query is fitted to them and no reference cell moves.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from networkvi.infer._embedding import local_shift, memberships, tensors

_N_CLUSTERS = (3, 10, 30, 100)
_CELLS_PER_CLUSTER = 30
_PRIOR_CELLS = 5.0  # A batch with this many cells in a cluster moves half of the way.
_SURROUNDINGS = 4.0  # The width of the region whose variation guards a cluster, in widths of the cluster.
_GUARD = 0.04  # A shift is halved along a direction that holds this share of the variance within batches.
_LEAST_GUARD = 0.8  # In multiples of the mean share.
_DAMPING, _MIN_SCALE = 30.0, 0.5


def fit_correction(places: Tensor, batch: Tensor, n_batches: int, strength: float) -> dict[str, Any]:
    """Clusters of these cells, and the shift of each batch in each."""
    rounds = []
    most = max(1, len(places.unique(dim=0)) // _CELLS_PER_CLUSTER)
    for n_clusters in _N_CLUSTERS:
        clusters = KMeans(min(n_clusters, most), n_init=1, max_iter=20, random_state=0).fit(places.numpy())
        centres, width = torch.from_numpy(clusters.cluster_centers_), clusters.inertia_ / len(places) + 1e-12
        shares = memberships(places, centres, width)
        targets = shares.T @ places / (shares.sum(0)[:, None] + 1e-12)
        spread = _spread(places, batch, centres, width)
        shifts = _shifts(places, batch, n_batches, shares, targets, spread, strength)
        places = places - local_shift(shares, shifts, batch)
        rounds.append((centres, torch.tensor([width], dtype=places.dtype), targets, spread, shifts))
    names = {"centres": 0, "widths": 0, "targets": 0, "spreads": 0, "shifts": 1}
    stored = {
        name: torch.cat(parts, dim).numpy()
        for (name, dim), parts in zip(names.items(), zip(*rounds, strict=True), strict=True)
    }
    sizes = np.array([len(each[0]) for each in rounds])
    return stored | {"sizes": sizes, "damping": _damping(places, batch, strength).numpy()}


def extend_correction(
    stored: Mapping[str, Any], places: Tensor, batch: Tensor, new: range, strength: float
) -> dict[str, Any]:
    """The same clusters, with shifts for the `new` batches, to which all of these cells belong."""
    known, batch, added = tensors(stored), batch - new.start, []
    parts = (known[name].split(known["sizes"].tolist()) for name in ("centres", "targets", "spreads"))
    for width, centres, targets, spread in zip(known["widths"], *parts, strict=True):
        shares = memberships(places, centres, width)
        # The query's own variation counts too: only it points towards a type that the reference lacks.
        spread = (spread + _spread(places, batch, centres, width)) / 2
        added.append(_shifts(places, batch, len(new), shares, targets, spread, strength))
        places = places - local_shift(shares, added[-1], batch)
    # An earlier query that was never trained has left no rows.
    old = known["shifts"][: new.start]
    old = torch.cat([old, old.new_zeros(new.start - len(old), *old.shape[1:])])
    return {**stored, "shifts": torch.cat([old, torch.cat(added, dim=1)]).numpy()}


def _shifts(
    places: Tensor,
    batch: Tensor,
    n_batches: int,
    shares: Tensor,
    targets: Tensor,
    spread: Tensor,
    strength: float,
) -> Tensor:
    """How far each batch lies from each cluster's target, `(n_batches, n_clusters, n_latent)`.

    Batches that hold different cells also have different means, but along the directions in which cells vary
    within a batch. So those directions are filtered out.
    """
    n_cells, sums = _sums(places, batch, n_batches, shares)
    offsets = (sums - n_cells * targets) / (n_cells + _PRIOR_CELLS)
    variances, axes = torch.linalg.eigh(spread)
    # In few dimensions, every direction holds a large share.
    guard = max(_GUARD, _LEAST_GUARD / places.shape[1]) * max(strength, 1)
    kept = min(strength, 1) / (1 + (variances / guard).square())
    return torch.einsum("kde,bke->bkd", axes * kept[:, None] @ axes.mT, offsets)


def _spread(places: Tensor, batch: Tensor, centres: Tensor, width: Tensor | float) -> Tensor:
    """The covariance within batches around each cluster, with a trace of 1."""
    shares = memberships(places, centres, _SURROUNDINGS * width).double()
    places = places.double()
    scatter = torch.stack([(places.T * column) @ places for column in shares.T])
    n_cells, sums = _sums(places, batch, int(batch.max()) + 1, shares)
    scatter -= torch.einsum("bkd,bke->kde", sums / (n_cells + 1e-30), sums)
    return (scatter / (scatter.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-12)).float()


def _sums(places: Tensor, batch: Tensor, n_batches: int, shares: Tensor) -> tuple[Tensor, Tensor]:
    """For each batch and cluster, its number of cells (in a last axis of 1) and the sum of their places."""
    groups = batch.argsort(stable=True).split(batch.bincount(minlength=n_batches).tolist())
    n_cells = torch.stack([shares[cells].sum(0) for cells in groups])
    return n_cells[..., None], torch.stack([shares[cells].T @ places[cells] for cells in groups])


def _damping(places: Tensor, batch: Tensor, strength: float) -> Tensor:
    """A linear map that shortens, by half at most, the directions in which whole batches still differ."""
    places = (places - places.mean(0)).double()
    sums = places.new_zeros(int(batch.max()) + 1, places.shape[1]).index_add(0, batch, places)
    between, axes = torch.linalg.eigh(sums.T @ (sums / batch.bincount().clamp(min=1)[:, None]))
    explained = between.clamp(min=0) / ((places @ axes).square().sum(0) + 1e-12)
    scales = (1 + _DAMPING * min(strength, 1) * explained).rsqrt().clamp(min=_MIN_SCALE)
    return (axes * scales @ axes.T).float()
