"""What the VAE takes: each modality's counts, and the cells' covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from networkvi.nn import SparseRows


@dataclass
class Measured:
    """One modality's share of a minibatch.

    Sparse `counts` have a row for each cell that has the modality, and `cells` holds their rising positions.
    Dense `counts`, as in a tile, have a row for every cell, and `cells` is true for those that have it. In
    both, `None` means all. `mask` is true for the features that were measured, `(1 or n_rows, n_features)`;
    `None` means all. A masked count is zero.
    """

    counts: SparseRows | Tensor
    cells: Tensor | None = None
    mask: Tensor | None = None

    @cached_property
    def dense(self) -> Tensor:
        """The counts as one tensor, which is kept. It is for proteins, which are few and have few zeros."""
        return self.counts.to_dense()

    def take(self, per_cell: Tensor) -> Tensor:
        """The rows of a whole minibatch's tensor that belong to the rows of `counts`."""
        if self.cells is None or isinstance(self.counts, Tensor):
            return per_cell
        return per_cell.index_select(0, self.cells)

    def spread(self, rows: Tensor, n_cells: int, fill: float = False) -> Tensor:
        """The inverse of :meth:`take`, with `fill` for the cells that lack the modality."""
        if self.cells is None:
            return rows
        if isinstance(self.counts, Tensor):
            return torch.where(self.cells.view(n_cells, *[1] * (rows.ndim - 1)), rows, fill)
        return rows.new_full((n_cells, *rows.shape[1:]), fill).index_copy(0, self.cells, rows)

    def narrow(self, start: int, stop: int) -> Self | None:
        """The part that lies within these positions of the minibatch, if any."""
        first, last, cells = start, stop, None
        if self.cells is not None and isinstance(self.counts, Tensor):
            cells = self.cells[start:stop]
        elif self.cells is not None:
            first, last = torch.searchsorted(self.cells, self.cells.new_tensor([start, stop])).tolist()
            cells = None if last - first == stop - start else self.cells[first:last] - start
        mask = self.mask if self.mask is None or len(self.mask) == 1 else self.mask[first:last]
        return type(self)(self.counts[first:last], cells, mask) if last > first else None

    def chunks(self, size: int) -> Iterator[Self]:
        """Its rows, `size` at a time, with no place in any minibatch."""
        rows, n_rows = replace(self, cells=None), len(self.counts)
        for start in range(0, n_rows, size):
            part = rows.narrow(start, min(start + size, n_rows))
            assert part is not None
            yield part


@dataclass
class Minibatch:
    """Cells with their covariates. A modality that none of them has may be left out of `measured`.

    `codes` is `(n_cells, n_categorical)`, with the batch first; `values` is `(n_cells, n_continuous)`.
    A tile is a minibatch of fixed shape: its counts are dense, and a short one is filled up with cells whose
    `weights` are zero.
    """

    measured: dict[str, Measured]
    codes: Tensor
    values: Tensor
    weights: Tensor | None = None

    @property
    def n_cells(self) -> int:
        return len(self.codes)

    @property
    def is_tile(self) -> bool:
        return self.weights is not None

    def narrow(self, start: int, stop: int) -> Self:
        """The cells from `start` to `stop`. For sparse counts, call it on the host: it reads indices."""
        parts = {name: part.narrow(start, stop) for name, part in self.measured.items()}
        kept = {name: part for name, part in parts.items() if part is not None}
        weights = None if self.weights is None else self.weights[start:stop]
        return type(self)(kept, self.codes[start:stop], self.values[start:stop], weights)

    def to(self, device: torch.device | str | int, non_blocking: bool = True) -> Self:
        """A copy on `device`. Of sparse counts, only those above zero travel."""

        def move(value: Any) -> Any:
            if isinstance(value, SparseRows):
                return SparseRows(
                    move(value.indptr), move(value.feature), move(value.values), value.n_features
                )
            if value is None:
                return None
            return value.to(device, non_blocking=non_blocking and value.device.type == "cpu")

        measured = {
            name: Measured(move(part.counts), move(part.cells), move(part.mask))
            for name, part in self.measured.items()
        }
        return type(self)(measured, move(self.codes), move(self.values), move(self.weights))
