"""Which terms differ between groups, and through which genes."""

from typing import Any

import pandas as pd

from networkvi import explain
from networkvi.data import Data
from networkvi.infer import Batches, Names, Reading, choose
from networkvi.model._core import Core


class TermsMixin(Core):
    """`differential_terms` and `get_term_genes`."""

    def differential_terms(
        self,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        adata: Data | None = None,
        sample_key: str | None = None,
        modality: str | None = None,
        within: str | None = None,
        denoised: bool = False,
        transform_batch: Batches = None,
    ) -> pd.DataFrame:
        """The terms that differ between groups of cells.

        A hit passes two tests: the groups differ in the term's activity, and its genes, without the
        strongest, change more than gene sets matched for size and expression. Cells are streamed, so data may
        be on disk.

        Parameters
        ----------
        groupby
            The `obs` column with the groups.
        group1
            The group or groups to test. By default, each.
        group2
            The group to test against. By default, all other cells.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        sample_key
            The `obs` column with the replicates, such as donors. A sample found on both sides is paired.
            Without it cells are the replicates, and a p-value says nothing about other samples.
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has.
        within
            An `obs` column, such as the cell type, in each of whose values to compare the groups.
        denoised, transform_batch
            As in :meth:`get_term_activity`.

        Returns
        -------
        Every term for each group (and `within`), from the strongest rise to the strongest fall: rising hits
        (`padj` < 0.05) by `effect` times `enrichment`, other terms by their evidence, then falling hits.

        `group`, `term`, `name`, `n_genes`
            The group tested, and the term's ID, name and size.
        `effect`
            The difference in mean activity, in standard deviations of the reference cells.
        `auroc`
            The chance that a cell of the group has a higher activity than one that it is compared with.
        `pval`, `padj`
            The larger of `pval_difference` and `pval_enrichment`; then adjusted over the group's terms.
        `top_genes`
            The genes that carry most of the effect.
        `representative`
            The term that stands for this one and its near-identical terms.
        `enrichment`
            The second test's signed normal score.
        `gain`
            How much further from 0.5 the AUROC is than that of the term's best child.
        """
        reading = Reading.of(self._fitted, modality, denoised, transform_batch)
        cells = self._encodable(adata) if denoised else self._cells(adata)
        design = explain.Design.of(cells.data, groupby, group1, group2, sample_key, within)
        strict = group1 is not None and within is None
        tables = []
        for keys, comparison in explain.comparisons(self._fitted, cells, reading, design, strict=strict):
            table = comparison.terms()
            tables.append(table.assign(**keys)[[*keys, *table.columns]])
        return pd.concat(tables, ignore_index=True)

    def get_term_genes(
        self,
        term: Names,
        groupby: str,
        group1: Any,
        group2: Any = None,
        *,
        adata: Data | None = None,
        sample_key: str | None = None,
        modality: str | None = None,
        denoised: bool = False,
        transform_batch: Batches = None,
    ) -> pd.DataFrame:
        """The genes of a term, by their share in its effect.

        `term` is an ID, several, or `None` for all, which takes no longer than one. `group1` is one group.
        Other parameters are as in :meth:`differential_terms`.

        Returns
        -------
        `term`; `gene`; `effect`, the difference in the gene's mean input (for RNA, log-normalised counts);
        and `share`, which sums to 1 in each term and is negative for a gene that moves against it.
        """
        reading = Reading.of(self._fitted, modality, denoised, transform_batch)
        self._fitted.term_encoder(reading.modality)
        terms = choose(term, self.prior[reading.modality].term_ids, "term")
        cells = self._encodable(adata) if denoised else self._cells(adata)
        design = explain.Design.of_one(cells.data, groupby, group1, group2, sample_key)
        ((_, comparison),) = explain.comparisons(self._fitted, cells, reading, design, strict=True)
        return comparison.genes(terms).reset_index(drop=True)
