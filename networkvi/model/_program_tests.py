"""Which programs differ between groups."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from networkvi import explain
from networkvi.data import Data
from networkvi.model._core import Core
from networkvi.programs import Scoring


class ProgramTestsMixin(Core):
    """`differential_programs` and `get_program_samples`."""

    def differential_programs(
        self,
        programs: AnnData,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        adata: Data | None = None,
        sample_key: str | None = None,
        within: str | None = None,
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = None,
        match_depth: bool = True,
        moderated: bool = True,
    ) -> pd.DataFrame:
        """The programs that differ between groups, by the first test of :meth:`differential_terms`.

        Parameters not listed here are those of :meth:`differential_terms`.

        Parameters
        ----------
        programs
            The result of :meth:`discover_programs`, or some of its cells or programs. Its `obs` holds the
            columns of the design.
        adata
            Other cells to score and to test, with the design in their own `obs`.

        Returns
        -------
        Every program for each comparison: rising hits (`padj` < 0.05) by `effect`, the others by their
        evidence, then falling hits.

        `group`, `program`, `name`, `term`, `top_genes`
            The group tested, and the program as `programs.var` describes it.
        `effect`, `ci_low`, `ci_high`, `auroc`, `design`
            As for terms, in standard deviations of the cells in which the programs were found.
        `pval`, `padj`
            The test's p-value; then adjusted over the programs of one comparison.
        """
        design = groupby, group1, group2, sample_key, within
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        found = self._compare_programs(programs, adata, design, options, match_depth, moderated)
        return explain.stacked((keys, explain.program_table(programs, each)) for keys, each in found)

    def get_program_samples(
        self,
        programs: AnnData,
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
        match_depth: bool = True,
    ) -> pd.DataFrame:
        """The value of each sample that :meth:`differential_programs` compares, with the same parameters.

        The table is that of :meth:`get_term_samples`, with a `program` column.
        """
        design = groupby, group1, group2, sample_key, within
        options = {"covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
        found = self._compare_programs(programs, adata, design, options, match_depth, moderated=True)
        about, columns = explain.about_programs(programs), np.arange(programs.n_vars)
        return explain.stacked((keys, each.samples(about, columns, keys["group"])) for keys, each in found)

    def _compare_programs(
        self,
        programs: AnnData,
        adata: Data | None,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        match_depth: bool,
        moderated: bool,
    ) -> Iterator[tuple[dict[str, Any], explain.Compared]]:
        Scoring.of(programs, self._fitted)
        if not programs.n_vars:
            raise ValueError("programs has no columns, so there is nothing to test.")
        design = self._design(programs if adata is None else adata, *arguments, **options)
        scores: explain.Scores | None = None
        if adata is not None or self._adata is not None:
            scores = own = explain.ProgramScores(self._fitted, self._cells(adata), programs)
            if adata is None and (places := own.places_of(programs)) is not None:
                design = design.placed(places, len(own.cells))
            elif adata is None:
                scores = None
        scores = scores or explain.StoredScores(programs, warn=match_depth)
        return explain.compare(
            scores, design, strict=design.is_named, match_depth=match_depth, moderated=moderated
        )
