"""An `obs` column as groups of cells."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from networkvi._messages import unknown
from networkvi.data._layout import Setup
from networkvi.data._obs import label, obs_column
from networkvi.data._tables import Data

_MAX_CLASSES = 500


class Labels(NamedTuple):
    """An `obs` column as codes, with -1 where it is missing, and the values in use."""

    key: str
    codes: np.ndarray
    values: list[Any]

    @classmethod
    def of(cls, data: Data, key: str) -> Self:
        column = obs_column(data, key).astype("category").cat.remove_unused_categories()
        if column.isna().all():
            raise ValueError(f"obs[{key!r}] is missing for every cell.")
        if n_missing := int(column.isna().sum()):
            warnings.warn(f"Left out {n_missing:,} cells for which obs[{key!r}] is missing.", stacklevel=2)
        return cls(key, column.cat.codes.to_numpy(np.int64), column.cat.categories.tolist())

    def code(self, value: object) -> int:
        """The code of a value, or an error that lists the valid ones."""
        names = [label(known) for known in self.values]
        if label(value) not in names:
            raise ValueError(unknown("group", value, names, f"obs[{self.key!r}]"))
        return names.index(label(value))


def known_labels(data: Data, setup: Setup) -> tuple[np.ndarray, list[str]]:
    """Each cell's class, with -1 if it is unlabelled, and the names of the classes."""
    key = str(setup.labels_key)
    column = obs_column(data, key, setup.key_mods.get(key)).astype("category").cat.remove_unused_categories()
    names = [label(value) for value in column.cat.categories]
    classes = [name for name in dict.fromkeys(names) if name != setup.unlabeled_category]
    if not 2 <= len(classes) <= _MAX_CLASSES:
        raise ValueError(
            f"obs[{key!r}] has {len(classes):,} classes besides {setup.unlabeled_category!r}: labels_key "
            f"needs from 2 to {_MAX_CLASSES}. Name a column of cell types, or leave it out."
        )
    return np.append(pd.Index(classes).get_indexer(names), -1)[column.cat.codes.to_numpy()], classes
