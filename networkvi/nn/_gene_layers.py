"""Features to genes."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from networkvi.nn._gene_links import GeneLinks, Links


class GeneLayers(GeneLinks):
    """A sparse layer that gives each gene a few units, fed only by that gene's features.

    Unit 0 of a gene has positive weights and no bias, so it rises with the gene's features. The others
    are free.

    Parameters
    ----------
    ensembl_ids
        The gene of each input column. Columns may share a gene; `None`, NaN or `""` marks a column with none.
    standard_gene_size
        Units per gene.
    input_dropout
        The share of inputs dropped in training.
    gene_layer_interaction_source
        Gene-gene edges: a networkx graph, or rows of `(source, target)` or `(source, target, weight)` in a
        list or DataFrame. A target also reads its source. Edges that name other genes are left out.
    n_hidden
        Width of the covariate embeddings.
    activation_fn
        The activation's class. Keep it monotone, so that unit 0 keeps its meaning.
    n_cat_list
        The number of categories of each covariate that `forward` takes. Covariates shift the free units only.
    """

    def __init__(
        self,
        ensembl_ids: Sequence[str | None],
        standard_gene_size: int = 4,
        input_dropout: float = 0.1,
        gene_layer_interaction_source: Any = None,
        n_hidden: int = 128,
        activation_fn: Callable[[], nn.Module] = nn.ReLU,
        n_cat_list: Iterable[int] | None = None,
    ) -> None:
        geneobj = self.get_geneobj(ensembl_ids, standard_gene_size)
        if not geneobj:
            raise ValueError("ensembl_ids names no gene: give one gene ID for each input column.")
        wired = [
            (item["index"], gene) for gene, entry in enumerate(geneobj.values()) for item in entry["inputs"]
        ]
        feature, gene = np.array(wired).T
        links = (feature, gene, np.bincount(gene)[gene] ** -0.5)
        pairs = _index_pairs(gene_layer_interaction_source, list(geneobj))
        super().__init__(len(ensembl_ids), list(geneobj), links, pairs, standard_gene_size)
        self.dropout, self.activation = nn.Dropout(input_dropout), activation_fn()
        sizes = [] if n_cat_list is None else list(n_cat_list)
        if sizes and standard_gene_size == 1:
            raise ValueError("Covariates shift a gene's free units: n_cat_list needs standard_gene_size > 1.")
        self.embeddings = nn.ModuleList(nn.Embedding(max(size, 1), n_hidden) for size in sizes)
        self.shift = (
            nn.Linear(n_hidden, len(geneobj) * (standard_gene_size - 1), bias=False) if sizes else None
        )

    @staticmethod
    def get_geneobj(ensembl_ids: Sequence[str | None], standard_gene_size: int) -> dict[str, dict[str, Any]]:
        """Each gene's input columns and size, in order of first appearance.

        Returns
        -------
        `{gene_id: {"inputs": [{"index": column}, ...], "layersize": standard_gene_size}}`
        """
        if standard_gene_size < 1:
            raise ValueError(f"standard_gene_size must be at least 1, not {standard_gene_size}.")
        if isinstance(ensembl_ids, str):
            raise TypeError("ensembl_ids is one string: give a sequence with one gene ID for each column.")
        genes: dict[str, dict[str, Any]] = {}
        for column, gene in enumerate(ensembl_ids):
            if gene is not None and str(gene) not in ("", "nan", "<NA>"):
                entry = genes.setdefault(gene, {"inputs": [], "layersize": standard_gene_size})
                entry["inputs"].append({"index": column})
        return genes

    def forward(self, x: Tensor, *cat_list: Tensor) -> Tensor:
        """Map `(n_cells, n_features)` to `(n_cells, n_genes * standard_gene_size)`, gene by gene.

        `cat_list` holds one tensor of category codes for each entry of `n_cat_list`. Given none, the result
        is free of covariates.
        """
        if x.ndim != 2 or x.shape[1] != self.n_features:
            raise ValueError(f"Expected a (cells, {self.n_features}) input, got {tuple(x.shape)}.")
        if cat_list and len(cat_list) != len(self.embeddings):
            raise ValueError(f"Got {len(cat_list)} covariates, but n_cat_list has {len(self.embeddings)}.")
        genes = self.encode(self.dropout(x.to_dense().to(self.links.theta.dtype)).T).T
        if cat_list and self.shift is not None:
            tokens = sum(
                table(codes.long().reshape(-1))
                for table, codes in zip(self.embeddings, cat_list, strict=True)
            )
            shift = self.shift(tokens).unflatten(1, (len(self._genes), -1))
            genes = genes + nn.functional.pad(shift, (1, 0)).flatten(1)
        return self.activation(genes.clone(memory_format=torch.contiguous_format))


def _index_pairs(source: Any, genes: list[str]) -> Links:
    if isinstance(source, str | os.PathLike):
        raise TypeError(
            "gene_layer_interaction_source takes edges, not a path: read the file into a DataFrame of "
            "source, target and weight first."
        )
    rows = [] if source is None else source
    if hasattr(source, "to_directed"):
        rows = source.to_directed().edges(data="weight", default=1.0)
    elif hasattr(source, "itertuples"):
        rows = source.iloc[:, :3].itertuples(index=False)
    index = {gene: position for position, gene in enumerate(genes)}
    found = {
        (index[a], index[b]): float(weight[0]) if weight else 1.0
        for a, b, *weight in rows
        if a in index and b in index and a != b
    }
    ends = np.array(list(found), dtype=np.int64).reshape(-1, 2)
    return ends[:, 0], ends[:, 1], np.array(list(found.values()))
