"""Embeddings of covariates that a query can extend without moving the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class CategoryTable(nn.Module):
    """One row per category, in blocks: the reference's, then one for each query that brought new categories.

    A block is a parameter of its own, so freezing it is exact, whatever the optimiser does. The code after
    the last is for an unknown category, which gets the mean of the reference's rows.
    """

    def __init__(self, blocks: Sequence[int], width: int, *, std: float = 0.0) -> None:
        super().__init__()
        self.blocks = nn.ParameterList(torch.randn(size, width) * std for size in blocks)

    def forward(self, codes: Tensor) -> Tensor:
        """The rows of these categories, `(n_cells, width)`."""
        return self.rows().index_select(0, codes)

    def rows(self) -> Tensor:
        """The whole table, `(n_categories + 1, width)`."""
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
