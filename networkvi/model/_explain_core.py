"""What the explanations share: the way from `obs` columns to groups of cells."""

import logging
from typing import Any

import numpy as np

from networkvi.data._cells import Cells
from networkvi.interpret._design import Design, Labels
from networkvi.interpret._groups import Groups
from networkvi.interpret._paths import Paths
from networkvi.model._encoding import EncodingMixin

logger = logging.getLogger(__name__)


class ExplainingCore(EncodingMixin):
    """Private steps only."""

    def _design(
        self, cells: Cells, groupby: str, group1: Any, group2: Any, sample_key: str | None, within: str | None
    ) -> Design:
        samples, levels = (None if key is None else _labels(cells, key) for key in (sample_key, within))
        return Design.of(_labels(cells, groupby), group1, group2, samples, levels)

    def _one_comparison(
        self, cells: Cells, groupby: str, group1: Any, group2: Any, sample_key: str | None = None
    ) -> Design:
        design = self._design(cells, groupby, [group1], group2, sample_key, None)
        if len(design.tested) > 1:
            raise ValueError(f"group1 is {group1!r}: name one group.")
        return design

    def _groups(self, cells: Cells, groupby: str | None, indices: Any) -> Groups:
        positions = cells.positions(indices)
        if groupby is None:
            return Groups(positions, np.zeros(len(positions), dtype=np.int64), None)
        labels = _labels(cells, groupby)
        positions = positions[labels.codes[positions] >= 0]
        if not len(positions):
            raise ValueError(f"obs[{groupby!r}] is missing for every cell of indices.")
        return Groups(positions, labels.codes[positions], labels.values)

    def _paths(self, modality: str) -> Paths:
        n_covariates = len(self._layout.categories), len(self._layout.moments)
        return Paths(self.module.eval().encoders[modality], self._prior[modality], *n_covariates)


def _labels(cells: Cells, key: str) -> Labels:
    labels = Labels.of(key, cells.column(key))
    if not labels.values:
        raise ValueError(f"obs[{key!r}] is missing for every cell.")
    if n_missing := int((labels.codes < 0).sum()):
        logger.info("Left out %d cells for which obs[%r] is missing.", n_missing, key)
    return labels
