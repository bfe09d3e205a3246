"""Matching other data's modalities and features to a model's, by name."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from mudata import MuData

from networkvi.data._layout import Layout, Setup
from networkvi.data._tables import Data, Table, find_tables, masked

PADDED = "networkvi_padded"
"""The `var` column that marks features which `prepare_query_*` filled with zeros."""
_MIN_OVERLAP = 0.1


def tables_for(data: Data, layout: Layout) -> dict[str, Table]:
    """The model's modalities in data that may be laid out otherwise than its own."""
    tables = find_tables(data, setup := _fitting(layout.setup, data, layout))
    if setup.mask_var is not None and any(setup.mask_var in table.var for table in tables.values()):
        # Only for the same mask, under which repeated names were numbered at set-up.
        marked = masked(tables, setup.mask_var)
        tables |= {name: t for name, t in marked.items() if list(t.names) == layout.features.get(name)}
    if "rna" in tables and not isinstance(data, MuData):
        # An AnnData that does not say what it holds may be any of the modalities.
        names, free = (
            tables["rna"].names,
            [name for name in layout.features if name == "rna" or name not in tables],
        )
        shares = {name: pd.Index(layout.features[name]).isin(names).mean() for name in free}
        if shares.pop("atac", 0):
            tables["atac"] = tables["rna"]
        if shares and (best := max(shares, key=shares.__getitem__)) != "rna" and shares[best]:
            tables[best] = tables.pop("rna")
    return {name: tables[name] for name in layout.features if name in tables}


def unmasked(data: Data, layout: Layout) -> dict[str, Table]:
    """The model's modalities with all their features, whichever `mask_var` chose."""
    return tables_for(data, replace(layout, setup=replace(layout.setup, mask_var=None)))


def _fitting(setup: Setup, data: Data, layout: Layout) -> Setup:
    """The set-up, less what points at parts that these data lack."""
    if isinstance(data, MuData):
        mods = {name: key for name, key in setup.mods.items() if key in data.mod}
        if len(mods) < min(len(layout.features), len(data.mod)):
            found = find_tables(data, Setup())
            mods = {name: str(t.mod) for name, t in found.items() if t.mod not in mods.values()} | mods
        layers = {
            name: key
            for name, key in setup.layers.items()
            if name in mods and key in data.mod[mods[name]].layers
        }
        return replace(setup, mods=mods, layers=layers)
    obsm = getattr(data, "obsm", {})
    has_proteins = setup.protein_obsm_key in obsm
    n_columns = sum(len(layout.features.get(name, [])) for name in ("rna", "atac"))
    return replace(
        setup,
        layers={name: key for name, key in setup.layers.items() if key in getattr(data, "layers", {})},
        protein_obsm_key=setup.protein_obsm_key if has_proteins else None,
        protein_names_uns_key=setup.protein_names_uns_key if has_proteins else None,
        split=setup.split if getattr(data, "n_vars", None) == n_columns else None,
    )


def align(table: Table, names: list[str], modality: str, quiet: bool) -> np.ndarray:
    """The model's place for each of the table's features, or -1."""
    wanted = pd.Index(names, dtype=object)
    place = wanted.get_indexer(table.names)
    if (place >= 0).sum() < _MIN_OVERLAP * len(names):
        # The model's names may be in a column, as when one data set is indexed by symbol and one by ID.
        for _, column in table.var.select_dtypes(exclude=["number", "bool"]).items():
            other = np.where(column.duplicated(), -1, wanted.get_indexer(column.astype(str)))
            place = max(place, other, key=lambda found: (found >= 0).sum())
    if PADDED in table.var:
        padded = table.var[PADDED].isin([True]).to_numpy()
        place = np.where(padded, -1, place)
        if padded.all():
            return place
    n_found = int((place >= 0).sum())
    report = f"{table.where} has {n_found:,} of the model's {len(names):,} {modality} features"
    if n_found < _MIN_OVERLAP * len(names):
        raise ValueError(
            f"{report}, which is too few. Its names look like {table.names[0]!r} and the model's like "
            f"{names[0]!r}: use the same kind of name, or leave the modality out."
        )
    if n_found < len(names) and not quiet:
        warnings.warn(f"{report}. The others count as not measured.", stacklevel=2)
    return place
