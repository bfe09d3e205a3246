"""The cells of an atlas that a model is trained on."""

from collections.abc import Mapping

import numpy as np

from networkvi.data import Cells, modality_codes
from networkvi.infer._embedding import posterior
from networkvi.infer._fitted import Fitted
from networkvi.stats import dealt, regions

N_SKETCHED = 50_000
_N_POOLED = 250_000  # Cells that are looked at.
_N_REGIONS = 200


def training_sketch(fitted: Fitted, cells: Cells, measured: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Their positions in order, or `None` for all.

    Every category of a covariate and every set of modalities has an equal claim, which keeps small batches.
    So has every region of the untrained latent space, which keeps rare types.
    """
    if len(cells) <= N_SKETCHED:
        return None
    kinds = [np.zeros(len(cells), int), modality_codes(measured, len(cells)), *cells.codes.T]
    pool = dealt(kinds, _N_POOLED)
    latent = posterior(fitted, fitted.minibatches(cells, pool))[0].numpy()
    return pool[dealt([regions(latent, _N_REGIONS), *(each[pool] for each in kinds)], N_SKETCHED)]
