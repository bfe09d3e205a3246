"""Cell types for groups of cells."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, Unpack

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi import prior
from networkvi._memory import check_fits
from networkvi._messages import listed, unknown
from networkvi._tables import PathLike
from networkvi.data import Cells, Data, Labels, evenly, evenly_by, one_hot
from networkvi.programs import Measured, name_groups
from networkvi.tl._source import CountOptions, Source

Markers: TypeAlias = Mapping[str, Iterable[str]] | pd.DataFrame | PathLike
_BLOCK = 4096
_MAX_CELLS, _WHOLE_GROUP = 50_000, 1000  # More cells would not move a mean.


class NoMarkers(ValueError):
    """The data measure no marker."""


def annotate(
    data: Data,
    groupby: str,
    *,
    markers: Markers | None = None,
    tissue: str | Iterable[str] | None = None,
    indices: Any = None,
    key_added: str | None = None,
    **counts: Unpack[CountOptions],
) -> pd.DataFrame:
    """Name each group of cells, such as a cluster, by the markers that it expresses.

    It is a naive Bayes classifier over a tree of Cell Ontology types (Diehl et al. 2016), for human and
    mouse. It reads RNA, and proteins where there are some. Where two types fit, a group gets their common
    ancestor; where none does, `"unknown"`. See :doc:`/naming`.

    Parameters
    ----------
    data, indices, **counts
        As in :func:`term_activity`. Pass all genes, and not only the most variable.
    groupby
        The `obs` column of the groups.
    markers
        Your own types, in place of the bundled ones: an edited :func:`networkvi.prior.markers`, or a dict,
        table or file that :func:`networkvi.prior.read_gene_sets` reads. `"CD8A-"` speaks against a type.
    tissue
        One or several, such as `"blood"` or `"lung"`. Types that belong to other tissues are ruled out. By
        default, they only need more evidence if no other group is of their tissue.
    key_added
        Also put each cell's type in `data.obs[key_added]`.

    Returns
    -------
    One row a group, indexed by `groupby`.

    `cell_type`, `ontology_id`
        The most specific type that has a `confidence` of 0.8, and its Cell Ontology ID.
    `confidence`
        The posterior probability of that type and its subtypes; NaN if the type is unknown. It ranks the
        calls, and is not a calibrated error rate.
    `markers`
        The features that decide it, the type's own first.
    `runner_up`
        The likeliest other type, apart from its ancestors. It may be a subtype.
    `n_cells`
        The group's size.

    Examples
    --------
    >>> nvi.tl.annotate(adata, "cell_type").loc["NK", "cell_type"]
    'NK cell'
    """
    source = Source.of(data, None, None, **counts)
    groups, positions = Labels.of(data, groupby), source.cells.positions(indices)
    positions = positions[groups.codes[positions] >= 0]
    present, codes = np.unique(groups.codes[positions], return_inverse=True)
    read = [name for name in ("rna", "protein") if name in source.cells.matrices]
    table = cell_types([Source(source.cells, name) for name in read], positions, codes, markers, tissue)
    if key_added is not None:
        names = np.full(data.n_obs, None)
        names[positions] = table["cell_type"].to_numpy(object)[codes]
        data.obs[key_added] = pd.Categorical(names)
    return table.set_axis(pd.Index([groups.values[code] for code in present], name=groupby))


def cell_types(
    sources: list[Source],
    positions: np.ndarray,
    codes: np.ndarray,
    markers: Markers | None = None,
    tissue: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """The table of :func:`annotate`, from RNA and proteins. `codes` numbers these cells' groups from 0."""
    var = {source.modality: source.var(source.modality) for source in sources}
    if not var or not len(positions):
        raise NoMarkers("No cell has a group and counts of RNA or proteins, which is what markers are.")
    organism = prior.organism_of(var) or "human"
    types, modalities = in_tissue(_types(markers, organism), tissue), []
    for source, (name, features) in zip(sources, var.items(), strict=True):
        members, labels, _ = prior.marked_features(
            pd.concat([types["markers"], types["absent"]]), features, name, organism
        )
        level = _levels(source.cells, name, positions, codes)
        labels = labels if name == "rna" else labels + " (protein)"
        modalities.append(
            Measured(level, labels, members[: len(types)], members[len(types) :], name == "protein")
        )
    lacking = types.index[sum(each.markers.getnnz(1) for each in modalities) == 0]
    if len(lacking) == len(types):
        raise NoMarkers(
            f"None of the markers is among the features, such as {modalities[0].names[0]!r}. The bundled "
            "ones are for human and mouse genes: for others, pass markers= with the data's own names."
        )
    if markers is not None and not isinstance(markers, pd.DataFrame) and len(lacking):
        warnings.warn(f"The data have no marker of {listed(list(lacking))}.", stacklevel=3)
    return name_groups(modalities, types).assign(n_cells=np.bincount(codes))


