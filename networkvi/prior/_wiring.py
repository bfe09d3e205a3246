"""A prior pruned to one modality's features, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi.prior import _dag
from networkvi.prior._prior import as_graph

if TYPE_CHECKING:
    import networkx as nx

_DTYPES: dict[str, Any] = {
    **dict.fromkeys(("link_feature", "link_gene", "pair_source", "pair_target"), np.int64),
    **dict.fromkeys(("term_n_genes", "edge_source", "edge_target"), np.int64),
    **dict.fromkeys(("link_weight", "pair_weight"), np.float32),
}
_TEXT = ("modality", "source", "release", "organism", "genome")


@dataclass(frozen=True, eq=False, repr=False)
class Wiring:
    """How one modality's features feed genes, and genes feed terms. Made by :func:`wire`.

    All arrays are read-only. There are F features, G genes and T terms.

    Attributes
    ----------
    modality
        `"rna"`, `"protein"` or `"atac"`.
    source, release, organism
        The prior's name, release and organism.
    genome
        The build of the gene coordinates, if any were used.
    features
        The features' names, in the data's order.
    feature_gene_names, feature_gene_ids, feature_matched_by
        What each feature was recognised as, and how; see :attr:`matches`.
    gene_ids, gene_names
        Genes that have a feature, and lie under a term or send an edge to a gene that does. Sorted by ID.
    link_feature, link_gene, link_weight
        Links from features to genes. Weights are 1, but fall with the distance of a distal peak.
    pair_source, pair_target, pair_weight
        Directed gene-gene edges. Weights lie within ±1, and are negative for repression.
    term_ids, term_names
        Terms, by level and then ID: children come before their parents.
    term_folded
        For each term, the ancestors with the same genes that it stands for, as `"ID name; ID name"`.
    term_n_genes
        The number of genes under each term.
    edge_source, edge_target
        Edges from a node (gene `g` is `g`, term `t` is `G + t`) to a term, by target and then source.
    """

    modality: str
    source: str
    release: str
    organism: str
    genome: str
    features: np.ndarray
    feature_gene_names: np.ndarray
    feature_gene_ids: np.ndarray
    feature_matched_by: np.ndarray
    gene_ids: np.ndarray
    gene_names: np.ndarray
    link_feature: np.ndarray
    link_gene: np.ndarray
    link_weight: np.ndarray
    pair_source: np.ndarray
    pair_target: np.ndarray
    pair_weight: np.ndarray
    term_ids: np.ndarray
    term_names: np.ndarray
    term_folded: np.ndarray
    term_n_genes: np.ndarray
    edge_source: np.ndarray
    edge_target: np.ndarray

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if name in _TEXT:
                object.__setattr__(self, name, str(value))
            else:
                array = np.asarray(value, dtype=_DTYPES.get(name, object)).copy()
                array.flags.writeable = False
                object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        # Through the constructor, because copied arrays are writeable.
        return type(self), tuple(self.to_arrays().values())

    @property
    def matches(self) -> pd.DataFrame:
        """One row a feature: its `gene` and `gene_id`, how it was matched, and whether it reaches a term.

        Several genes are joined by `"; "`. Both are empty where nothing matched.
        """
        in_prior = np.zeros(len(self.features), dtype=bool)
        in_prior[self.link_feature] = True
        columns = {
            "gene": self.feature_gene_names,
            "gene_id": self.feature_gene_ids,
            "matched_by": self.feature_matched_by,
            "in_prior": in_prior,
        }
        return pd.DataFrame(columns, index=pd.Index(self.features, name="feature"), copy=True)

    def membership(self) -> sp.csr_matrix:
        """Terms × genes: true where the gene lies under the term, at any depth."""
        n_genes, n_terms = len(self.gene_ids), len(self.term_ids)
        inputs = _dag.incidence(self.edge_target, self.edge_source, (n_terms, n_genes + n_terms))
        parents = inputs[:, n_genes:].T.tocsr()
        members = (_dag.ancestors(parents, _dag.levels(parents), self.source).T @ inputs[:, :n_genes]).tocsr()
        members.sort_indices()
        return members

    def to_networkx(self) -> "nx.DiGraph":
        """The graph, with edges from child to parent and from gene to term.

        Nodes are keyed by ID, and have a `name` and a `kind` (`"gene"` or `"term"`).
        """
        nodes = self.gene_ids, self.gene_names, self.term_ids, self.term_names
        return as_graph(*nodes, self.edge_source, self.edge_target)

    def to_arrays(self) -> dict[str, np.ndarray | str]:
        """Every attribute, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """The inverse of :meth:`to_arrays`. Lists will do for arrays."""
        if lacking := [field.name for field in fields(cls) if field.name not in arrays]:
            raise ValueError(f"The stored wiring lacks {', '.join(lacking)}: it is damaged or not a wiring.")
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def __repr__(self) -> str:
        about = [self.source, self.organism, self.release and f"release {self.release}", self.genome]
        pairs = f", {len(self.pair_source):,} gene-gene edges" if len(self.pair_source) else ""
        n_wired = len(np.unique(self.link_feature))
        return (
            f"Wiring({self.modality}: {n_wired:,} of {len(self.features):,} features, "
            f"{len(self.gene_ids):,} genes, {len(self.term_ids):,} terms, "
            f"{len(self.edge_source):,} edges{pairs}; {', '.join(filter(None, about))})"
        )
