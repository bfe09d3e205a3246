"""Term-specific attention to covariates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from networkvi.nn._covariates import CovariateTokens

_WIDTH = 8
_GAIN = 5.0  # A term's own parameters see few updates' worth of signal; this matches the edges' pace.
_MAX_SHIFT = 3.0  # In standard deviations. Bounded values leave the weight to carry an effect's size.
_PRICE = 0.1  # Paid per unit of attention, so that a covariate which explains nothing gets none.


class CovariateAttention(nn.Module):
    """Each term attends to one token per covariate, or to none, to predict its own value from them."""

    def __init__(self, n_terms: int, categories: Sequence[Sequence[int]], n_continuous: int) -> None:
        super().__init__()
        n_covariates = len(categories) + n_continuous
        self.keys = CovariateTokens(categories, n_continuous, _WIDTH, std=0.1)
        self.values = CovariateTokens(categories, n_continuous, _WIDTH, std=0.5)
        self.query = nn.Parameter(torch.zeros(n_terms, _WIDTH))
        self.preference = nn.Parameter(torch.zeros(n_covariates, n_terms, 1))
        self.reader = nn.Parameter(torch.zeros(n_covariates, n_terms, _WIDTH))

    def weights(self, codes: Tensor, values: Tensor) -> Tensor:
        """Attention, `(n_covariates, n_terms, n_cells)`. What is short of 1 goes to no covariate."""
        scores = self.query @ self.keys(codes, values).permute(1, 2, 0) + _GAIN * self.preference - 2
        return torch.cat([scores, torch.zeros_like(scores[:1])]).softmax(0)[:-1]

    def forward(self, terms: Tensor, codes: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The part of `terms`, `(n_terms, n_cells)`, that covariates predict, and each cell's loss for it.

        Only that loss trains this layer. Were the likelihood to train it too, a weight would no longer say
        how much of a term its covariate explains.
        """
        weights = self.weights(codes, values)
        shifts = torch.tanh(_GAIN * self.reader @ self.values(codes, values).permute(1, 2, 0))
        predicted = _MAX_SHIFT * (weights * shifts).sum(0)
        loss = (terms.detach() - predicted).square() + _PRICE * weights.sum(0)
        return predicted.detach(), loss.sum(0)
