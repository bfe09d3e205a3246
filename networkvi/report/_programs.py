"""The programs, as the page lists them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from networkvi.report._analysis import Programs
from networkvi.report._features import Features
from networkvi.report._tested import ALPHA, Key
from networkvi.report._values import p_values, rounded
from networkvi.report._words import feature_noun

MAX_WEIGHTS = 200  # Of each program, in each modality.
_N_TOP = 5


def packed_programs(
    programs: Programs, features: Mapping[str, Features], keys: Sequence[Key], digits: int, maps: list[Any]
) -> dict[str, Any]:
    """For `data.js`."""
    var, kept = programs.found.var, pd.RangeIndex(programs.found.n_vars)
    weights = [_weights(programs.found, at, features) for at in kept]
    results = [programs.tested[key].packed(kept, digits) if key in programs.tested else None for key in keys]
    for result in filter(None, results):
        result["top"] = {at: ", ".join(entry["name"] for entry in weights[at][:_N_TOP]) for at in kept}
    about = {
        "term": var["term"].astype(str).tolist(),
        "padj": p_values(var["padj"], ALPHA),
        "variance": rounded(var["variance"], 4),
        "stability": rounded(var["stability"]),
        "isStable": var["stable"].tolist(),
    }
    return {
        "id": "programs",
        "name": "Programs",
        "noun": "program",
        "unit": "score (SD)",
        "introduction": "A program is a set of genes that rise together in these cells, found without any "
        "labels. It is named after the term that fits it best, if any does. A stable one comes back in both "
        "halves of the cells. Variance is its share of all variation, and a rise is in standard deviations.",
        "ids": var.index.tolist(),
        "names": var["name"].astype(str).tolist(),
        "sizes": var["n_genes"].tolist(),
        "about": [dict(zip(about, row, strict=True)) for row in zip(*about.values(), strict=True)],
        "weights": weights,
        "results": results,
        "maps": maps,
    }


def _weights(programs: AnnData, at: int, features: Mapping[str, Features]) -> list[dict[str, Any]]:
    """A program's heaviest features, those of the searched modality first."""
    uns, entries = programs.uns["networkvi"], []
    weights, listed = (np.asarray(programs.varm[key][at]) for key in ("weights", "annotated"))
    ids, labels, owners = (np.asarray(uns[key]) for key in ("features", "feature_labels", "feature_modality"))
    for modality in dict.fromkeys([uns["modality"], *owners]):
        own = np.flatnonzero((owners == modality) & (weights > 0))
        own = own[np.argsort(-weights[own], kind="stable")[:MAX_WEIGHTS]]
        known = features.get(modality)
        places = np.full(len(own), -1) if known is None else known.ids.get_indexer(ids[own])
        entries += [
            {
                "modality": modality,
                "kind": feature_noun(modality),
                "feature": None if place < 0 else place,
                "name": labels[feature] if known is None or place < 0 else known.names[place],
                "weight": weight,
                "listed": bool(listed[feature]),
            }
            for feature, place, weight in zip(own, places.tolist(), rounded(weights[own]), strict=True)
        ]
    return entries
