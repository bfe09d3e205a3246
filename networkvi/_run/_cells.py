"""The one pass over every cell that follows the fits."""

from typing import NamedTuple, Self

import numpy as np
from anndata import AnnData
from tqdm.auto import tqdm

from networkvi.explain import ModelSource
from networkvi.infer import embed, match_confidence
from networkvi.programs import Scoring

_BLOCK = 4096


class Read(NamedTuple):
    """What the fits give for each cell. Without matched modalities or programs, their arrays are `None`."""

    latent: np.ndarray
    confidence: np.ndarray | None
    scores: np.ndarray | None
    is_imputed: np.ndarray | None

    @classmethod
    def of(cls, source: ModelSource, programs: AnnData | None) -> Self:
        fitted, cells, parts = source.fitted, source.cells, []
        scoring = None if programs is None else Scoring.of(programs)
        for start in tqdm(range(0, len(cells), _BLOCK), delay=5, leave=False):
            block = cells.take(np.arange(start, min(start + _BLOCK, len(cells))))
            own = block.positions()
            latent = embed(fitted, fitted.minibatches(block, own))
            confidence = match_confidence(fitted, block, own) if fitted.module.bridges else None
            scores = (None, None) if scoring is None else scoring.scores(block, own, source.decode)
            parts.append((latent, confidence, *scores))
        columns = zip(*parts, strict=True)
        return cls._make(None if each[0] is None else np.concatenate(each) for each in columns)
