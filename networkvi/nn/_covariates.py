"""Embeddings of covariates that a query can extend without moving the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from networkvi.nn._backend import has_fixed_shapes

_LARGE = 256  # Past this many categories, a minibatch reads too few rows to touch them all.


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
        if not self.is_large or has_fixed_shapes():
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

    def shift(self, base: Tensor, scale: float, codes: Tensor) -> Tensor:
        """`base + scale * self(codes)`, worked out on the categories or on the cells, whichever are fewer."""
        if self.is_large:
            return torch.add(base, self(codes), alpha=scale)
        return torch.add(base, self.rows(), alpha=scale).index_select(0, codes)

    def rows(self) -> Tensor:
        """The whole table, `(n_categories + 1, width)`. Tiles are for training, and so need no last row."""
        if has_fixed_shapes():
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
