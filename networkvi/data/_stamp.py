"""Telling that data were changed in place."""

from typing import NamedTuple, Self

import pandas as pd
from mudata import MuData

from networkvi.data._tables import Data


class Stamp(NamedTuple):
    """The names of cells and features, as they were. An index never changes, so nothing is copied."""

    cells: list[pd.Index]
    features: list[pd.Index]

    @classmethod
    def of(cls, data: Data) -> Self:
        parts = list(data.mod.values()) if isinstance(data, MuData) else [data]
        return cls([data.obs_names, *(part.obs_names for part in parts)], [part.var_names for part in parts])

    def is_of(self, data: Data) -> bool:
        return self.has_features_of(data) and _same(self.cells, self.of(data).cells)

    def has_features_of(self, data: Data) -> bool:
        return _same(self.features, self.of(data).features)


def _same(then: list[pd.Index], now: list[pd.Index]) -> bool:
    return len(then) == len(now) and all(map(pd.Index.equals, then, now))
