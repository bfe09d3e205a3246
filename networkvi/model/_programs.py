"""What varies in the cells, with no labels: programs and terms."""

from typing import Any

import pandas as pd
from anndata import AnnData

from networkvi import explain
from networkvi import programs as found
from networkvi.data import Cells, Data
from networkvi.model._core import Core
from networkvi.prior import Collection


class ProgramsMixin(Core):
    """`discover_programs`, `score_programs` and `rank_terms`."""

    def discover_programs(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        within: str | None = None,
        modality: str | None = None,
        prior: Collection | None = None,
    ) -> AnnData:
        """Find the sets of genes that rise together in these cells, name them, and score every cell.

        It needs no labels, and the data set the number of programs. The model's batch and covariates, and the
        cells' depth, make no program. Cells are streamed, so data may be on disk. See :doc:`/programs`.

        Parameters
        ----------
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        indices
            Cells by position, name or boolean mask.
        within
            An `obs` column, such as the cell type. Only what varies inside its groups is found.
        modality
            The modality to search and to score from; by default the first. The others get weights too.
        prior
            Another collection to take the names from, as in :meth:`differential_terms`.

        Returns
        -------
        Cells × programs, largest first, in standard deviations of these cells, with a copy of `obs`. Save it
        with `write_h5ad`. In `var`:

        `name`, `term`, `padj`
            The term that fits best, its ID, and its adjusted p-value. Where none fits, `term` is empty and
            the name is `"unnamed: "` and the first genes.
        `top_genes`, `n_genes`
            The ten genes of most weight, and the number with any. Other modalities have `top_protein` or
            `top_atac`.
        `variance`
            The share of the searched features' standardised variance that it explains.
        `stability`, `stable`
            The cosine of its weights with those found in either half of the cells, whichever is less; and
            whether that reaches 0.8.
        `source`
            `"strong"` if it stands out among all genes; `"grown"` if from what the model left unexplained.
        `added_genes`, `dropped_genes`
            Up to 50 of its genes that the term lacks, and of the term's genes that it lacks.
        `varies_most_in`
            With `within`, the group in which its score varies most.

        `varm["weights"]` is programs × the model's features, one modality after another, as named in
        `uns["networkvi"]["features"]`; it is positive for a program's features and zero for all others.
        `varm["annotated"]` marks the features of its term.
        """
        cells, modality = self._encodable(adata), self._fitted.modality(modality)
        naming = self._naming(cells, modality, prior)
        return found.discover(self._fitted, cells, cells.positions(indices), modality, within, naming)

    def score_programs(self, programs: AnnData, adata: Data | None = None, *, indices: Any = None) -> AnnData:
        """Score other cells, such as a query or another study, with programs that this model found.

        Nothing is fitted: a cell's score depends on no other cell, and is on the scale of those in which the
        programs were found. A gene that the cells lack counts as the reference's mean.

        Parameters
        ----------
        programs
            The result of :meth:`discover_programs`, or some of its columns.
        adata, indices
            As in :meth:`discover_programs`.
        """
        cells = self._cells(adata)
        return found.score(self._fitted, cells, cells.positions(indices), programs)

    def rank_terms(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        within: str | None = None,
        modality: str | None = None,
        prior: Collection | None = None,
    ) -> pd.DataFrame:
        """The terms whose genes vary together more than random genes of like expression do.

        It needs no labels. Parameters are as in :meth:`discover_programs`. Broad terms, with over a tenth of
        the genes, are left out.

        Returns
        -------
        One row a term, by rising `pval`.

        `term`, `name`, `n_genes`, `top_genes`
            The term's ID, name and size, and the genes that carry most of its variance.
        `variance_ratio`
            The variance of the sum of its genes, over that of matched sets.
        `residual_ratio`
            For RNA, the same in what the model leaves unexplained, where faint terms show.
        `pval`, `padj`
            From the two ratios, corrected for trying both; then adjusted over the terms.
        """
        cells, modality = self._encodable(adata), self._fitted.modality(modality)
        naming = self._naming(cells, modality, prior)
        return found.rank_terms(self._fitted, cells, cells.positions(indices), modality, within, naming)

    def _naming(self, cells: Cells, modality: str, prior: Collection | None) -> found.Terms:
        if prior is None:
            return found.Terms.of(self.prior[modality])
        return found.Terms.of(explain.sets_for(self._fitted, cells, modality, prior))
