"""Embeddings of covariates that a query can extend without moving the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class CategoryTable(nn.Module):
    """One row per category, in blocks: the reference's, then one for each query that brought new categories.

    A block is a parameter of its own, so freezing it is exact, whatever the optimiser does.
    """

    def __init__(self, blocks: Sequence[int], width: int, *, std: float = 0.0) -> None:
        super().__init__()
        self.blocks = nn.ParameterList(torch.randn(size, width) * std for size in blocks)

    def forward(self, codes: Tensor) -> Tensor:
        """The rows of these categories, `(n_cells, width)`."""
        table = self.blocks[0] if len(self.blocks) == 1 else torch.cat(list(self.blocks))
        return table.index_select(0, codes)


class CovariateTokens(nn.Module):
    """One vector per covariate and cell: a table for each categorical one, a direction for each continuous one."""

    def __init__(
        self, categories: Sequence[Sequence[int]], n_continuous: int, width: int, *, std: float
    ) -> None:
        super().__init__()
        self.tables = nn.ModuleList(CategoryTable(blocks, width, std=std) for blocks in categories)
        self.directions = nn.Parameter(torch.randn(n_continuous, width) * std) if n_continuous else None

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        """Map `(n_cells, n_categorical)` and `(n_cells, n_continuous)` to `(n_cells, n_covariates, width)`."""
        tokens = torch.stack([table(codes[:, column]) for column, table in enumerate(self.tables)], dim=1)
        if self.directions is None:
            return tokens
        return torch.cat([tokens, values[:, :, None] * self.directions], dim=1)
