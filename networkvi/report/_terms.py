"""A collection of terms, as the page lists it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi import explain
from networkvi.report._analysis import Terms
from networkvi.report._features import Features
from networkvi.report._tested import Key, Tested

_N_LEADING = 100  # Terms with the fullest maps, of all comparisons together.


class TermList:
    """The `kept` terms: at most `most`, taken from all comparisons in turn, hits first."""

    def __init__(self, terms: Terms, features: Features, most: int) -> None:
        self.terms, self.features, self.network = terms, features, terms.stream.network
        self._of_genes = features.of_genes(terms).astype(np.float32)
        self.members = (abs(self.network.members.astype(np.float32)) @ self._of_genes != 0).tocsr()
        self.tested = terms.tested
        if features.kind.has_panels:
            alike = explain.look_alikes(self.members)
            self.tested = {key: self._on_a_panel(each, alike) for key, each in terms.tested.items()}
        rows = pd.concat(each.rows[["hit", "turn"]] for each in self.tested.values())
        rows = rows.iloc[np.lexsort((rows["turn"], rows["hit"] == 0))]
        rows = rows[~rows.index.duplicated()].head(most)
        self.kept = rows.index
        self.tiers = np.where(np.arange(len(rows)) < _N_LEADING, 0, np.where(rows["hit"], 1, 2))

    def _on_a_panel(self, tested: Tested, alike: sp.csr_matrix) -> Tested:
        """Rank by how well a term tells the cells apart, and speak of antibodies, not of their genes."""
        rows, wiring = tested.rows.sort_index(), self.network.wiring
        apart = (rows["auroc"] - 0.5).fillna(rows["effect"]).to_numpy()
        sizes = np.diff(self.members.indptr)
        first = np.lexsort((sizes, -np.abs(apart).round(2), rows["hit"] == 0))
        kind = np.sign(apart) * (1 + rows["hit"].abs().to_numpy())
        names = np.array(self.features.names, dtype=object)
        antibodies = dict(zip(wiring.gene_names, self._of_genes.tolil().rows, strict=True))

        def top(genes: str, way: float) -> str:
            own = {at for gene in genes.split(", ") for at in antibodies.get(gene, ())}
            moving = sorted((-way * tested.changes[at], at) for at in own if way * tested.changes[at] > 0)
            return ", ".join(names[[at for _, at in moving]])

        rows = rows.assign(
            representative=explain.representatives(alike, first, kind),
            top_genes=list(map(top, rows["top_genes"], np.sign(rows["effect"]))),
        )
        order = np.lexsort((np.sign(apart) * sizes, -apart.round(2), -rows["hit"]))
        return tested._replace(rows=rows.iloc[order])

    def packed(self, keys: Sequence[Key], digits: int, maps: list[Any]) -> dict[str, Any]:
        """For `data.js`. A term lists only the features that none of its kept children has."""
        kept, wiring = self.kept, self.network.wiring
        members = self.members[kept].astype(np.int32)
        children = (self.network.from_children[kept][:, kept] != 0).astype(np.int32)
        repressed = (self.network.members[kept].astype(np.float32) < 0) @ self._of_genes != 0
        return {
            "id": "/".join(filter(None, [self.terms.modality, self.terms.prior])),
            "noun": "term",
            "modality": self.terms.modality,
            "unit": "activity (SD)",
            "isPanel": self.features.kind.has_panels,
            "ids": wiring.term_ids[kept].tolist(),
            "names": wiring.term_names[kept].tolist(),
            "folded": [_first_names(names) for names in wiring.term_folded[kept]],
            "sizes": np.diff(members.indptr).tolist(),
            "children": _lists(children),
            "direct": _lists(members > members.multiply(children @ members != 0)),
            "repressed": {term: row for term, row in enumerate(_lists(repressed)) if row},
            "results": [
                self.tested[key].packed(kept, digits) if key in self.tested else None for key in keys
            ],
            "maps": maps,
        }


def _first_names(folded: str) -> str:
    names = folded.split("; ")
    return "; ".join(names[:3]) + (f"; and {len(names) - 3} more" if len(names) > 3 else "")


def _lists(matrix: sp.spmatrix) -> list[list[int]]:
    return matrix.tolil().rows.tolist()
