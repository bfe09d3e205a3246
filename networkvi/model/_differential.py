"""Differential expression and accessibility, by scvi-tools' Bayesian test."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from networkvi._memory import check_fits
from networkvi._messages import unknown
from networkvi.data._cells import Cells
from networkvi.data._tables import Data
from networkvi.model._decoding import DecodingMixin
from networkvi.model._results import collect
from networkvi.model._scvi import Manager, de_core

_PROTEIN_PRIOR_COUNT = 0.5  # As in totalVI: keeps the fold change of an absent protein small.


class DifferentialMixin(DecodingMixin):
    """`differential_expression` and `differential_accessibility`."""

    def differential_expression(
        self,
        adata: Data | None = None,
        groupby: str | None = None,
        group1: str | Sequence[str] | None = None,
        group2: str | None = None,
        *,
        modality: str | None = None,
        mode: Literal["vanilla", "change"] = "change",
        delta: float | None = 0.25,
        **options: Any,
    ) -> pd.DataFrame:
        """Genes and proteins that differ between groups, as scvi-tools' table with a `modality` column.

        Parameters
        ----------
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        groupby, group1, group2
            The `obs` column, the groups to test (by default each), and the one to test against (the rest).
        modality
            `"rna"` or `"protein"`. By default both, with the false discovery rate controlled in each.
        mode, delta
            In `"change"` mode, the test is for a log2 fold change beyond `delta`.
        **options
            scvi-tools' `idx1`, `idx2`, `batch_correction`, `batchid1`, `batchid2`, `fdr_target`, `all_stats`,
            `silent` and `batch_size`, and the arguments of its `get_bayes_factors`.
        """
        names = [self._modality(modality)] if modality else [name for name in self._prior if name != "atac"]
        if not names or names == ["atac"]:
            raise ValueError("For peaks, call differential_accessibility.")
        cells = self._encodable(adata)
        tables = (
            self._differential(cells, name, groupby, group1, group2, mode, delta, **options) for name in names
        )
        return pd.concat([table.assign(modality=name) for name, table in zip(names, tables, strict=True)])

    def differential_accessibility(
        self,
        adata: Data | None = None,
        groupby: str | None = None,
        group1: str | Sequence[str] | None = None,
        group2: str | None = None,
        *,
        mode: Literal["change"] = "change",
        delta: float = 0.05,
        fdr_target: float = 0.05,
        **options: Any,
    ) -> pd.DataFrame:
        """Peaks whose probability differs by over `delta` between groups, as scvi-tools' table.

        As there, `effect_size` is group 2 minus group 1. See :meth:`differential_expression` for parameters.
        """
        if mode != "change":
            raise ValueError(f"mode is {mode!r}: peaks are tested in 'change' mode only.")
        has_stats = options.pop("all_stats", True)
        options = {"change_fn": lambda a, b, pseudocounts: a - b, "pseudocounts": 0.0, **options}
        given = (self._encodable(adata), self._modality("atac"), groupby, group1, group2, "change", delta)
        table = self._differential(*given, fdr_target=fdr_target, all_stats=True, **options)
        seen1, seen2 = table["non_zeros_proportion1"], table["non_zeros_proportion2"]
        columns = {
            "prob_da": table["proba_de"],
            "is_da_fdr": table[f"is_de_fdr_{fdr_target}"],
            "bayes_factor": table["bayes_factor"],
            "effect_size": table["scale2"] - table["scale1"],
            "emp_effect": seen2 - seen1,
            "est_prob1": table["scale1"],
            "est_prob2": table["scale2"],
            "emp_prob1": seen1,
            "emp_prob2": seen2,
        }
        shown = [name for name in columns if has_stats or not name.startswith("emp_")]
        return table.assign(**columns).filter([*shown, "comparison", "group1", "group2"])

    def _differential(
        self,
        cells: Cells,
        modality: str,
        groupby: str | None,
        group1: Any,
        group2: Any,
        mode: str,
        delta: float | None,
        *,
        idx1: Any = None,
        idx2: Any = None,
        batch_correction: bool = False,
        batchid1: Any = None,
        batchid2: Any = None,
        fdr_target: float = 0.05,
        all_stats: bool = True,
        silent: bool = False,
        batch_size: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        names, obs = self._layout.features[modality], cells.obs
        if idx1 is None:
            if groupby is None:
                raise ValueError("Pass groupby, or the cells of a group as idx1.")
            obs[groupby] = groups = cells.column(groupby).astype("category").cat.remove_unused_categories()
            for group in [*np.atleast_1d(np.array(group1, dtype=object)), group2]:
                if group is not None and group not in groups.cat.categories:
                    raise ValueError(unknown("group", group, groups.cat.categories, f"obs[{groupby!r}]"))
        n_draws = options.get("n_samples_overall", 5000)
        check_fits(
            40.0 * n_draws * len(names), f"A test of {len(names):,} features", "Lower n_samples_overall."
        )

        def draw(_: AnnData, indices: np.ndarray, transform_batch: Any, n_samples_overall: int) -> np.ndarray:
            # From numpy's global generator, which scvi.settings.seed sets.
            drawn = np.random.choice(indices, n_samples_overall)
            read = self.module.decoders[modality].expected
            chunks = (
                values for _, values in self._decoded(cells, drawn, read, transform_batch, 1, batch_size)
            )
            return collect(chunks, (len(drawn), len(names))) + _PROTEIN_PRIOR_COUNT * (modality == "protein")

        counts = cells.counts(modality, np.arange(len(cells)))
        # A stand-in, because scvi-tools writes its scratch columns into the AnnData.
        manager = Manager(AnnData(obs=obs.copy()), self._layout)
        manager.get_from_registry = lambda registry_key: counts  # type: ignore[method-assign]
        return de_core(
            adata_manager=manager,
            model_fn=draw,
            representation_fn=None,
            groupby=groupby,
            group1=group1,
            group2=group2,
            idx1=idx1,
            idx2=idx2,
            all_stats=all_stats,
            all_stats_fn=partial(_observed, counts),
            col_names=pd.Index(names),
            mode=mode,
            batchid1=batchid1,
            batchid2=batchid2,
            delta=delta,
            batch_correction=batch_correction,
            fdr=fdr_target,
            silent=silent,
            **({"pseudocounts": 1e-5} if modality == "protein" else {}) | options,
        )


def _observed(counts: sp.csr_matrix, manager: Manager, *groups: np.ndarray) -> dict[str, np.ndarray]:
    """scvi-tools' summaries of raw counts, over the cells of each group that have any."""
    totals = np.asarray(counts.sum(1)).ravel()
    columns = {}
    for name, values, weight in (
        ("raw_mean", counts, np.ones(len(totals))),
        ("non_zeros_proportion", counts.sign(), np.ones(len(totals))),
        ("raw_normalized_mean", counts, 1e4 / totals.clip(min=1e-9)),
    ):
        for number, group in enumerate(groups, 1):
            measured = group & (totals > 0)
            columns[f"{name}{number}"] = (measured * weight) @ values / (measured.sum() or np.nan)
    return columns
