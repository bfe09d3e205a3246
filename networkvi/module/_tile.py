"""A minibatch of fixed shape: dense counts of every cell in every modality, with weights for what is real."""

from dataclasses import dataclass

import torch
from torch import Tensor

from networkvi.module._minibatch import Measured


@dataclass
class Tiled:
    """One modality's share of a tile. It stands in for :class:`Measured`.

    `counts` is `(n_cells, n_features)`. `has` is true for the cells that have the modality; `None` means all.
    """

    counts: Tensor
    has: Tensor | None = None
    mask: Tensor | None = None

    def take(self, per_cell: Tensor) -> Tensor:
        return per_cell

    def spread(self, rows: Tensor, n_cells: int) -> Tensor:
        """These rows, with zero for the cells that lack the modality."""
        if self.has is None:
            return rows
        return torch.where(self.has.view(n_cells, *[1] * (rows.ndim - 1)), rows, False)


@dataclass
class Tile:
    """Stands in for :class:`Minibatch`. A short one is filled up with cells whose `weights` are zero."""

    measured: dict[str, Tiled]
    codes: Tensor
    values: Tensor
    weights: Tensor

    @property
    def n_cells(self) -> int:
        return len(self.codes)


Part = Measured | Tiled
