"""The methods of the published networkvi 0.2. See docs/migrating.md."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from networkvi.data import Data
from networkvi.model._core import Core

Table = Callable[..., pd.DataFrame]


class PublishedMixin(Core):
    """The published package's explanations, as our tidy tables."""

    # Other topics give these.
    differential_terms: Table
    screen_genes: Table
    get_covariate_attention: Table

    def get_go_gene_importances(
        self, adata: Data | None = None, *, labels_column: str, **options: Any
    ) -> pd.DataFrame:
        """:meth:`differential_terms`, with its `options`, for each label and each modality that has terms."""
        return self._each_modality(self.differential_terms, options, groupby=labels_column, adata=adata)

    def get_perturbation_go_gene_importances(
        self, adata: Data | None = None, *, labels_column: str | None = None, **options: Any
    ) -> pd.DataFrame:
        """:meth:`screen_genes`, with its `options`: by default each gene's knock-out, within each label."""
        return self._each_modality(self.screen_genes, options, groupby=labels_column, adata=adata)

    def calculate_covariate_attention(
        self, adata: Data | None = None, *, labels_column: str | None = None, **options: Any
    ) -> pd.DataFrame:
        """:meth:`get_covariate_attention` within each label, with one row for each term and covariate."""

        def tidy(**given: Any) -> pd.DataFrame:
            table = self.get_covariate_attention(**given)
            return table.melt(value_name="attention", ignore_index=False).reset_index()

        return self._each_modality(tidy, options, groupby=labels_column, adata=adata)

    def _each_modality(self, method: Table, options: dict[str, Any], **fixed: Any) -> pd.DataFrame:
        names = [name for name, encoder in self.module.encoders.items() if encoder.terms is not None]
        if "modality" in options or not names:
            names = [self._fitted.modality(options.pop("modality", None))]
        tables = [method(modality=name, **fixed, **options).assign(modality=name) for name in names]
        return pd.concat(tables, ignore_index=True)
