"""One modality's genes or proteins, as the page lists them. Peaks are summed by their genes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi._modalities import record
from networkvi.prior import Wiring, without_tags
from networkvi.report._analysis import Terms
from networkvi.report._tested import Key
from networkvi.report._values import rounded
from networkvi.report._words import modality_name

_UNITS = {"depth_scaled": "log-normalised counts", "log": "log counts at one depth", "seen": "open peaks"}


class Features:
    """The items behind a modality's first collection: `ids` as in the data, and `names` to read."""

    def __init__(self, terms: Terms, wiring: Wiring) -> None:
        self.terms, self.modality, self.kind = terms, terms.modality, record(terms.modality)
        to_genes, genes = _to_genes(terms), terms.stream.network.wiring.gene_names
        features = _feature_names(terms)
        self.noun = "protein" if self.kind.matcher == "antibodies" else "gene"
        self.unit = _UNITS[self.kind.inputs]
        self.aliases: list[list[str]]
        if self.kind.is_regions:
            first = np.flatnonzero(~pd.Index(genes).duplicated())
            self.ids, self.from_features = pd.Index(genes[first]), to_genes[:, first]
            self.names, self.aliases = list(self.ids), [[] for _ in first]
            return
        self.ids, self.from_features = features, sp.identity(len(features), format="csr")
        if self.kind.is_genes:
            matched = [list(genes[row]) for row in to_genes.tolil().rows]
            self.names = [
                own[0] if len(own) == 1 else name for name, own in zip(features, matched, strict=True)
            ]
        else:
            matched = [names.split("; ") for names in wiring.feature_gene_names]
            self.names = list(map(without_tags, features))
        self.aliases = [
            [other for other in dict.fromkeys([feature, *own]) if other not in ("", name)]
            for feature, name, own in zip(features, self.names, matched, strict=True)
        ]

    def of_genes(self, terms: Terms) -> sp.csr_matrix:
        """A collection's genes × these items."""
        if self.kind.is_regions:
            return _matching(pd.Index(terms.stream.network.wiring.gene_names), self.ids)
        return (_to_genes(terms) != 0).T @ _matching(_feature_names(terms), self.ids)

    def packed(self, keys: Sequence[Key], digits: int, maps: list[Any]) -> dict[str, Any]:
        """For `data.js`."""
        tested = self.terms.tested
        return {
            "modality": self.modality,
            "name": modality_name(self.modality),
            "noun": self.noun,
            "unit": self.unit,
            "definition": f"the effect on a {self.noun}'s mean {self.unit}; it is not tested.",
            "ids": list(self.ids),
            "names": self.names,
            "aliases": self.aliases,
            "changes": [
                rounded(tested[key].changes @ self.from_features, digits) if key in tested else None
                for key in keys
            ],
            "maps": maps,
        }


def _to_genes(terms: Terms) -> sp.csr_matrix:
    """Features × genes."""
    network = terms.stream.network
    return network.readings[:, : len(network.wiring.gene_names)]


def _feature_names(terms: Terms) -> pd.Index:
    return pd.Index(terms.stream.cells.layout.features[terms.modality])


def _matching(names: pd.Index, ids: pd.Index) -> sp.csr_matrix:
    at = ids.get_indexer(names)
    return sp.csr_matrix(
        (np.ones((at >= 0).sum()), (np.flatnonzero(at >= 0), at[at >= 0])), (len(at), len(ids))
    )
