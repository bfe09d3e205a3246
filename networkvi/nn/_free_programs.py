"""Free programs: a dense layer over the features that the ontology would lose."""

import numpy as np
import torch
from torch import Tensor, nn

from networkvi.nn._backend import backend
from networkvi.nn._sparse_rows import SparseRows


class FreePrograms(nn.Module):
    """Weighted sums, of any sign, of the features listed in `columns`."""

    columns: Tensor
    slot: Tensor

    def __init__(self, n_features: int, columns: np.ndarray, n_programs: int) -> None:
        super().__init__()
        slot = np.full(n_features, -1)
        slot[columns] = np.arange(len(columns))
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("slot", torch.tensor(slot, dtype=torch.int64), persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), n_programs) / (3 * len(columns)) ** 0.5)

    def forward(self, features: Tensor | SparseRows, centre: Tensor) -> Tensor:
        """Map `(n_features, n_cells)`, or a sparse minibatch, less `centre` to `(n_cells, n_programs)`."""
        if isinstance(features, SparseRows):
            return backend(self.weight, features.values).project(self.weight, features, centre, self)
        return (features - centre[:, None]).index_select(0, self.columns).T @ self.weight