def _types(markers: Markers | None, organism: str) -> pd.DataFrame:
    """The cell types, with every column of `prior.markers`."""
    if markers is None:
        given = prior.markers(organism)
    elif isinstance(markers, pd.DataFrame) and {"markers", "parent"} <= set(markers):
        given = markers
    else:
        edges = prior.read_gene_sets(markers)
        signs = {"markers": edges["weight"] > 0, "absent": edges["weight"] < 0}
        given = pd.DataFrame(
            {key: edges[rows].groupby("source")["target"].agg(list) for key, rows in signs.items()}
        )
    table = pd.DataFrame(index=given.index)
    for column, default in {"kind": "cell type", "ontology_id": "", "parent": ""}.items():
        table[column] = given[column].fillna(default) if column in given else default
    table["is_subtype"] = given["is_subtype"].isin([True]) if "is_subtype" in given else False
    for column, values in given.reindex(columns=["tissues", "markers", "absent"]).items():
        table[column] = [_as_list(value) for value in values]
    table = table[table["kind"] == "cell type"]
    if table.empty or table.index.has_duplicates:
        raise ValueError("markers must hold at least one cell type, and each once: index it by their names.")
    return table


def _as_list(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(map(str, value)) if isinstance(value, Iterable) else []


def in_tissue(types: pd.DataFrame, tissue: str | Iterable[str] | None) -> pd.DataFrame:
    """The types that may be in these tissues."""
    if tissue is None:
        return types
    wanted, known = set(map(str.lower, _as_list(tissue))), sorted(set(types["tissues"].explode().dropna()))
    for name in wanted.difference(known):
        raise ValueError(unknown("tissue", name, known, "the markers"))
    kept = types[[not own or bool(wanted.intersection(own)) for own in types["tissues"]]]
    return kept.assign(tissues=[[]] * len(kept))


def _levels(cells: Cells, modality: str, positions: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Groups × features: the mean of log(1 + counts), with RNA at the median library size."""
    shape = codes.max() + 1, len(cells.layout.features[modality])
    check_fits(80.0 * shape[0] * shape[1], f"Naming {shape[0]:,} groups", "Pass a column of clusters.")
    kept = evenly_by(codes, _MAX_CELLS, _WHOLE_GROUP)
    positions, codes = positions[kept], codes[kept]
    sizes = cells.counts(modality, evenly(positions, _BLOCK)).sum(1).A1
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    sums, n_measured = np.zeros((2, *shape))
    for start in range(0, len(positions), _BLOCK):
        block = positions[start : start + _BLOCK]
        values = cells.counts(modality, block).astype(np.float64)
        sizes, mask = values.sum(1).A1, cells.mask(modality, block)
        if modality == "rna":
            values = sp.diags(typical / sizes.clip(min=1)) @ values
        groups = one_hot(codes[start : start + _BLOCK], shape[0]).T @ sp.diags((sizes > 0).astype(float))
        sums += (groups @ values.log1p()).toarray()
        mask = np.ones((1, 1)) if mask is None else mask
        n_measured += groups.sum(1).A * mask if len(mask) == 1 else groups @ mask
    return np.divide(sums, n_measured, out=np.full(shape, np.nan), where=n_measured > 0)
