"""Starting encoders at their principal components, so that training has little left to do in wide layers."""

import math
from collections.abc import Mapping
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from networkvi.data import Cells, Minibatch, evenly, fit_components, project_depth_free
from networkvi.module import Encoder, NetworkVAE

_SAMPLE = 2048
_GAIN = 3.0  # Times the size of random weights, so that Adam's first steps do not wash the start out.
_QUIET = 0.1  # Shrinks the decoders' random output weights, whose gradients would do the same.
_N_STEPS = 15
_RIDGE = 0.3  # Of the hidden units' mean variance.
_FIRST_SD = 1.5  # Of the first latent dimension. Later ones fall with the root of their component's.


@torch.no_grad()
def start_at_components(module: NetworkVAE, cells: Cells, measured: Mapping[str, np.ndarray]) -> None:
    """Let each encoder read its modality's components, and give the joint ones as its mean.

    Peaks read components already, and bridges set the means themselves.
    """
    names = [name for name, encoder in module.encoders.items() if not encoder.is_held]
    axes = {}
    for name in names:
        encoder = module.encoders[name]
        axes[name] = torch.from_numpy(fit_components(encoder.scaler, cells, name, measured[name]).axes)
        _read(encoder, axes[name])
        for layer in module.decoders[name].children():
            if isinstance(layer, nn.Linear) and layer is not module.decoders[name].first:
                layer.weight.mul_(_QUIET)
    if not names or module.bridges:
        return
    paired = reduce(np.intersect1d, (measured[name] for name in names))
    if len(paired) > module.architecture.n_hidden:
        _fit_means(module, cells.read(evenly(paired, _SAMPLE)), axes)


def _read(encoder: Encoder, axes: Tensor) -> None:
    """Point the first columns of the layers that read features along these axes, if all are linear."""
    if encoder.terms is not None and not encoder.terms.is_linear:
        return
    factor = math.inf
    if encoder.genes is not None:
        factor = _fill(encoder.read_nodes, _least_squares(encoder, axes), factor)
    else:
        # No layer mixes a dense encoder's units, and its ReLU would keep only half of each component.
        axes = axes @ torch.randn(axes.shape[1], encoder.head.in_features)
    if encoder.programs is not None:
        # A few genes that no term has must not outweigh the rest.
        is_rest = len(encoder.programs.columns) < len(axes)
        _fill(encoder.programs.weight, axes[encoder.programs.columns], factor if is_rest else math.inf)


def _fill(weight: Tensor, columns: Tensor, most: float) -> float:
    """Write these columns into random weights, scaled by the factor that is returned."""
    columns = columns[:, : weight.shape[1]]
    if not columns.any():
        return most
    factor = min(most, _GAIN * float(weight.square().mean() / columns.square().mean()) ** 0.5)
    weight[:, : columns.shape[1]] = factor * columns
    return factor


def _least_squares(encoder: Encoder, axes: Tensor) -> Tensor:
    """The read-out of the nodes that comes nearest to these axes, by conjugate gradients.

    Plain loadings on the nodes would favour the genes that are in many terms.
    """

    def nodes(features: Tensor) -> Tensor:
        assert encoder.genes is not None
        genes = encoder.genes.encode(features)
        return genes if encoder.terms is None else encoder.terms.encode(genes)

    residual = direction = nodes(axes)
    solution, error = torch.zeros_like(residual), residual.square().sum(0)
    floor = 1e-6 * error  # Past it, rounding errors would grow.
    for _ in range(_N_STEPS):
        pulled = encoder.pull_back(direction)
        step = torch.where(error > floor, error / (pulled.square().sum(0) + 1e-30), 0)
        solution, residual = solution + step * direction, residual - step * nodes(pulled)
        before, error = error, residual.square().sum(0)
        direction = residual + error / (before + 1e-30) * direction
    return solution


def _fit_means(module: NetworkVAE, batch: Minibatch, axes: Mapping[str, Tensor]) -> None:
    """Regress the joint components of these cells, within their batches, on each encoder's hidden layer."""
    parts, scores = {name: batch.measured[name] for name in axes}, []
    for name, part in parts.items():
        scaler = module.encoders[name].scaler
        scores.append(project_depth_free(scaler, part, scaler(part), axes[name]))
    joint = torch.cat(scores, dim=1)
    _, codes, sizes = batch.codes[:, 0].unique(return_inverse=True, return_counts=True)
    means = joint.new_zeros(len(sizes), joint.shape[1]).index_add(0, codes, joint) / sizes[:, None]
    left, spreads, _ = torch.linalg.svd(joint - means[codes], full_matrices=False)
    target = left * _FIRST_SD * (len(left) * spreads / (spreads[0] + 1e-30)).sqrt()
    target = target[:, : module.architecture.n_latent]
    for name, part in parts.items():
        encoder = module.encoders[name]
        hidden = encoder.norm(encoder.hidden(part, batch.codes, batch.values)[0]).relu()
        centred = hidden - hidden.mean(0)
        scatter = centred.T @ centred
        scatter.diagonal().add_(_RIDGE * scatter.diagonal().mean() + 1e-6)
        weight = torch.linalg.solve(scatter, centred.T @ target)
        encoder.head.weight[: target.shape[1]] = weight.T
        encoder.head.bias[: target.shape[1]] = -hidden.mean(0) @ weight
