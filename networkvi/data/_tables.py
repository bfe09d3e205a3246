"""Finding each modality's counts in an AnnData or MuData."""

import logging
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique
from mudata import MuData

from networkvi._messages import unknown
from networkvi._modalities import MODALITIES, modality_named
from networkvi.data._layout import Setup
from networkvi.prior import PEAK

logger = logging.getLogger(__name__)
Data: TypeAlias = AnnData | MuData

_TYPE_COLUMNS = ("feature_types", "feature_type", "modality")
_MAX_PANEL = 400  # Antibody panels are smaller than this, and sets of variable genes larger.


@dataclass(frozen=True)
class Table:
    """One modality's counts as the user stores them: some `columns` of `matrix`, described by `var`."""

    matrix: Any
    columns: np.ndarray
    var: pd.DataFrame
    owner: AnnData
    where: str
    mod: str | None = None

    @property
    def names(self) -> pd.Index:
        """The features' names, made unique."""
        names = pd.Index(self.var.index.astype(str), dtype=object)
        return names if names.is_unique else make_index_unique(names)

    @property
    def in_var(self) -> bool:
        """Whether the features are rows of the owner's `var`, as those in `obsm` are not."""
        return ".obsm" not in self.where

    def select(self, keep: np.ndarray) -> "Table":
        return replace(self, columns=self.columns[keep], var=self.var.iloc[keep])


def find_tables(data: Data, setup: Setup) -> dict[str, Table]:
    """Each modality that `data` holds, in the order of `MODALITIES`."""
    if isinstance(data, MuData):
        mods = setup.mods or recognise(data)
        for key in mods.values():
            if key not in data.mod:
                raise ValueError(unknown("modality", key, data.mod, "mdata.mod"))
        tables = {name: _main(data.mod[key], setup.layers.get(name), key) for name, key in mods.items()}
    elif isinstance(data, AnnData):
        whole = _main(data, setup.layers.get("rna"), None)
        kinds = _feature_kinds(whole.var, setup.split)
        if left_out := int((~np.isin(kinds, list(MODALITIES))).sum()):
            logger.info("Left out %d features that are not genes, antibodies or peaks.", left_out)
        tables = {name: whole.select(np.flatnonzero(kinds == name)) for name in MODALITIES if name in kinds}
        if setup.protein_obsm_key is not None:
            tables["protein"] = _proteins(data, setup.protein_obsm_key, setup.protein_names_uns_key)
    else:
        raise TypeError(f"Expected an AnnData or a MuData, not a {type(data).__name__}.")
    if not data.n_obs or not tables or not all(len(table.columns) for table in tables.values()):
        raise ValueError(f"The data have no cells, or a modality has no features (shape {data.shape}).")
    return {name: tables[name] for name in MODALITIES if name in tables}


def masked(tables: dict[str, Table], column: str) -> dict[str, Table]:
    """Keep the features that a boolean `var` column marks. A modality with no mark keeps them all."""
    marks = {name: table.var[column] for name, table in tables.items() if column in table.var}
    if not marks:
        raise ValueError(unknown("column", column, next(iter(tables.values())).var.columns, "var"))
    kept = {name: np.flatnonzero(mark.isin([True]).to_numpy()) for name, mark in marks.items()}
    if not any(len(keep) for keep in kept.values()):
        raise ValueError(f"var[{column!r}] is True for no feature: mask_var takes a boolean column.")
    return tables | {name: tables[name].select(keep) for name, keep in kept.items() if len(keep)}


