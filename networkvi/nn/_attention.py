"""Term-specific attention to covariates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from networkvi.nn._covariates import CovariateTokens

_WIDTH = 16
_FULL_SHIFT = 4.0  # What a weight of 1 stands for, in standard deviations of the term.
_PRICE = 0.2  # Paid per unit of attention, so that a covariate which explains nothing gets none.
_PACE = 10.0  # Lets learned statistics keep up with terms, whose mean and scale drift as their edges learn.
_MIN_SD = 0.1


class CovariateAttention(nn.Module):
    """Each term attends to one token per covariate, or to none, to predict its own value from them.

    A score is a term's query times a token. Its size, normalised, is the weight, and its sign is the value.
    With free values a small weight could carry a large shift, and weights would say little.
    """

    def __init__(self, n_terms: int, categories: Sequence[Sequence[int]], n_continuous: int) -> None:
        super().__init__()
        self.keys = CovariateTokens(categories, n_continuous, _WIDTH, std=0.15)
        self.query = nn.Parameter(torch.zeros(len(categories) + n_continuous, n_terms, _WIDTH))
        self.frequencies = nn.ParameterList(torch.zeros(blocks[0]) for blocks in categories)
        self.mean = nn.Parameter(torch.zeros(n_terms, 1))
        self.log_sd = nn.Parameter(torch.full((n_terms, 1), -0.6 / _PACE))

    def weights(self, codes: Tensor, values: Tensor) -> Tensor:
        """Attention, `(n_covariates, n_terms, n_cells)`. What is short of 1 goes to no covariate."""
        sizes = self._scores(codes, values).abs()
        return sizes / (1 + sizes.sum(0))

    def forward(self, terms: Tensor, codes: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The part of `terms`, `(n_terms, n_cells)`, that covariates predict, and each cell's loss for it.

        Only that loss trains this layer. Were the likelihood to train it too, a weight would no longer say
        how much of a term its covariate explains.
        """
        scores = self._scores(codes, values)
        unattended = 1 / (1 + scores.abs().sum(0))
        shift = _FULL_SHIFT * unattended * scores.sum(0)
        sd = _MIN_SD + (_PACE * self.log_sd).exp()
        centred = terms.detach() - _PACE * self.mean
        error = ((centred / sd).detach() - shift).square() + _PRICE * (1 - unattended)
        # The term's mean and spread, and the categories' frequencies, are parameters with their own losses:
        # unlike running statistics, those need no care on several devices or in a frozen model.
        square = centred.square()
        loss = (error + square + square.detach() / sd.square() + 2 * sd.log()).sum(0)
        for logits, code in zip(self.frequencies, codes.T, strict=True):
            is_known = code < len(logits)
            loss = loss - is_known * (_PACE * logits).log_softmax(0)[code * is_known]
        return (sd * shift).detach(), loss

    def _scores(self, codes: Tensor, values: Tensor) -> Tensor:
        # Tokens are centred on the reference's cells, so that no covariate is blamed for a drifting mean.
        centres = [
            (_PACE * logits.detach()).softmax(0) @ table(torch.arange(len(logits), device=logits.device))
            for logits, table in zip(self.frequencies, self.keys.tables, strict=True)
        ]
        centre = nn.functional.pad(torch.stack(centres), (0, 0, 0, values.shape[1]))
        return self.query @ (self.keys(codes, values) - centre).permute(1, 2, 0)
