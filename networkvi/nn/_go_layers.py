"""Genes to ontology terms."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from networkvi.nn._edge_weights import EdgeWeights
from networkvi.nn._plain import levels

SLOPE = 0.2
_MIN_VARIANCE = 0.01  # Keeps a term of barely detected genes from being scaled up into noise.


class GOLayers(nn.Module):
    """Every term of an ontology as a node that reads its child terms and its own genes.

    Unit 0 of a term rises with unit 0 of its genes and has a zero Jacobian for every other gene. Each unit is
    standardised with fixed statistics, so a cell's result never depends on the other cells of its minibatch.
    :meth:`calibrate` sets them; otherwise the first training minibatch does.

    Parameters
    ----------
    n_genes
        The number of input genes.
    edge_source
        The node that each edge leaves: `g` for gene `g`, `n_genes + t` for term `t`.
    edge_target
        The term that each edge enters. Number terms so that children come before their parents.
    gene_units
        Input units per gene.
    term_units
        Output units per term.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        n_genes: int,
        edge_source: ArrayLike,
        edge_target: ArrayLike,
        *,
        gene_units: int = 1,
        term_units: int = 1,
    ) -> None:
        super().__init__()
        source, target = np.asarray(edge_source, dtype=np.int64), np.asarray(edge_target, dtype=np.int64)
        if source.ndim != 1 or source.shape != target.shape or not len(source):
            raise ValueError("edge_source and edge_target must be non-empty lists of the same length.")
        if min(source.min(), target.min()) < 0 or (source >= n_genes + target).any():
            raise ValueError(
                "An edge must run from a gene or an earlier term: number children before parents."
            )
        if min(gene_units, term_units) < 1:
            raise ValueError("gene_units and term_units must be at least 1.")
        self.n_terms, self.term_units = int(target.max()) + 1, term_units
        target, source = np.divmod(
            np.unique(target * (n_genes + self.n_terms) + source), n_genes + self.n_terms
        )

        below = [1 << gene for gene in range(n_genes)] + [0] * self.n_terms
        for child, term in zip(source.tolist(), target.tolist(), strict=True):
            below[n_genes + term] |= below[child]
        size = np.array([genes.bit_count() for genes in below])[source]
        strength = np.sqrt(size / np.maximum(np.bincount(target, size), 1)[target])
        self.edges = EdgeWeights(
            source,
            target,
            strength,
            n_inputs=n_genes,
            n_outputs=self.n_terms,
            input_units=gene_units,
            output_units=term_units,
        )
        graph = self.edges.graph
        self.register_buffer("centre", torch.zeros(graph.n_inputs + graph.n_rows))
        self.register_buffer("scale", torch.ones(graph.n_rows))
        self._calibrated = False
        self.register_load_state_dict_post_hook(_note_loaded_statistics)

    def forward(self, genes: Tensor) -> Tensor:
        """Map `(n_cells, n_genes * gene_units)` to `(n_cells, n_terms * term_units)`, term by term."""
        if genes.ndim != 2 or genes.shape[1] != self.edges.graph.n_inputs:
            raise ValueError(
                f"Expected a (cells, {self.edges.graph.n_inputs}) input, got {tuple(genes.shape)}."
            )
        if self.training and not self._calibrated and len(genes) > 1:
            self.calibrate(genes)
        return self.encode(genes.T).T

    def encode(self, genes: Tensor) -> Tensor:
        """:meth:`forward` with cells last on both sides, which spares two copies."""
        graph = self.edges.graph
        return graph(genes, self.edges() * self.scale.index_select(0, graph.target), self.centre, SLOPE)

    @torch.no_grad()
    def calibrate(self, genes: Tensor) -> None:
        """Standardise every unit across these cells, `(n_cells, n_genes * gene_units)`."""
        n_inputs = self.edges.graph.n_inputs
        values = self.centre.new_zeros(len(self.centre), len(genes))
        values[:n_inputs] = genes.T
        self.centre[:n_inputs] = values[:n_inputs].mean(1)
        values[:n_inputs] -= self.centre[:n_inputs, None]
        with torch.autocast(values.device.type, enabled=False):
            for nodes, matrix in levels(self.edges.graph, self.edges()):
                total = matrix @ values
                scale = torch.rsqrt(total.square().mean(1) + _MIN_VARIANCE)
                active = leaky_relu(total.mul_(scale[:, None]), SLOPE, inplace=True)
                self.scale[nodes.start - n_inputs : nodes.stop - n_inputs] = scale
                self.centre[nodes] = active.mean(1)
                values[nodes] = active.sub_(self.centre[nodes, None])
        self._calibrated = True


def before_activation(layers: GOLayers, nodes: Tensor) -> Tensor:
    """The weighted sums from which `encode` made these values, `(n_units, n_cells)`."""
    return leaky_relu(nodes + layers.centre[layers.edges.graph.n_inputs :, None], 1 / SLOPE)


def _note_loaded_statistics(layers: GOLayers, _: object) -> None:
    layers._calibrated = bool((layers.scale != 1).any())