def in_memory(frame: Any) -> pd.DataFrame:
    """`obs` or `var` as a DataFrame, also where it was opened lazily."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def _main(adata: AnnData, layer: str | None, mod: str | None) -> Table:
    owner = "adata" if mod is None else f"mdata[{mod!r}]"
    if layer is not None and layer not in adata.layers:
        raise ValueError(unknown("layer", layer, adata.layers, f"{owner}.layers"))
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None:
        raise ValueError(
            f"{owner}.X is empty: name the layer that holds counts (it has {list(adata.layers)})."
        )
    where = f"{owner}.X" if layer is None else f"{owner}.layers[{layer!r}]"
    return Table(matrix, np.arange(adata.n_vars), in_memory(adata.var), adata, where, mod)


def _proteins(adata: AnnData, key: str, names_key: str | None) -> Table:
    if key not in adata.obsm:
        raise ValueError(unknown("key", key, adata.obsm, "adata.obsm"))
    if names_key is not None and names_key not in adata.uns:
        raise ValueError(unknown("key", names_key, adata.uns, "adata.uns"))
    matrix = adata.obsm[key]
    names = adata.uns[names_key] if names_key else getattr(matrix, "columns", range(matrix.shape[1]))
    if len(names) != matrix.shape[1]:
        raise ValueError(f"adata.uns[{names_key!r}] has {len(names)} names for {matrix.shape[1]} proteins.")
    if isinstance(matrix, pd.DataFrame):
        matrix = matrix.to_numpy(dtype=np.float64, na_value=np.nan)
    var = pd.DataFrame(index=pd.Index([str(name) for name in names], dtype=object))
    return Table(matrix, np.arange(len(var)), var, adata, f"adata.obsm[{key!r}]")


def _typed(var: pd.DataFrame) -> np.ndarray | None:
    """Each feature's modality, if a column states it."""
    for column in _TYPE_COLUMNS:
        if column in var:
            codes, labels = pd.factorize(var[column].astype(str), use_na_sentinel=False)
            kinds = [modality_named(label) for label in labels]
            if any(kind in MODALITIES for kind in kinds):
                return np.array([kind or "other" for kind in kinds])[codes]
    return None


def _feature_kinds(var: pd.DataFrame, split: int | None = None) -> np.ndarray:
    if split is not None:
        return np.where(np.arange(len(var)) < split, "rna", "atac")
    if (typed := _typed(var)) is not None:
        return typed
    is_peak = np.array([PEAK.match(str(name)) is not None for name in var.index], dtype=bool)
    # A few gene names look like intervals (IGHV3-30-2), but a set of peaks is never so small.
    if is_peak.sum() < min(100, 0.1 * len(var)):
        is_peak[:] = False
    elif is_peak.any():
        ends = var.index[is_peak].astype(str).str.extract(r"(\d+)$")[0].astype(float).to_numpy()
        is_peak[is_peak] = (ends > 99) | (np.median(ends) <= 99)
    return np.where(is_peak, "atac", "rna")


def recognise(mdata: MuData) -> dict[str, str]:
    """Modalities by their usual names, then by their content."""
    found: dict[str, str] = {}
    named = {key: modality_named(key) for key in mdata.mod}
    guessed = {key: _guess(mdata.mod[key]) for key, name in named.items() if name is None}
    for key, name in (named | guessed).items():
        if name not in MODALITIES or (key in guessed and name in named.values()):
            logger.info("Left out mdata[%r]. To use it, pass modalities=.", key)
        elif name in found:
            raise ValueError(
                f"Both mdata[{found[name]!r}] and mdata[{key!r}] look like {name}: say which is which, as in "
                f"modalities={{'rna_layer': ..., 'protein_layer': ..., 'atac_layer': ...}}."
            )
        else:
            found[name] = key
            if key in guessed:
                logger.info("Took mdata[%r] as %s. If that is wrong, pass modalities=.", key, name)
    return found


def _guess(adata: AnnData) -> str:
    var = in_memory(adata.var)
    if not len(var):
        return "other"
    commonest = str(pd.Series(_feature_kinds(var)).mode()[0])
    if commonest != "rna" or _typed(var) is not None or adata.n_vars > _MAX_PANEL or adata.X is None:
        return commonest
    sample = adata.X[:200]
    sample = sp.csr_matrix(sample.compute() if hasattr(sample, "compute") else sample)
    return "protein" if sample.count_nonzero() > 0.5 * np.prod(sample.shape) else "rna"
