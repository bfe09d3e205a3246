"""The embedding: a stored function of a cell's latent `z` and its batch, in two steps.

The geometry gives cells the distances of their decoded values, through a small regression on `z`. In `z`
itself, a faint direction counts as much as that between two lineages.

The correction moves each batch onto the others within soft clusters, from coarse to fine, after Harmony
(Korsunsky et al. 2019). The clusters are stored, so a query is fitted to them and no reference cell moves.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from networkvi.data import Cells, Minibatch
from networkvi.infer._fitted import Fitted, evenly
from networkvi.module import PulledBack

GEOMETRY, CORRECTION = "geometry", "correction"
"""The two groups of `Fitted.extras` that make up the embedding."""
_GATHERED = 1024  # Cells whose shifts are held at once.
_FEW_BATCHES = 16  # Up to here, a product for every batch is quicker than gathering each cell's own.
_N_DECODED = 3000
_N_BATCHES = 4  # Each cell is decoded in this many batches at most.
_N_HINGES = 256
_RIDGE = 0.1
_SD_FLOOR = 0.02  # Keeps a feature that is hardly ever seen from counting as much as a marker.
_POWER = 0.7  # Of each axis' standard deviation. At 1, the first few axes drown the rest.
_WHITENED = 0.25  # The variance of the whitened `z` that is added, as a share of the decoded values'.
_N_CLUSTERS = (3, 10, 30, 100)
_CELLS_PER_CLUSTER = 30
_PRIOR_CELLS = 5.0  # A batch with this many cells in a cluster moves half of the way.
_SURROUNDINGS = 16.0  # The width of the region whose variation guards a cluster, in widths of the cluster.
_GUARD = 0.04  # A shift is halved along a direction that holds this share of the variance within batches.
_LEAST_GUARD = 0.8  # In multiples of the mean share.
_DAMPING, _MIN_SCALE = 30.0, 0.5


class Embedding:
    """Maps `z` to the embedding, with gradients. A step that is not fitted yet is left out."""

    def __init__(
        self, geometry: Mapping[str, Any], correction: Mapping[str, Any], device: torch.device | str = "cpu"
    ) -> None:
        self.geometry, self.correction = tensors(geometry, device), tensors(correction, device)

    @classmethod
    def of(cls, fitted: Fitted, device: str | None = None) -> Self:
        steps = fitted.extras.get(GEOMETRY, {}), fitted.extras.get(CORRECTION, {})
        return cls(*steps, device or fitted.module.device)

    def __call__(self, z: Tensor, batch: Tensor) -> Tensor:
        """The points of cells with these latent values and batch codes, `(n_cells, n_latent)`."""
        points = self.uncorrected(z)
        if not self.correction:
            return points
        shifts, sizes = self.correction["shifts"], self.correction["sizes"].tolist()
        # A batch that was never fitted, such as an untrained query's, has no shift.
        is_fitted, rows = (batch < len(shifts))[:, None], batch.clamp(max=len(shifts) - 1)
        rounds = self.correction["centres"].split(sizes), self.correction["widths"], shifts.split(sizes, 1)
        for centres, width, shift in zip(*rounds, strict=True):
            points = points - is_fitted * local_shift(memberships(points, centres, width), shift, rows)
        return points @ self.correction["damping"]

    def uncorrected(self, z: Tensor) -> Tensor:
        """The points in the decoded geometry, before any batch is moved."""
        if not self.geometry:
            return z
        return basis(z, self.geometry["hinges"]) @ self.geometry["axes"] - self.geometry["centre"]


def basis(z: Tensor, hinges: Tensor) -> Tensor:
    """`z` beside ReLUs of it. The last row of `hinges` holds their offsets."""
    return torch.cat([z, (z @ hinges[:-1] + hinges[-1]).relu()], dim=1)


def memberships(points: Tensor, centres: Tensor, width: Tensor | float) -> Tensor:
    """Each cell's share in each cluster, `(n_cells, n_clusters)`, by a Gaussian kernel."""
    return ((2 * points @ centres.T - centres.square().sum(1)) / width).softmax(1)


