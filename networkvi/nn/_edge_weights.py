"""Edge weights that keep unit 0 of every node rising with its inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from networkvi.nn._graph import Graph

_GAIN = 5.0  # Lets edge weights learn at a useful pace under the rate that suits the dense layers.


class EdgeWeights(nn.Module):
    """The weighted edges of a graph whose nodes have several units.

    Unit 0 reads unit 0 alone, through a weight within a factor of e of `strength`. Further units read all
    units through free weights. An edge of negative strength reaches only those.
    """

    base: Tensor
    positive: Tensor

    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        strength: np.ndarray,
        *,
        n_inputs: int,
        n_outputs: int,
        input_units: int,
        output_units: int,
    ) -> None:
        super().__init__()
        unit_in, unit_out = np.divmod(np.arange(max(input_units, output_units) * output_units), output_units)
        is_input = (source < n_inputs)[:, None]
        exists = unit_in < np.where(is_input, input_units, output_units)
        edge, pair = np.nonzero(exists & ((unit_out > 0) | ((unit_in == 0) & (strength > 0)[:, None])))
        after_inputs = n_inputs * input_units + (source - n_inputs) * output_units
        node = np.where(is_input[:, 0], source * input_units, after_inputs)[edge] + unit_in[pair]
        row = target[edge] * output_units + unit_out[pair]
        order = np.lexsort((node, row))
        self.graph = Graph(n_inputs * input_units, n_outputs * output_units, node[order], row[order])

        self.has_free_units = output_units > 1
        positive = torch.tensor(unit_out[pair][order] == 0)
        self.register_buffer("positive", positive, persistent=False)
        self.register_buffer(
            "base", torch.tensor(strength[edge][order], dtype=torch.float32), persistent=False
        )
        self.theta = nn.Parameter(torch.where(positive, 0.0, torch.randn(len(positive)) / _GAIN))

    def forward(self) -> Tensor:
        """The weight of each edge, in the order of `graph`."""
        free = _GAIN * self.theta
        # Bounded, so that training cannot hand a term to one gene, or undo its standardisation.
        factor = free.tanh().exp()
        return self.base * (torch.where(self.positive, factor, free) if self.has_free_units else factor)
