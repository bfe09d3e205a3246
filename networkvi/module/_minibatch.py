"""What the VAE takes: sparse counts of the cells that each modality measured, and covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from networkvi.nn import SparseRows


@dataclass
class Measured:
    """One modality's share of a minibatch.

    `cells` holds the rising positions of its rows in the minibatch; `None` means all. `mask` is true for
    the features that were measured, `(1 or n_rows, n_features)`; `None` means all. No masked count is stored.
    """

    counts: SparseRows
    cells: Tensor | None = None
    mask: Tensor | None = None

    def take(self, per_cell: Tensor) -> Tensor:
        """The rows of a whole minibatch's tensor that belong to these cells."""
        return per_cell if self.cells is None else per_cell.index_select(0, self.cells)

    def spread(self, rows: Tensor, n_cells: int, fill: float = 0.0) -> Tensor:
        """The inverse of :meth:`take`, with `fill` for the other cells."""
        if self.cells is None:
            return rows
        return rows.new_full((n_cells, *rows.shape[1:]), fill).index_copy(0, self.cells, rows)

    def narrow(self, start: int, stop: int) -> Self | None:
        """The part that lies within these positions of the minibatch, if any."""
        first, last, cells = start, stop, None
        if self.cells is not None:
            first, last = torch.searchsorted(self.cells, self.cells.new_tensor([start, stop])).tolist()
            cells = None if last - first == stop - start else self.cells[first:last] - start
        mask = self.mask if self.mask is None or len(self.mask) == 1 else self.mask[first:last]
        return type(self)(self.counts.narrow(first, last), cells, mask) if last > first else None

    def chunks(self, size: int) -> Iterator[Self]:
        """Its rows, `size` at a time, with no place in any minibatch."""
        rows, n_rows = replace(self, cells=None), self.counts.n_cells
        for start in range(0, n_rows, size):
            if (part := rows.narrow(start, min(start + size, n_rows))) is not None:
                yield part


@dataclass
class Minibatch:
    """Cells with their covariates. A modality that none of them has is left out of `measured`.

    `codes` is `(n_cells, n_categorical)`, with the batch first; `values` is `(n_cells, n_continuous)`.
    """

    measured: dict[str, Measured]
    codes: Tensor
    values: Tensor

    @property
    def n_cells(self) -> int:
        return len(self.codes)

    def narrow(self, start: int, stop: int) -> Self:
        """The cells from `start` to `stop`. Call it on the host: it reads index tensors."""
        parts = {name: part.narrow(start, stop) for name, part in self.measured.items()}
        kept = {name: part for name, part in parts.items() if part is not None}
        return type(self)(kept, self.codes[start:stop], self.values[start:stop])

    def to(self, device: torch.device | str | int, non_blocking: bool = True) -> Self:
        """A copy on `device`. Only the non-zero counts travel."""

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=non_blocking and tensor.device.type == "cpu")

        def move_part(part: Measured) -> Measured:
            rows = part.counts
            counts = SparseRows(move(rows.indptr), move(rows.feature), move(rows.values), rows.n_features)
            return Measured(counts, *(None if t is None else move(t) for t in (part.cells, part.mask)))

        measured = {name: move_part(part) for name, part in self.measured.items()}
        return type(self)(measured, move(self.codes), move(self.values))
