"""The tables of a screen, in which each gene is perturbed on its own."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from networkvi.explain._groups import Groups
from networkvi.explain._response import Change
from networkvi.explain._weights import array
from networkvi.prior import Wiring

_N_TOP_TERMS = 3


class Screen:
    """Sums each gene's changes over the cells of each group."""

    def __init__(self, wiring: Wiring, genes: list[str], groups: Groups) -> None:
        self.wiring, self.genes, self.groups = wiring, np.array(genes, dtype=object), groups
        self._n_cells = np.zeros(groups.n)
        self._shift, self._n_changed = np.zeros((2, len(genes), groups.n))
        self._terms: dict[int, np.ndarray] = {}
        self._activity: dict[int, np.ndarray] = {}

    def add(self, changes: Iterable[Change], members: np.ndarray) -> None:
        """Count in one minibatch, given each gene's change and its cells × groups."""
        self._n_cells += members.sum(0)
        for gene, change in enumerate(changes):
            changed = members[change.cells]
            self._shift[gene] += array(change.place.norm(dim=1)) @ changed
            self._n_changed[gene] += changed.sum(0)
            self._terms[gene] = change.terms
            self._activity[gene] = self._activity.get(gene, np.zeros(1)) + change.activity @ changed

    def by_gene(self) -> pd.DataFrame:
        """A row for each gene, from the largest latent shift down."""
        sums = {"latent_shift": self._shift, "fraction": self._n_changed}
        table = self.groups.table({"gene": self.genes}, sums, self._n_cells)
        table["top_terms"] = [
            self._top_terms(gene, group)
            for group in np.flatnonzero(self._n_cells).tolist()
            for gene in self._terms
        ]
        return self.groups.ranked(table, -table["latent_shift"])

    def by_term(self) -> pd.DataFrame:
        """A row for each gene and each term that it reaches, from the largest change down."""
        terms = np.concatenate([np.arange(0), *self._terms.values()])
        genes = self.genes[[gene for gene, reached in self._terms.items() for _ in reached]]
        about = {"gene": genes, "term": self.wiring.term_ids[terms], "name": self.wiring.term_names[terms]}
        sums = np.concatenate([np.zeros((0, self.groups.n)), *self._activity.values()])
        table = self.groups.table(about, {"change": sums}, self._n_cells)
        return self.groups.ranked(table, -table["change"].abs())

    def _top_terms(self, gene: int, group: int) -> str:
        size = np.abs(self._activity[gene][:, group])
        top = np.argsort(-size, kind="stable")[:_N_TOP_TERMS]
        return ", ".join(self.wiring.term_ids[self._terms[gene][top[size[top] > 0]]])
