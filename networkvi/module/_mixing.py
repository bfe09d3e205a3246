"""One posterior from those of several modalities, and penalties that mix modalities and batches."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

_WIDTH = 64
_MODALITY_DROPOUT = 0.3  # Teaches each encoder to stand in for the others, as imputation needs.
_ALIGNMENT_WEIGHT = 0.1  # At full weight, the posteriors widen until they agree, and lose detail.


class Mixer(nn.Module):
    """Mixes Gaussian posteriors. Inputs are `(n_modalities, n_cells, n_latent)`; `has` ends in 1.

    Under `"auto"`, a sparse modality follows: the others are averaged, and it is a further expert in a
    product with them. Its variance is taught to cover its error, so it counts for as much as it tells.
    """

    follows: Tensor

    def __init__(self, kind: str, is_sparse: Sequence[bool], n_latent: int) -> None:
        super().__init__()
        n_modalities = len(is_sparse)
        self.has_followers = kind == "auto" and any(is_sparse) and not all(is_sparse)
        self.kind = kind if n_modalities > 1 and kind != "auto" else "mean"
        follows = torch.tensor(is_sparse)[:, None, None] & self.has_followers
        self.register_buffer("follows", follows, persistent=False)
        if self.kind in ("gate", "weighted"):
            self.preference = nn.Parameter(torch.zeros(n_modalities, 1, 1))
        if self.kind == "gate":
            self.gate = nn.Parameter(torch.zeros(n_modalities, 2 * n_latent, 1))

    def forward(self, means: Tensor, log_vars: Tensor, has: Tensor) -> tuple[Tensor, Tensor]:
        """The joint mean and log variance. A cell with no modality gets the prior."""
        if not self.has_followers:
            return self._mixed(self.kind, means, log_vars, has)
        leads = has & ~self.follows
        mean, log_var = self._mixed("mean", means, log_vars, leads)
        experts = (mean, means), (log_var, log_vars), (leads.any(0), has & self.follows)
        return self._mixed("product", *(torch.cat([first[None], rest]) for first, rest in experts))

    def kept(self, has: Tensor) -> Tensor:
        """For training, hide some of each cell's modalities, but never all of those that lead."""
        kept = has & (torch.rand(has.shape, device=has.device) > _MODALITY_DROPOUT)
        leads = has & ~self.follows
        return torch.where((kept & leads).any(0), kept, torch.where(leads.any(0), kept | leads, has))

    def penalty(self, kind: str, means: Tensor, log_vars: Tensor, has: Tensor) -> Tensor:
        """Each cell's penalty for the differences between its modalities."""
        if kind != "jeffreys" or not self.has_followers:
            return _ALIGNMENT_WEIGHT * misalignment(kind, means, log_vars, has)
        # Followers are drawn to the joint posterior, by its divergence from theirs, and draw nothing back.
        mean, log_var = (part.detach() for part in self(means, log_vars, has))
        ratio = log_var - log_vars
        each = 0.5 * (ratio.exp() - ratio - 1 + (means - mean).square() * (-log_vars).exp())
        leaders = _ALIGNMENT_WEIGHT * misalignment(kind, means, log_vars, has & ~self.follows)
        return leaders + (each * (has & self.follows)).sum((0, 2))

    def _mixed(self, kind: str, means: Tensor, log_vars: Tensor, has: Tensor) -> tuple[Tensor, Tensor]:
        if kind == "mean":
            weights = has.to(means.dtype) / has.sum(0).clamp(min=1)
        else:
            scores = -log_vars if kind == "product" else self.preference
            if kind == "gate":
                scores = scores + torch.cat([means, log_vars], dim=-1) @ self.gate
            scores = torch.where(has, scores, -1e4)
            weights = scores.softmax(0) * has
        mean, is_seen = (weights * means).sum(0), has.any(0)
        if kind == "product":
            return mean, -scores.logsumexp(0) * is_seen
        return mean, ((weights * log_vars.exp()).sum(0) + ~is_seen).log()


def misalignment(kind: str, means: Tensor, log_vars: Tensor, has: Tensor) -> Tensor:
    """Each cell's penalty, summed over the pairs of modalities."""
    penalties = []
    centres, spreads, precisions = means.unbind(), log_vars.unbind(), (-log_vars).exp().unbind()
    for a, b in combinations(range(len(means)), 2):
        if kind == "jeffreys":
            gap, ratio = centres[a] - centres[b], spreads[a] - spreads[b]
            each = ratio.cosh().addcmul(gap * gap, precisions[a] + precisions[b], value=0.5)
            penalties.append(((each - 1) * (has[a] & has[b])).sum(-1))
        else:
            distance = _squared_mmd(centres[a], centres[b], has[a, :, 0], has[b, :, 0])
            penalties.append(distance.expand(means.shape[1]))
    return sum(penalties[1:], penalties[0])


def _squared_mmd(x: Tensor, y: Tensor, has_x: Tensor, has_y: Tensor) -> Tensor:
    """Compares the two sets as wholes, so that it also aligns cells that have only one of the modalities."""
    points = torch.cat([x, y])
    norms = points.square().sum(1)
    distance = (norms[:, None] + norms - 2 * points @ points.T).clamp(min=0) / x.shape[1]
    similarity = sum(torch.exp(-distance / width) for width in (0.25, 1.0, 4.0))
    signs = torch.cat([has_x / has_x.sum().clamp(min=1), -1.0 * has_y / has_y.sum().clamp(min=1)]).to(x.dtype)
    # Scaled by the latent size, to weigh about as much as the Jeffreys divergence.
    return x.shape[1] * (signs @ similarity @ signs) * (has_x.any() & has_y.any())


class Adversary(nn.Module):
    """A classifier of batches that the encoders learn to fool.

    Both players' losses are one value, so that one optimiser and one backward pass train them.
    """

    def __init__(self, n_latent: int, n_batches: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(n_latent, _WIDTH), nn.Linear(_WIDTH, n_batches)

    def forward(self, z: Tensor, batch: Tensor, weight: Tensor | float) -> Tensor:
        """Each cell's loss: the classifier's for its batch, plus `weight` times the encoder's."""
        weights = self.first.weight, self.first.bias, self.last.weight, self.last.bias
        with torch.autocast(z.device.type, enabled=False):
            return _BothLosses.apply(z, *weights, batch, weight)


class _BothLosses(torch.autograd.Function):
    """One pass through the classifier. It learns the cell's batch, and `z` learns to look like the others."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, *given: Any) -> Tensor:
        first, first_bias, last, last_bias, batch, weight = given
        hidden = linear(z, first, first_bias).relu_()
        log_p = linear(hidden, last, last_bias).log_softmax(1)
        own = torch.zeros_like(log_p).scatter_(1, batch[:, None], 1.0)
        others, chances = (1 - own) * (weight / (len(last) - 1)), log_p.exp()
        ctx.save_for_backward(z, first, last, hidden, torch.stack([chances - own, chances * weight - others]))
        return -(log_p * (own + others)).sum(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, first, last, hidden, d_logits = ctx.saved_tensors
        d_logits = d_logits * grad[:, None]
        to_learn, to_fool = (d_logits @ last).mul_(hidden.sign())
        for_last = d_logits[0].T @ hidden, d_logits[0].sum(0)
        return to_fool @ first, to_learn.T @ z, to_learn.sum(0), *for_last, None, None
