"""The linear map from features to genes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from networkvi.nn._edge_weights import EdgeWeights
from networkvi.nn._sparse_rows import SparseRows

Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Sources, targets and strengths of edges."""

_NEIGHBOUR_SHARE = 0.5  # All of a gene's neighbours together start at no more than half its own weight.


class GeneLinks(nn.Module):
    """Weighted links from features to genes, and then between genes. A feature may feed several genes."""

    def __init__(self, n_features: int, genes: Sequence[str], links: Links, pairs: Links, units: int) -> None:
        super().__init__()
        n_genes, self.n_features, self.standard_gene_size = len(genes), n_features, units
        self._genes, self._links = genes, links
        self.links = EdgeWeights(
            *links, n_inputs=n_features, n_outputs=n_genes, input_units=1, output_units=units
        )
        self.pairs: EdgeWeights | None = None
        if len(pairs[0]):
            source, target, strength = pairs
            total = np.bincount(target, np.abs(strength), n_genes)
            share = _NEIGHBOUR_SHARE * strength / np.maximum(total, 1)[target]
            sizes = {"n_inputs": n_genes, "n_outputs": n_genes, "input_units": units, "output_units": units}
            self.pairs = EdgeWeights(source, target, share, **sizes)

    @property
    def geneobj(self) -> dict[str, dict[str, Any]]:
        """The layer's genes and their input columns, as `GeneLayers.get_geneobj` gives them."""
        inputs: list[list[dict[str, int]]] = [[] for _ in self._genes]
        for column, gene in zip(self._links[0].tolist(), self._links[1].tolist(), strict=True):
            inputs[gene].append({"index": column})
        size = self.standard_gene_size
        return {
            gene: {"inputs": own, "layersize": size} for gene, own in zip(self._genes, inputs, strict=True)
        }

    def encode(self, features: Tensor | SparseRows, *, centre: Tensor | None = None) -> Tensor:
        """The genes' units for features less `centre`, with cells last on both sides."""
        genes = self.links.graph.linear(features, self.links(), centre)
        return genes if self.pairs is None else genes + self.pairs.graph.linear(genes, self.pairs())
