"""One modality's encoder: features, genes, terms, and a read-out of them all."""

import copy
from collections.abc import Iterable
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import norm
from torch import Tensor, nn

from networkvi._modalities import record
from networkvi.data import MIN_SD, Covariates, Inputs, Measured, Scaler, depth_free, project_depth_free
from networkvi.module._architecture import COVARIATE_PACE, Architecture
from networkvi.nn import (
    CovariateAttention,
    CovariateTokens,
    FreeUnits,
    GeneLayers,
    GOLayers,
    SparseRows,
    at_least_float32,
    project,
)
from networkvi.prior import Wiring

_DENSE_ROWS = 256  # Depth-free inputs are dense, and there may be 200,000 peaks.
_WIDE_LAYERS = ("genes", "terms", "read_nodes", "programs")


class Encoder(nn.Module):
    """Gives the mean and log variance of q(z | modality).

    No step looks at another cell, so results do not depend on minibatches or on how devices share them.
    """

    activity_mean: Tensor
    activity_sd: Tensor
    pulled: Tensor | None
    """While it is set, it stands in for the pull-back of `read_nodes`, and no layer below that learns."""

    def __init__(self, wiring: Wiring, architecture: Architecture, covariates: Covariates) -> None:
        super().__init__()
        n_features, n_genes, n_terms = len(wiring.features), len(wiring.gene_ids), len(wiring.term_ids)
        kind = architecture.encoder[wiring.modality] if n_terms else "dense"
        width, units = architecture.n_hidden, architecture.gene_units
        self.is_depth_free = architecture.depth_free
        self.scaler = Scaler(wiring.modality, n_features)
        self.genes: GeneLayers | None = None
        self.terms: GOLayers | None = None
        self.attention: CovariateAttention | None = None
        self.programs: FreeUnits | None = None
        self.register_buffer("pulled", None, persistent=False)

        if kind != "dense":
            self.genes = _gene_layers(wiring, units)
            n_nodes = n_terms * architecture.term_units if kind == "go" else n_genes * units
            # Terms overlap so much that a narrow read-out loses nothing, and a step's cost follows its width.
            rank = min(width, max(3 * width // 8, 2 * architecture.n_latent))
            self.read_nodes = nn.Parameter(torch.randn(n_nodes, rank) / (3 * n_nodes) ** 0.5)
            self.widen = nn.Linear(rank, width, bias=False)
        if kind == "go":
            if architecture.hierarchy:
                edges = wiring.edge_source, wiring.edge_target
                self.terms = GOLayers(n_genes, *edges, gene_units=units, term_units=architecture.term_units)
            else:
                self.terms = _direct_layer(wiring.membership(), units, architecture.term_units)
                if self.genes is not None and record(wiring.modality).is_genes:
                    # A learned gain for each gene would undo the weights that the terms start from.
                    self.genes.links.hold_first_units()
            self.register_buffer("activity_mean", torch.zeros(n_terms))
            self.register_buffer("activity_sd", torch.ones(n_terms))
            if architecture.covariate_attention:
                self.attention = CovariateAttention(n_terms, *covariates)

        free = np.arange(n_features) if kind == "dense" else _free_features(wiring)
        if len(free):
            n_free = width if kind == "dense" else architecture.n_programs
            self.programs = FreeUnits(free, n_free)
            self.read_programs = nn.Identity() if kind == "dense" else nn.Linear(n_free, width, bias=False)

        # With far more peaks than cells, layers that learned from every peak would learn the cells by heart.
        self.is_held = architecture.depth_free and record(wiring.modality).is_regions
        if self.is_held:
            for name, parameter in self.named_parameters():
                if name.split(".")[0] in _WIDE_LAYERS:
                    parameter.requires_grad_(False)

        # Without encode_covariates the reference's rows stay zero, but a query's new rows can still learn.
        self.covariates = CovariateTokens(*covariates, width, std=0.0)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(architecture.dropout_rate)
        self.head = nn.Linear(width, 2 * architecture.n_latent)

    def forward(self, part: Measured, codes: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Mean and log variance, each `(n_cells, n_latent)`, and the attention's loss for each cell."""
        hidden, loss = self.hidden(part, codes, values)
        return *self.posterior(hidden), loss

    def hidden(self, part: Measured, codes: Tensor, values: Tensor) -> tuple[Tensor, Tensor | None]:
        """The linear read-out of terms, free units and covariates, `(n_cells, n_hidden)`, and that loss."""
        if self.scaler.kind == "log":  # Proteins have few zeros.
            inputs = self.scaler(Measured(part.dense, None, part.mask))
        else:
            inputs = self.scaler(part)
        hidden, loss = COVARIATE_PACE * self.covariates.total(codes, values), None
        if self.programs is not None:
            hidden = hidden + self.read_programs(self.programs(inputs, self.scaler.mean))
        if self.genes is None:
            return hidden, None

        if self.terms is None or self.terms.is_linear:
            # The same as reading the nodes, at a cost of edges × rank in place of edges × cells.
            weight, nodes = self.pull_back(self.read_nodes) if (held := self.pulled) is None else held, None
            if self.is_depth_free:
                read = project_depth_free(self.scaler, part, inputs, weight)
            else:
                read = project(inputs, self.scaler.mean, weight)
        else:
            nodes = self.nodes(self.inputs(part))
            read = (self.read_nodes.T @ nodes).T
        if self.attention is not None and self.terms is not None:
            with torch.no_grad():
                nodes = self.nodes(self.inputs(part)) if nodes is None else nodes
            first = slice(None, None, self.terms.term_units)
            predicted, loss = self.attention(nodes[first], codes, values)
            weight = self.read_nodes if self.pulled is None else self.read_nodes.detach()
            read = read - predicted.T @ weight[first]
        return hidden + self.widen(read), loss

    def pull_back(self, weight: Tensor) -> Tensor:
        """Weights on the features that read what `weight` reads of linear :meth:`nodes`."""
        assert self.genes is not None
        return self.genes.pull_back(weight if self.terms is None else self.terms.pull_back(weight))

    def posterior(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and log variance from the read-out."""
        mean, log_var = at_least_float32(self.head(self.dropout(self.norm(hidden).relu()))).chunk(2, dim=-1)
        return mean, nn.functional.hardtanh(log_var - 2, -12, 6)

    def inputs(self, part: Measured) -> Inputs:
        """What the genes read. Free units read the scaler's inputs, which keep depth and staining."""
        return depth_free(self.scaler, part) if self.is_depth_free else self.scaler(part)

    def nodes(self, inputs: Inputs) -> Tensor:
        """The units of every term (of every gene, without an ontology), `(n_units, n_cells)`."""
        genes = self._genes(inputs)
        return genes if self.terms is None else self.terms.encode(genes)

    def _genes(self, inputs: Inputs) -> Tensor:
        # Centred before the links, or a large term's mean would move as they learn.
        assert self.genes is not None
        dense = inputs.to_dense().T if isinstance(inputs, SparseRows) else inputs
        return self.genes.encode(dense - self.scaler.mean[:, None])

    def activity(self, inputs: Inputs) -> Tensor:
        """Each term's first unit in standard deviations of the reference cells, `(n_cells, n_terms)`."""
        return (self._first_units(inputs).T - self.activity_mean) / self.activity_sd

    def _first_units(self, inputs: Inputs) -> Tensor:
        assert self.terms is not None
        return self.terms.before_activation(self.nodes(inputs))[:: self.terms.term_units]

    @torch.no_grad()
    def start_from(self, weights: sp.csr_matrix) -> None:
        """Start the one layer from genes to terms at these weights, terms × genes."""
        assert self.genes is not None and self.terms is not None
        self.terms = _direct_layer(weights, self.genes.standard_gene_size, self.terms.term_units)
        self.terms.train(self.training)

    @torch.no_grad()
    def calibrate(self, part: Measured) -> None:
        """Set the terms' fixed statistics from these cells, from which the scaler has its own."""
        if self.terms is not None:
            genes = [self._genes(self.inputs(chunk)) for chunk in part.chunks(_DENSE_ROWS)]
            self.terms.calibrate(torch.cat(genes, dim=1).T)
            if self.terms.is_linear:
                self.terms.centre.zero_()  # The features are centred, and `pull_back` has no constant.
            self.standardise(part.chunks(_DENSE_ROWS))

    @torch.no_grad()
    def read_components(self, axes: Tensor, part: Measured) -> None:
        """Let the free units be these principal components, and read the nodes by their loadings on them."""
        chunks = list(part.chunks(_DENSE_ROWS))
        scores = [project_depth_free(self.scaler, chunk, self.scaler(chunk), axes) for chunk in chunks]

        def filled(columns: Tensor, width: int) -> Tensor:
            return torch.cat([columns, -columns], dim=1).repeat(1, width)[:, :width]

        if self.programs is not None:
            # Free units read peaks with their depth, which must add nothing to a component.
            mean = self.scaler.mean
            self.programs.weight.copy_(filled(axes - mean @ axes / mean.sum(), self.programs.weight.shape[1]))
        if self.genes is not None:
            loadings = sum(self.nodes(self.inputs(c)) @ own for c, own in zip(chunks, scores, strict=True))
            read = self.nodes(self.inputs(chunks[0])).T @ loadings
            loadings = loadings * scores[0].norm(dim=0) / read.norm(dim=0).clamp(min=1e-12)
            self.read_nodes.copy_(filled(loadings, self.read_nodes.shape[1]))

    @torch.no_grad()
    def standardise(self, parts: Iterable[Measured]) -> None:
        """Give every term's activity a mean of 0 and a standard deviation of 1 over these cells."""
        n_cells, total, square = 0, torch.zeros_like(self.activity_mean), torch.zeros_like(self.activity_mean)
        for part in parts:
            terms = self._first_units(self.inputs(part))
            n_cells += terms.shape[1]
            total += terms.sum(1)
            square += terms.square().sum(1)
        if n_cells:
            self.activity_mean.copy_(total / n_cells)
            self.activity_sd.copy_((square / n_cells - self.activity_mean**2).clamp(min=MIN_SD**2).sqrt())

    def reporting(self, **table: np.ndarray) -> Self:
        """A view for a model whose activities are not its units: it shares every weight, but is depth-free.

        A `table` stands in for the terms: `weight`, `gene` and `start` make a CSR matrix, less an `offset`.
        """
        assert self.genes is not None
        view = copy.copy(self)
        view.is_depth_free = True
        if table:
            shape = len(table["offset"]), len(self.genes.genes)
            matrix = sp.csr_matrix((table["weight"], table["gene"], table["start"]), shape)
            terms = _direct_layer(matrix, self.genes.standard_gene_size, 1)
            terms.scale = torch.tensor(norm(matrix, axis=1), dtype=torch.float32)
            terms.centre[terms.n_inputs :] = torch.tensor(table["offset"])
            vars(view)["_modules"] = self._modules | {"terms": terms.to(self.activity_sd)}
        return view


def _gene_layers(wiring: Wiring, units: int) -> GeneLayers:
    """The linear map from a wiring's features to its genes."""
    ids = wiring.gene_ids
    if len(set(ids)) < len(ids):
        ids = np.array([f"{gene} ({number})" for number, gene in enumerate(ids)], dtype=object)
    columns: list[dict[str, float]] = [{} for _ in wiring.features]
    links = wiring.link_feature.tolist(), ids[wiring.link_gene], wiring.link_weight.tolist()
    for feature, gene, weight in zip(*links, strict=True):
        columns[feature][gene] = weight
    pairs = zip(ids[wiring.pair_source], ids[wiring.pair_target], wiring.pair_weight.tolist(), strict=True)
    return GeneLayers(
        columns,
        standard_gene_size=units,
        input_dropout=0.0,
        gene_layer_interaction_source=pairs,
        activation_fn=nn.Identity,
        gene_order=ids.tolist(),
    )


def _direct_layer(weights: sp.csr_matrix, gene_units: int, term_units: int) -> GOLayers:
    """One linear layer in which each term reads every gene under it."""
    edges = weights.tocoo()
    return GOLayers(
        weights.shape[1],
        edges.col,
        edges.row,
        edge_weight=edges.data,
        gene_units=gene_units,
        term_units=term_units,
        negative_slope=1.0,
    )


def _free_features(wiring: Wiring) -> np.ndarray:
    """Features that reach no term, or that one positive unit would merge with others."""
    free = np.ones(len(wiring.features), dtype=bool)
    if record(wiring.modality).is_genes:
        alone = np.bincount(wiring.link_gene)[wiring.link_gene] == 1
        free[wiring.link_feature[alone & np.isin(wiring.link_gene, wiring.edge_source)]] = False
    return np.flatnonzero(free)
