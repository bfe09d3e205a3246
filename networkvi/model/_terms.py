"""Which terms differ between groups, through which genes, and in which samples."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from networkvi import explain
from networkvi.data import Data
from networkvi.infer import Batches, Names, Reading, choose_terms
from networkvi.model._core import Core
from networkvi.prior import Collection


class TermsMixin(Core):
    """`differential_terms`, `get_term_genes` and `get_term_samples`."""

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
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        prior: Collection | None = None,
        all_genes: bool = False,
        match_depth: bool = True,
        moderated: bool = True,
    ) -> pd.DataFrame:
        """The terms that differ between groups of cells.

        A hit passes two tests: the groups differ in the term's activity, and the term's own genes,
        and more than one of them, carry that change. Cells are streamed, so data may be on disk.

        Parameters
        ----------
        groupby
            The `obs` column with the groups, or with the numbers of a trend.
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
        covariate_keys
            `obs` columns to adjust for, such as batch, age and sex; needs `sample_key`. A numeric column
            counts as linear, unless the model has it as a category.
        interaction
            An `obs` column, such as the cell type or the sex. For each of its values, tests whether the
            response differs from the mean response of the others.
        trend
            Test the slope along a numeric `groupby`, such as dose or age. By default, numbers are a trend if
            most of them are too rare to be groups, and otherwise groups, with a warning.
        prior
            Other gene sets, with no retraining: a :class:`~networkvi.prior.Prior`, a dict of gene lists, a
            table of `source`, `target` and a signed `weight`, or the file of such a table or of GMT sets.
        all_genes
            Use every gene of the data, also those that the model was not trained on.
        match_depth
            Thin the counts of the deeper side to the depth of the other, where the two differ.
        moderated
            Let terms borrow from each other's variance between samples. Without it the first test is that of
            ordinary least squares.

        Returns
        -------
        Every term for each group (and `within`), from the strongest rise to the strongest fall: rising hits
        (`padj` < 0.05) by `effect` times `enrichment`, other terms by their evidence, then falling hits. Past
        a million rows, text is categorical, and `top_genes` is listed only where `pval` is under 0.05.

        `group`, `term`, `name`, `n_genes`
            The group tested, and the term's ID, name and size.
        `effect`, `ci_low`, `ci_high`
            The difference in mean activity, in standard deviations of the reference cells, with its 95%
            confidence interval. For a trend, the change with one unit of `groupby`.
        `auroc`
            The chance that a cell of the group has a higher activity than one that it is compared with.
            It is not adjusted for covariates, and is NaN for a trend or an interaction.
        `pval`, `padj`
            The larger of `pval_difference` and `pval_enrichment`; then adjusted over the group's terms. On a
            panel with samples, the first test need only pass at 0.05.
        `top_genes`
            The genes that carry most of the effect.
        `representative`
            The term that stands for this one and its near-identical terms.
        `enrichment`
            The second test's signed normal score.
        `gain`
            How much further from 0.5 the AUROC is than that of the term's best child.
        `test`, `design`
            Which second test was used (`"gene set"`, `"few genes"` or `"panel"`), and the first test's model.
        """
        stream = self._terms(adata, modality, denoised, transform_batch, prior, all_genes)
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        design = self._design(stream.cells.data, groupby, group1, group2, sample_key, within, **options)
        found = explain.term_comparisons(
            stream, design, strict=design.is_named, match_depth=match_depth, moderated=moderated
        )
        n_comparisons = len(design.tested) * (1 if design.levels is None else len(design.levels.values))
        if n_comparisons * len(stream.kink) > explain.MAX_PLAIN_ROWS:
            return explain.compact((keys, comparison.terms(brief=True)) for keys, comparison in found)
        return explain.stacked((keys, comparison.terms()) for keys, comparison in found)

    def get_term_genes(
        self,
        term: Names,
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
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        prior: Collection | None = None,
        all_genes: bool = False,
        match_depth: bool = True,
    ) -> pd.DataFrame:
        """The genes of a term, by their share in its effect.

        `term` is an ID, several, or `None` for all, which takes no longer than one. `group1` is one group,
        and is left out for a trend. Other parameters are as in :meth:`differential_terms`.

        Returns
        -------
        `term`; `gene`; `effect`, the difference in the gene's mean input (for RNA, log-normalised counts);
        and `share`, which sums to 1 in each term and is negative for a gene that moves against it. A column
        for `within` or `interaction` comes first.
        """
        stream = self._terms(adata, modality, denoised, transform_batch, prior, all_genes)
        terms = choose_terms(term, stream.network.wiring)
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        design = self._design(stream.cells.data, groupby, group1, group2, sample_key, within, **options)
        if len(design.tested) > 1:
            raise ValueError(f"group1 is {group1!r}: name one group.")
        found = explain.term_comparisons(
            stream, design, strict=design.levels is None, match_depth=match_depth
        )
        return explain.stacked((keys, each.genes(terms)) for keys, each in found).drop(columns="group")

    def get_term_samples(
        self,
        term: Names,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        sample_key: str,
        adata: Data | None = None,
        modality: str | None = None,
        within: str | None = None,
        denoised: bool = False,
        transform_batch: Batches = None,
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        prior: Collection | None = None,
        all_genes: bool = False,
        match_depth: bool = True,
    ) -> pd.DataFrame:
        """The value of each sample that :meth:`differential_terms` compares.

        `term` is an ID, several, or `None` for all. Other parameters are as in :meth:`differential_terms`.

        Returns
        -------
        A row for each comparison, term and replicate.

        `group`, `term`, `name`, `sample`
            The group tested, the term's ID and name, and the value of `sample_key`.
        `side`
            The name of the group or of its reference, or `"rest"`; for a trend, the number.
        `n_cells`, `counts_kept`
            The replicate's cells, and the share of their counts that matching the depths left.
        `value`, `adjusted`
            Their mean activity; and that, less what the covariates explain.
        """
        stream = self._terms(adata, modality, denoised, transform_batch, prior, all_genes)
        wiring = stream.network.wiring
        about, terms = (
            {"term": wiring.term_ids, "name": wiring.term_names},
            choose_terms(term, wiring),
        )
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        design = self._design(stream.cells.data, groupby, group1, group2, sample_key, within, **options)
        found = explain.term_comparisons(stream, design, strict=design.is_named, match_depth=match_depth)
        return explain.stacked(
            (keys, each.compared.samples(about, terms, keys["group"])) for keys, each in found
        )

    def _terms(
        self,
        adata: Data | None,
        modality: str | None,
        denoised: bool,
        transform_batch: Batches,
        prior: Collection | None,
        all_genes: bool,
    ) -> explain.ModelTerms | explain.GeneSets:
        reading = Reading.of(self._fitted, modality, denoised, transform_batch)
        cells = self._encodable(adata) if denoised else self._cells(adata)
        return explain.term_stream(self._fitted, cells, self._adata, reading, prior, all_genes)
