"""What a study reports beside its terms: genes and cell types, with samples as the replicates."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from networkvi import explain
from networkvi.data import Data, Labels
from networkvi.model._core import Core


class SamplesMixin(Core):
    """`differential_genes` and `differential_proportions`."""

    def differential_genes(
        self,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        sample_key: str,
        adata: Data | None = None,
        modality: str | None = None,
        within: str | None = None,
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        all_genes: bool = True,
    ) -> pd.DataFrame:
        """The genes that differ between groups of samples, by PyDESeq2 on each replicate's summed counts.

        It takes the replicates and the design of :meth:`differential_terms`, whose parameters these are, and
        uses no weight of the model. It needs the `pseudobulk` extra.

        Returns
        -------
        For each comparison, every feature with 10 counts, from the strongest rise to the strongest fall.

        `group`, `gene`, `design`
            The group tested, the feature's name, and the model in words.
        `effect`, `ci_low`, `ci_high`
            The log2 fold change, not shrunk, with its 95% confidence interval.
        `pval`, `padj`
            Of Wald's test. They are NaN where PyDESeq2 finds an outlier, or too few counts to adjust.
        `mean_count`
            The mean of the replicates' normalised counts.
        """
        explain.require_pydeseq2()
        cells, modality = self._cells(adata), self._fitted.modality(modality)
        if all_genes:
            cells = explain.with_every_feature(cells, modality)
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        design = self._design(cells.data, groupby, group1, group2, sample_key, within, **options).by_samples()
        return explain.stacked(explain.differential_genes(cells, modality, design, strict=design.is_named))

    def differential_proportions(
        self,
        cell_type_key: str,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        sample_key: str,
        adata: Data | None = None,
        within: str | None = None,
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        moderated: bool = True,
    ) -> pd.DataFrame:
        """The cell types whose share of a sample differs between groups of samples.

        Each type's log odds in each replicate go through the first test of :meth:`differential_terms`, whose
        other parameters these are. Shares sum to 1, so one type's rise makes the others fall.

        Parameters
        ----------
        cell_type_key
            The `obs` column with the cell types or clusters.

        Returns
        -------
        For each comparison, every type, from the strongest rise to the strongest fall.

        `group`, `cell_type`, `design`
            The group tested, the type, and the model in words.
        `effect`, `ci_low`, `ci_high`
            The log2 odds ratio, with its 95% confidence interval.
        `pval`, `padj`
            The test's p-value; then adjusted over the types.
        `proportion1`, `proportion2`
            The mean share in the group's samples, and in its reference's. For a trend, in the samples above
            and below the mean.
        """
        data = self._validate_anndata(adata)
        if cell_type_key in (groupby, sample_key, within, interaction):
            raise ValueError(
                f"obs[{cell_type_key!r}] holds the cell types, and is in the design: use it once."
            )
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        design = self._design(data, groupby, group1, group2, sample_key, within, **options).by_samples()
        types = Labels.of(data, cell_type_key)
        return explain.stacked(
            explain.differential_proportions(types, design, strict=design.is_named, moderated=moderated)
        )