def local_shift(shares: Tensor, shifts: Tensor, batch: Tensor) -> Tensor:
    """Each cell's mean, over its clusters, of its batch's shifts, `(n_batches, n_clusters, n_latent)`."""
    chunks = zip(shares.split(_GATHERED), batch.split(_GATHERED), strict=True)
    if len(shifts) <= _FEW_BATCHES:
        return torch.cat([(own @ shifts).take_along_dim(codes[None, :, None], 0)[0] for own, codes in chunks])
    return torch.cat([(own[:, None] @ shifts[codes])[:, 0] for own, codes in chunks])


def tensors(values: Mapping[str, Any], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """A group of `Fitted.extras` as tensors."""
    return {name: torch.as_tensor(value, device=device) for name, value in values.items()}


@torch.inference_mode()
def posterior(fitted: Fitted, batches: Iterable[Minibatch], modality: str | None = None) -> Tensor:
    """Means and variances, `(2, n_cells, n_latent)`: from one modality where cells have it, else joint."""
    with PulledBack(fitted.module).in_use():
        return torch.cat([_moments(fitted, batch, modality).cpu() for batch in batches], dim=1)


@torch.inference_mode()
def embed(
    fitted: Fitted, batches: Iterable[Minibatch], modality: str | None = None, *, sample: bool = False
) -> np.ndarray:
    """The embedding of each cell's posterior mean, or of a draw, `(n_cells, n_latent)`."""
    embedding, chunks = Embedding.of(fitted), []
    with PulledBack(fitted.module).in_use():
        for batch in batches:
            z, variance = _moments(fitted, batch, modality)
            if sample:
                z = z + variance.sqrt() * torch.randn_like(z)
            chunks.append(embedding(z, batch.codes[:, 0].to(z.device)).cpu())
    return torch.cat(chunks).numpy()


def _moments(fitted: Fitted, batch: Minibatch, modality: str | None) -> Tensor:
    found = fitted.module.inference(batch.to(fitted.module.device))
    both = torch.stack([found["qzm"], found["qzv"]])
    if modality is None:
        return both
    only = list(fitted.wirings).index(modality)
    own = torch.stack([found["means"][only], found["log_vars"][only].exp()])
    return torch.where(found["has"][only], own, both)


@torch.no_grad()
def fit_geometry(fitted: Fitted, cells: Cells, positions: np.ndarray) -> dict[str, np.ndarray]:
    """The leading principal components of the decoded values of these cells, as a function of `z`."""
    positions = evenly(positions, _N_DECODED)
    z = torch.cat([fitted.module.inference(batch)["qzm"] for batch in fitted.minibatches(cells, positions)])
    hinges = _hinges(z)
    features = basis(z, hinges)
    mean = features.mean(0)
    covariance = _covariance(features - mean)
    inverse = torch.linalg.inv(covariance + _RIDGE * torch.eye(len(covariance)))
    # The squared distance between two cells' regressed values is a quadratic form in their features.
    metric = torch.zeros_like(covariance)
    for product in _products(fitted, cells, positions, z, features - mean):
        own = inverse @ product @ inverse
        metric += own / (own * covariance).sum().clamp(min=1e-30)  # Each modality counts the same.
    n_latent, own = z.shape[1], covariance[: z.shape[1], : z.shape[1]]
    axes = _principal_axes(metric, covariance, n_latent, _POWER)
    # Decoded values alone draw a trajectory as a thin thread, on which a graph of neighbours falls apart.
    metric = axes @ axes.T
    metric[:n_latent, :n_latent] += _WHITENED / n_latent * torch.linalg.inv(own + 1e-4 * torch.eye(n_latent))
    # The embedding keeps the total variance of z, so that distances in both are of a size.
    axes = (_principal_axes(metric, covariance, n_latent, 1) * own.trace().sqrt()).float()
    return {"hinges": hinges.cpu().numpy(), "axes": axes.numpy(), "centre": (mean.cpu() @ axes).numpy()}


def _hinges(z: Tensor) -> Tensor:
    """Planes halfway between random pairs of cells, so that they cut where the cells are."""
    first, second = torch.from_numpy(np.random.default_rng(0).integers(len(z), size=(2, _N_HINGES)))
    normals = torch.nn.functional.normalize(z[first] - z[second], dim=1)
    return torch.cat([normals.T, -(normals * (z[first] + z[second])).sum(1)[None] / 2])


def _covariance(centred: Tensor) -> Tensor:
    centred = centred.cpu().double()
    return centred.T @ centred / len(centred)


def _principal_axes(metric: Tensor, covariance: Tensor, n_axes: int, power: float) -> Tensor:
    """The leading components under `metric`, their sizes raised to `power`, with a variance of 1 in all."""
    values, vectors = torch.linalg.eigh(metric)
    root = vectors * values.clamp(min=0).sqrt()
    variances, axes = (part.flip(-1)[..., :n_axes] for part in torch.linalg.eigh(root.T @ covariance @ root))
    axes = root @ axes * variances.clamp(min=1e-6) ** ((power - 1) / 2)
    loadings = covariance @ axes
    # An eigenvector's sign is arbitrary, so its largest loading fixes it.
    signs = loadings.gather(0, loadings.abs().argmax(0, keepdim=True)).sign()
    return axes * signs / (axes * loadings).sum().clamp(min=1e-30).sqrt()


def _products(
    fitted: Fitted, cells: Cells, positions: np.ndarray, z: Tensor, features: Tensor
) -> list[Tensor]:
    """For each modality, C Cᵀ for the covariance C of `features` and its standardised decoded values."""
    module, start = fitted.module, 0
    sums = {name: _Sums(features, len(names)) for name, names in fitted.layout.features.items()}
    targets = {name: _batches_with(cells, name, positions) for name in sums}
    for batch in fitted.minibatches(cells, positions):
        rows, start = slice(start, start + batch.n_cells), start + batch.n_cells
        for name, each in sums.items():
            each.cross.addmm_(features[rows].T, _decoded(fitted, name, batch, z[rows], targets[name]))
            if (part := batch.measured.get(name)) is not None:
                seen = module.encoders[name].scaler(part)
                each.observe(seen.T if isinstance(seen, Tensor) else seen.to_dense())
    return [_covariance((each.cross / (each.sd() + _SD_FLOOR)).T) for each in sums.values()]


def _batches_with(cells: Cells, modality: str, positions: np.ndarray) -> list[int]:
    """The largest batches that measured the modality. In the others, its decoder has learned nothing."""
    has = cells.has(modality, positions)
    codes, sizes = np.unique(cells.codes[positions[has] if has.any() else positions, 0], return_counts=True)
    return codes[np.argsort(-sizes, kind="stable")[:_N_BATCHES]].tolist()


def _decoded(fitted: Fitted, modality: str, batch: Minibatch, z: Tensor, targets: list[int]) -> Tensor:
    """What the encoder would read at a typical depth, averaged over batches, with average covariates."""
    decoder, scaler = fitted.module.decoders[modality], fitted.module.encoders[modality].scaler
    # The code after a covariate's last stands for the mean of its categories.
    codes = batch.codes.new_tensor([len(names) for names in fitted.layout.categories]).repeat(len(z), 1)
    total = z.new_zeros(())
    for target in targets:
        codes[:, 0] = target
        total = total + decoder.as_input(decoder.expected(z, codes, 0 * batch.values), scaler)
    return total / len(targets)


class _Sums:
    """Running sums for one modality, so that no table of cells × features is ever held."""

    def __init__(self, features: Tensor, n_features: int) -> None:
        self.cross = features.new_zeros(features.shape[1], n_features)
        self._n_cells, self._moments = 0, features.new_zeros(2, n_features)

    def observe(self, values: Tensor) -> None:
        self._n_cells += len(values)
        self._moments += torch.stack([values.sum(0), values.square().sum(0)])

    def sd(self) -> Tensor:
        mean, square = self._moments / max(self._n_cells, 1)
        return (square - mean.square()).clamp(min=0).sqrt()


def fit_correction(points: Tensor, batch: Tensor, n_batches: int, strength: float) -> dict[str, Any]:
    """Clusters of these cells, and the shift of each batch in each."""
    rounds = []
    most = max(1, len(points.unique(dim=0)) // _CELLS_PER_CLUSTER)
    for n_clusters in _N_CLUSTERS:
        clusters = KMeans(min(n_clusters, most), n_init=1, max_iter=20, random_state=0).fit(points.numpy())
        centres, width = torch.from_numpy(clusters.cluster_centers_), clusters.inertia_ / len(points) + 1e-12
        shares = memberships(points, centres, width)
        targets = shares.T @ points / (shares.sum(0)[:, None] + 1e-12)
        spread = _spread(points, batch, centres, width)
        shifts = _shifts(points, batch, n_batches, shares, targets, spread, strength)
        points = points - local_shift(shares, shifts, batch)
        rounds.append((centres, torch.tensor([width], dtype=points.dtype), targets, spread, shifts))
    names = {"centres": 0, "widths": 0, "targets": 0, "spreads": 0, "shifts": 1}
    stored = {
        name: torch.cat(parts, dim).numpy()
        for (name, dim), parts in zip(names.items(), zip(*rounds, strict=True), strict=True)
    }
    sizes = np.array([len(each[0]) for each in rounds])
    return stored | {"sizes": sizes, "damping": _damping(points, batch, strength).numpy()}


def extend_correction(
    stored: Mapping[str, Any], points: Tensor, batch: Tensor, new: range, strength: float
) -> dict[str, Any]:
    """The same clusters, with shifts for the `new` batches, to which all of these cells belong."""
    known, batch = tensors(stored), batch - new.start
    added = [points.new_zeros(len(new), 0, points.shape[1])]
    parts = (known[name].split(known["sizes"].tolist()) for name in ("centres", "targets", "spreads"))
    for width, centres, targets, spread in zip(known["widths"], *parts, strict=True):
        shares = memberships(points, centres, width)
        # The query's own variation counts too: only it points towards a type that the reference lacks.
        spread = (spread + _spread(points, batch, centres, width)) / 2
        added.append(_shifts(points, batch, len(new), shares, targets, spread, strength))
        points = points - local_shift(shares, added[-1], batch)
    # An earlier query that was never trained has left no rows.
    old = known["shifts"][: new.start]
    old = torch.cat([old, old.new_zeros(new.start - len(old), *old.shape[1:])])
    return {**stored, "shifts": torch.cat([old, torch.cat(added, dim=1)]).numpy()}


def _shifts(
    points: Tensor,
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
    n_cells, sums = _sums(points, batch, n_batches, shares)
    offsets = (sums - n_cells * targets) / (n_cells + _PRIOR_CELLS)
    variances, axes = torch.linalg.eigh(spread)
    # In few dimensions, every direction holds a large share.
    guard = max(_GUARD, _LEAST_GUARD / points.shape[1]) * max(strength, 1)
    kept = min(strength, 1) / (1 + (variances / guard).square())
    return torch.einsum("kde,bke->bkd", axes * kept[:, None] @ axes.mT, offsets)


def _spread(points: Tensor, batch: Tensor, centres: Tensor, width: Tensor | float) -> Tensor:
    """The covariance within batches around each cluster, with a trace of 1."""
    shares = memberships(points, centres, _SURROUNDINGS * width).double()
    points = points.double()
    scatter = torch.stack([(points.T * column) @ points for column in shares.T])
    n_cells, sums = _sums(points, batch, int(batch.max()) + 1, shares)
    scatter -= torch.einsum("bkd,bke->kde", sums / (n_cells + 1e-30), sums)
    return (scatter / (scatter.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-12)).float()


def _sums(points: Tensor, batch: Tensor, n_batches: int, shares: Tensor) -> tuple[Tensor, Tensor]:
    """For each batch and cluster, its number of cells (in a last axis of 1) and the sum of their points."""
    groups = batch.argsort(stable=True).split(batch.bincount(minlength=n_batches).tolist())
    n_cells = torch.stack([shares[cells].sum(0) for cells in groups])
    return n_cells[..., None], torch.stack([shares[cells].T @ points[cells] for cells in groups])


def _damping(points: Tensor, batch: Tensor, strength: float) -> Tensor:
    """A linear map that shortens, by half at most, the directions in which whole batches still differ."""
    points = (points - points.mean(0)).double()
    sums = points.new_zeros(int(batch.max()) + 1, points.shape[1]).index_add(0, batch, points)
    between, axes = torch.linalg.eigh(sums.T @ (sums / batch.bincount().clamp(min=1)[:, None]))
    explained = between.clamp(min=0) / ((points @ axes).square().sum(0) + 1e-12)
    scales = (1 + _DAMPING * min(strength, 1) * explained).rsqrt().clamp(min=_MIN_SCALE)
    return (axes * scales @ axes.T).float()
