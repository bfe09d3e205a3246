"""Scores of an embedding, and of predicted labels."""

import gc

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from _common import BATCH_KEYS, knn_accuracy
from _integration_data import LONE_TYPES
from sklearn.neighbors import NearestNeighbors


def scib(name: str, data, points: np.ndarray) -> dict[str, float]:
    """scib-metrics' default scores, on exact neighbours."""
    from scib_metrics.benchmark import Benchmarker
    from scib_metrics.nearest_neighbors import NeighborsResults

    def exact(values: np.ndarray, n: int) -> NeighborsResults:
        distances, indices = NearestNeighbors(n_neighbors=n).fit(values).kneighbors(values)
        return NeighborsResults(indices=indices, distances=distances)

    rna, key = data if isinstance(data, ad.AnnData) else data["rna"], BATCH_KEYS[name]
    adata = ad.AnnData(rna.X.copy(), obs=data.obs[[key, "cell_type"]], obsm={"z": points})
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    gc.freeze()  # The benchmarker collects garbage before every metric, which would take most of its time.
    benchmarker = Benchmarker(adata, key, "cell_type", ["z"], progress_bar=False)
    benchmarker.prepare(exact)
    benchmarker.benchmark()
    row = benchmarker.get_results(min_max_scale=False).loc["z"]
    return {"total": row["Total"], "biology": row["Bio conservation"], "batch": row["Batch correction"]}


def neighbourhoods(name: str, data, points: np.ndarray) -> dict[str, float]:
    """What each cell's 15 nearest neighbours are."""
    kind, batch = (data.obs[key].to_numpy(str) for key in ("cell_type", BATCH_KEYS[name]))
    near = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    alike, scores = (kind[near] == kind[:, None]).mean(1), {"knn": knn_accuracy(points, kind)}
    if name == "studies":
        scores["lone"] = np.mean([alike[kind == lone].mean() for lone in LONE_TYPES])
    if name == "media":
        by_chance = 1 - pd.Series(batch).groupby([kind, batch]).transform("size") / (
            kind[:, None] == kind
        ).sum(1)
        scores |= {
            "purity": alike.mean(),
            "mixing": (batch[near] != batch[:, None]).mean() / by_chance.mean(),
        }
    return scores


def classification(chances: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    """Accuracy, and the mean gap between confidence and accuracy in ten bins of confidence."""
    is_right, confidence = chances.idxmax(axis=1).to_numpy(str) == truth, chances.max(axis=1).to_numpy()
    gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - is_right)
    return {"accuracy": is_right.mean(), "calibration error": np.abs(gaps).sum() / len(truth)}
