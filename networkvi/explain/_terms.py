"""The tables of one comparison: its terms, and their genes."""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control

from networkvi.explain._difference import between_cells, between_samples
from networkvi.explain._enrichment import enrichment
from networkvi.explain._network import Network
from networkvi.explain._redundancy import representatives
from networkvi.explain._tally import Side

_ALPHA = 0.05
_N_TOP_GENES = 5


class Comparison:
    """A group against its reference. Every replicate has the same weight in its side's means."""

    def __init__(self, network: Network, first: Side, second: Side, auroc: np.ndarray) -> None:
        self.network, self.first, self.second, self.auroc = network, first, second, auroc
        self.effect = first.activity.mean(0) - second.activity.mean(0)
        self.change, self._learned_change = np.split(first.genes.mean(0) - second.genes.mean(0), 2)
        # Matched on the higher mean, strongly induced genes would be compared only with each other.
        self.level = np.split(np.minimum(first.genes.mean(0), second.genes.mean(0)), 2)[0]

    @cached_property
    def contributions(self) -> sp.csr_matrix:
        """Terms × genes."""
        above_kink = self.first.above_kink.mean(0) - self.second.above_kink.mean(0)
        return self.network.contributions(self._learned_change, self.effect, above_kink)

    def terms(self) -> pd.DataFrame:
        """Every term with its tests, from the strongest rise to the strongest fall."""
        wiring, members, sign = self.network.wiring, self.network.members, np.sign(self.effect)
        test = between_samples if len(self.first.samples) > 1 else between_cells
        differs = test(self.first, self.second)
        rise, fall = (enrichment(members, way * self.change, self.level) for way in (1, -1))
        excess = np.where(sign > 0, rise, fall)
        stands_out = 2 * ndtr(-excess)
        # The larger p-value is a valid test of the claim that both null hypotheses are false.
        pval = np.maximum(differs, stands_out)
        padj = false_discovery_control(pval)
        is_hit = padj < _ALPHA
        # The first test grows without bound with the cells, so it may add little more than the second does.
        evidence = excess + np.minimum(-ndtri(differs / 2), excess + 1)
        # Among hits the size of the effect counts too, which puts a process before its diluted ancestors.
        strength = np.where(is_hit, np.abs(self.effect) * excess, evidence)
        order = np.lexsort((-self.effect, -sign * strength, -sign * is_hit))
        leaders = np.lexsort((-np.abs(self.effect), -strength, ~is_hit))
        columns = {
            "term": wiring.term_ids,
            "name": wiring.term_names,
            "effect": self.effect,
            "auroc": self.auroc,
            "pval": pval,
            "padj": padj,
            "top_genes": self._top_genes(sign),
            "n_genes": wiring.term_n_genes,
            "representative": wiring.term_ids[
                representatives(self.network.alike, leaders, sign * (1 + is_hit))
            ],
            "enrichment": sign * excess,
            "pval_difference": differs,
            "pval_enrichment": stands_out,
            "gain": self._gain(),
        }
        return pd.DataFrame(columns).iloc[order]

    def genes(self, terms: np.ndarray) -> pd.DataFrame:
        """Each gene of these terms, with its change and its share in the term's effect, largest first."""
        wiring, parts = self.network.wiring, self.contributions[terms]
        row, gene = self.network.members[terms].nonzero()
        part, whole = np.asarray(parts[row, gene]).ravel(), np.asarray(parts.sum(1)).ravel()[row]
        share = np.divide(part, whole, out=np.zeros(len(part)), where=whole != 0)
        columns = {"term": wiring.term_ids[terms][row], "gene": wiring.gene_names[gene]}
        table = pd.DataFrame(columns | {"effect": self.change[gene], "share": share})
        return table.iloc[np.lexsort((-share, row))]

    def _top_genes(self, sign: np.ndarray) -> list[str]:
        parts, names, listed = self.contributions, self.network.wiring.gene_names, []
        for term, way in enumerate(sign):
            row = slice(parts.indptr[term], parts.indptr[term + 1])
            push = way * parts.data[row]
            top = np.argsort(-push, kind="stable")[:_N_TOP_GENES]
            listed.append(", ".join(names[parts.indices[row][top[push[top] > 0]]]))
        return listed

    def _gain(self) -> np.ndarray:
        """How much better a term tells the groups apart than its best child; NaN for a leaf."""
        parent, child = self.network.from_children.nonzero()
        apart, best = np.abs(self.auroc - 0.5), np.full(len(self.auroc), np.nan)
        np.fmax.at(best, parent, apart[child])
        return apart - best
