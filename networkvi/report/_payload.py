"""What the report holds, within fixed limits."""

import base64
from typing import Any

import numpy as np
import pandas as pd

import networkvi
from networkvi.data import label
from networkvi.explain import Design, comparisons
from networkvi.infer import Reading
from networkvi.model import NETWORKVI, parts_of
from networkvi.report._umap import spread_sample, umap

MAX_CELLS = 4000
MAX_GROUPS = 100
# For each modality:
MAX_ROWS = 40_000
MAX_GENE_LISTS = 6000
MAX_ACTIVITIES = 2_400_000
_N_GENES = 12
_NOT_MEASURED = 255


def payload(
    model: NETWORKVI, table: pd.DataFrame, comparison: dict[str, Any], embedding: np.ndarray | None
) -> dict[str, Any]:
    """Everything that `report.js` reads, in plain values."""
    cells = parts_of(model)[1]
    labels = cells.column(comparison["groupby"]).astype("category").cat.remove_unused_categories()
    sizes = np.bincount(labels.cat.codes[labels.cat.codes >= 0])
    kept = np.sort(np.argsort(-sizes, kind="stable")[:MAX_GROUPS])
    groups = [label(name) for name in labels.cat.categories[kept]]
    shown = spread_sample(len(cells), MAX_CELLS)
    places = umap(model.get_latent_representation(indices=shown)) if embedding is None else embedding[shown]
    places = (places - places.min(0)) / (np.ptp(places, axis=0).max() or 1)
    table = table.assign(group=table["group"].astype(object).map(label))
    return {
        "version": networkvi.__version__,
        "groupby": str(comparison["groupby"]),
        "reference": None if comparison["group2"] is None else label(comparison["group2"]),
        "sampleKey": comparison["sample_key"],
        "nCells": len(cells),
        "nGroups": len(sizes),
        "groups": groups,
        "sizes": sizes[kept].tolist(),
        "x": _rounded(places[:, 0]),
        "y": _rounded(places[:, 1]),
        "groupOfCell": pd.Index(kept).get_indexer(labels.cat.codes.to_numpy()[shown]).tolist(),
        "modalities": [
            _modality(model, str(name), rows, groups, shown, comparison)
            for name, rows in table[table["group"].isin(groups)].groupby("modality", sort=False)
        ],
    }


def _modality(
    model: NETWORKVI,
    modality: str,
    table: pd.DataFrame,
    groups: list[str],
    shown: np.ndarray,
    comparison: dict[str, Any],
) -> dict[str, Any]:
    wiring = model.prior[modality]
    ids, n_genes = pd.Index(wiring.term_ids), len(wiring.gene_ids)
    table = table.assign(at=ids.get_indexer(table["term"]), leader=ids.get_indexer(table["representative"]))
    # Groups take turns. Rises count for more than falls, and a term for more than its look-alikes.
    from_top, from_end = (table.groupby("group").cumcount(ascending=way) + 1 for way in (True, False))
    turn = np.minimum(from_top, 3 * from_end) * np.where(table["at"] == table["leader"], 1, 3)
    ranked = table.iloc[np.argsort(turn.to_numpy(), kind="stable")]
    genes = _gene_lists(model, modality, ranked.head(MAX_GENE_LISTS), comparison)
    mapped = ranked["at"].unique()[: max(1, MAX_ACTIVITIES // len(shown))]
    activity = model.get_term_activity(modality=modality, indices=shown, terms=list(ids[mapped]))
    between_terms = wiring.edge_source >= n_genes
    return {
        "name": modality,
        "prior": " ".join(filter(None, [wiring.source, wiring.release])),
        "ids": ids.tolist(),
        "names": wiring.term_names.tolist(),
        "folded": [names[:300] for names in wiring.term_folded],
        "nGenes": wiring.term_n_genes.tolist(),
        "children": (wiring.edge_source[between_terms] - n_genes).tolist(),
        "parents": wiring.edge_target[between_terms].tolist(),
        "activity": dict(zip(mapped.tolist(), map(_bytes, np.asarray(activity.X).T), strict=True)),
        "tables": [
            {
                "group": groups.index(str(group)),
                "term": rows["at"].tolist(),
                "leader": rows["leader"].tolist(),
                "effect": _rounded(rows["effect"]),
                "auroc": _rounded(rows["auroc"]),
                "padj": [float(f"{value:.3g}") for value in rows["padj"].fillna(1)],
                "topGenes": rows["top_genes"].tolist(),
                "genes": genes.get(str(group), {}),
            }
            for group, rows in ranked.head(MAX_ROWS).sort_index().groupby("group", sort=False)
        ],
    }


def _gene_lists(
    model: NETWORKVI, modality: str, rows: pd.DataFrame, comparison: dict[str, Any]
) -> dict[str, dict[int, list[Any]]]:
    """For each group and term, the genes with the largest shares, as name, change and share."""
    # As `get_term_genes`, but with one pass over the cells for all groups.
    (fitted, cells), wiring, lists = parts_of(model), model.prior[modality], dict[str, Any]()
    terms = {group: part["at"].to_numpy() for group, part in rows.groupby("group")}
    design = Design.of(cells.data, group1=list(terms), **comparison)
    for keys, compared in comparisons(fitted, cells, Reading(modality), design, strict=False):
        genes = compared.genes(terms[group := label(keys["group"])])
        genes = genes.iloc[np.argsort(-genes["share"].abs().to_numpy(), kind="stable")]
        genes, lists[group] = genes.groupby("term").head(_N_GENES), {}
        columns = genes["gene"], _rounded(genes["effect"]), _rounded(genes["share"])
        for term, *entry in zip(pd.Index(wiring.term_ids).get_indexer(genes["term"]), *columns, strict=True):
            lists[group].setdefault(int(term), []).append(entry)
    return lists


def _rounded(values: Any) -> list[float]:
    return np.nan_to_num(np.asarray(values, dtype=float)).round(3).tolist()


def _bytes(values: np.ndarray) -> dict[str, Any]:
    """One term's activities in 64 steps between their 1st and 99th percentiles."""
    measured = np.isfinite(values)
    low, high = np.percentile(values[measured], [1, 99]) if measured.any() else (0, 0)
    steps = np.rint(63 * ((values - low) / (high - low or 1)).clip(0, 1))
    codes = np.where(measured, steps, _NOT_MEASURED).astype(np.uint8)
    return {"range": _rounded([low, high]), "steps": base64.b64encode(codes.tobytes()).decode()}
