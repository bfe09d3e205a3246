"""Embeddings of covariates, which a query can extend without moving the reference, and attention to them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from networkvi.nn import _backend as backend

_LARGE = 256  # Past this many categories, a minibatch reads too few rows to touch them all.
_WIDTH = 16
_FULL_SHIFT = 4.0  # What a weight of 1 stands for, in standard deviations of the term.
_PRICE = 0.2  # Paid per unit of attention, so that a covariate which explains nothing gets none.
_PACE = 10.0  # Lets learned statistics keep up with terms, whose mean and scale drift as their edges learn.
_MIN_SD = 0.1


class CategoryTable(nn.Module):
    """One row per category, in blocks: the reference's, then one for each query that brought new categories.

    A block is a parameter of its own, so freezing it is exact, whatever the optimiser does. The code after
    the last is for an unknown category, which gets the mean of the reference's rows.
    """

    def __init__(self, blocks: Sequence[int], width: int, *, std: float = 0.0) -> None:
        super().__init__()
        self.blocks = nn.ParameterList(torch.randn(size, width) * std for size in blocks)
        self.is_large = sum(blocks) > _LARGE
        self.sparse = False
        """Whether gradients are sparse. Training turns this on for a large table."""

    def forward(self, codes: Tensor) -> Tensor:
        """The rows of these categories, `(n_cells, width)`."""
        # Picking rows makes shapes that depend on values, which a GPU would wait for.
        if not (self.sparse or (self.is_large and backend.uses_numba(self.blocks[0]))):
            return self.rows().index_select(0, codes)
        found, first = self.blocks[0].new_zeros(len(codes), self.blocks[0].shape[1]), 0
        for block in self.blocks:
            (cells,) = ((codes >= first) & (codes < first + len(block))).nonzero(as_tuple=True)
            rows = embedding(codes[cells] - first, block, sparse=self.sparse)
            if len(self.blocks) == 1 and len(cells) == len(codes):
                return rows
            found, first = found.index_copy(0, cells, rows), first + len(block)
        unknown = codes[:, None] == first
        return torch.where(unknown, self.blocks[0].mean(0), found) if unknown.any() else found

    def shifted(self, base: Tensor, scale: float, codes: Tensor) -> tuple[Tensor, Tensor]:
        """`base + scale * self(codes)` as a table of the categories or of the cells, and each cell's row."""
        if self.is_large:
            return torch.add(base, self(codes), alpha=scale), torch.arange(len(codes), device=codes.device)
        return torch.add(base, self.rows(), alpha=scale), codes

    def rows(self) -> Tensor:
        """The whole table, `(n_categories + 1, width)`. Training has no unknown category, and no last row."""
        if self.training:
            return self.blocks[0] if len(self.blocks) == 1 else torch.cat([*self.blocks])
        return torch.cat([*self.blocks, self.blocks[0].mean(0, keepdim=True)])


class CovariateTokens(nn.Module):
    """One vector per covariate and cell: from a table if it is categorical, else along a direction."""

    def __init__(
        self, categories: Sequence[Sequence[int]], n_continuous: int, width: int, *, std: float
    ) -> None:
        super().__init__()
        self.tables = nn.ModuleList(CategoryTable(blocks, width, std=std) for blocks in categories)
        self.directions = nn.Parameter(torch.randn(n_continuous, width) * std) if n_continuous else None

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        """Map categorical and continuous columns to `(n_cells, n_covariates, width)`."""
        tokens = torch.stack([table(codes[:, column]) for column, table in enumerate(self.tables)], dim=1)
        if self.directions is None:
            return tokens
        return torch.cat([tokens, values[:, :, None] * self.directions], dim=1)

    def total(self, codes: Tensor, values: Tensor) -> Tensor:
        """The sum of a cell's tokens, `(n_cells, width)`."""
        first, *rest = (table(codes[:, column]) for column, table in enumerate(self.tables))
        return sum(rest, first if self.directions is None else first.addmm(values, self.directions))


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
