"""Cells in the latent space, and the labels of their neighbours there."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch import Tensor

from networkvi.data import Cells
from networkvi.infer._fitted import Fitted
from networkvi.module import Minibatch


@torch.inference_mode()
def posterior(fitted: Fitted, batches: Iterable[Minibatch], modality: str | None = None) -> Tensor:
    """Means and variances, `(2, n_cells, n_latent)`: from one modality where cells have it, else joint."""
    chunks = []
    for batch in batches:
        found = fitted.module.inference(batch.to(fitted.module.device))
        both = torch.stack([found["qzm"], found["qzv"]])
        if modality is not None:
            only = list(fitted.wirings).index(modality)
            own = torch.stack([found["means"][only], found["log_vars"][only].exp()])
            both = torch.where(found["has"][only], own, both)
        chunks.append(both.cpu())
    return torch.cat(chunks, dim=1)


def transfer_labels(
    fitted: Fitted, reference: Cells, labels_key: str, cells: Cells, n_neighbors: int
) -> pd.DataFrame:
    """Label `cells` by a vote of their nearest labelled cells of `reference`."""
    labels = reference.column(labels_key).astype("category")
    voters = np.flatnonzero(labels.notna())
    if not 0 < n_neighbors < len(voters):
        raise ValueError(
            f"n_neighbors is {n_neighbors}, and {len(voters)} cells have a label: pass fewer, above 0."
        )
    known = posterior(fitted, fitted.minibatches(reference, voters))[0].numpy()
    vote = KNeighborsClassifier(n_neighbors, weights="distance").fit(
        known, labels.cat.codes.to_numpy()[voters]
    )
    latent = posterior(fitted, fitted.minibatches(cells, cells.positions()))[0].numpy()
    shares = vote.predict_proba(latent)
    own = vote.kneighbors(known[:: 1 + len(known) // 2000], n_neighbors + 1)[0][:, 1:]
    columns: dict[str, Any] = {
        "label": pd.Categorical.from_codes(vote.classes_[shares.argmax(1)], labels.cat.categories),
        "uncertainty": 1 - shares.max(1),
        "distance": vote.kneighbors(latent)[0].mean(1) / np.median(own.mean(1)),
    }
    return pd.DataFrame(columns, index=cells.data.obs_names)
