"""An encoder's path from features to term activities, as sparse matrices."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from networkvi.module._encoder import Encoder
from networkvi.nn._edges import Edges
from networkvi.nn._go_layers import _SLOPE
from networkvi.prior import Wiring


class Network:
    """The learned weights between the first units of features, genes and terms."""

    @torch.no_grad()
    def __init__(self, encoder: Encoder, wiring: Wiring) -> None:
        assert encoder.genes is not None and encoder.terms is not None
        self.wiring = wiring
        n_features, n_genes, n_terms = len(wiring.features), len(wiring.gene_ids), len(wiring.term_ids)
        self.links = _first_units(encoder.genes.links, n_features, n_genes)[:, :n_features]
        self.to_genes = self.links
        if encoder.genes.pairs is not None:
            self.to_genes = (
                self.links + _first_units(encoder.genes.pairs, n_genes, n_genes)[:, :n_genes] @ self.links
            )
        scale = _array(encoder.terms.scale)[:: encoder.terms.term_units]
        edges = sp.diags(scale) @ _first_units(encoder.terms.edges, n_genes, n_terms)
        self.from_genes, self.from_children = edges[:, :n_genes], edges[:, n_genes:]
        self.sd = _array(encoder.activity_sd)
        self.kink = -_array(encoder.activity_mean) / self.sd

    @cached_property
    def members(self) -> sp.csr_matrix:
        """Terms × genes."""
        return self.wiring.membership()

    @cached_property
    def readings(self) -> sp.csr_matrix:
        """Features × twice the genes: each gene as the prior weighs its features, then as the model does."""
        wiring = self.wiring
        norm = np.sqrt(np.bincount(wiring.link_gene, wiring.link_weight**2))[wiring.link_gene]
        fixed = sp.csr_matrix(
            (wiring.link_weight / norm, (wiring.link_gene, wiring.link_feature)), self.links.shape
        )
        return sp.vstack([fixed, self.to_genes]).T.tocsr()

    def contributions(self, genes: np.ndarray, activity: np.ndarray, above_kink: np.ndarray) -> sp.csr_matrix:
        """Terms × genes: each gene's part in a term's effect, from the differences of means between groups.

        Each activation is replaced by its secant between the groups, which makes the parts sum to the effect.
        Where a child's spread changes more than its mean, the secant is held to the activation's own slopes.
        """
        upper = np.divide(above_kink, activity, out=np.full(len(activity), 0.5), where=activity != 0)
        children = self.from_children @ sp.diags(_SLOPE + (1 - _SLOPE) * upper.clip(0, 1))
        total = step = self.from_genes @ sp.diags(genes)
        while (step := children @ step).nnz:
            total = total + step
        return (sp.diags(1 / self.sd) @ total).tocsr()


def _first_units(edges: Edges, n_inputs: int, n_outputs: int) -> sp.csr_matrix:
    """Outputs × (inputs, then outputs)."""
    wires = edges.wires
    shape = (wires.n_rows, wires.n_inputs + wires.n_rows)
    matrix = sp.csr_matrix((_array(edges()), wires.source.cpu().numpy(), wires.indptr.cpu().numpy()), shape)
    rows = np.arange(0, wires.n_rows, wires.n_rows // n_outputs)
    return matrix[rows][:, np.r_[0 : wires.n_inputs : wires.n_inputs // n_inputs, wires.n_inputs + rows]]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
