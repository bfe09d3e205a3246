"""Columns of `obs` as columns of a linear model."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from networkvi.data import Data, obs_column

_MAX_CATEGORIES = 1000


class Covariate(NamedTuple):
    """Each cell's column, or -1 where the covariate is missing, and its value in that column."""

    key: str
    is_linear: bool
    codes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, data: Data, key: str, *, as_categories: bool = False) -> Self:
        """One standardised column for numbers, and else one column for each category."""
        column = obs_column(data, key)
        if is_linear := is_numeric(column) and not as_categories:
            values = numbers(column, key)
            codes = np.where(np.isnan(values), -1, 0)
        else:
            codes, values = pd.factorize(column, sort=True)[0], np.ones(len(column))
        if (codes < 0).all():
            raise ValueError(f"obs[{key!r}] is missing for every cell.")
        if codes.max() >= _MAX_CATEGORIES:
            raise ValueError(
                f"obs[{key!r}] has {codes.max() + 1:,} categories, over the limit of {_MAX_CATEGORIES:,} for "
                "a covariate. If it is a measurement, convert it with pd.to_numeric."
            )
        if n_missing := int((codes < 0).sum()):
            warnings.warn(f"Left out {n_missing:,} cells for which obs[{key!r}] is missing.", stacklevel=4)
        if is_linear:
            values = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
        return cls(key, is_linear, codes, values)

    def sums(self, positions: np.ndarray, stratum: np.ndarray, n_strata: int) -> sp.csr_matrix:
        """Strata × columns: the sum over these cells, each in its stratum."""
        shape = n_strata, self.codes.max() + 1
        return sp.csr_matrix((self.values[positions], (stratum, self.codes[positions])), shape)

    def __str__(self) -> str:
        return f"{self.key} (linear)" if self.is_linear else self.key


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds numbers, and not categories or truth values."""
    return column.dtype.kind in "iuf"


def numbers(column: pd.Series, key: str) -> np.ndarray:
    """A column's finite numbers, with NaN where it is missing."""
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := ~np.isfinite(values) & column.notna().to_numpy()).any():
        raise ValueError(
            f"obs[{key!r}] is {column.iloc[bad.argmax()]!r} for cell {column.index[bad.argmax()]!r}, which "
            "is not a finite number: make it one, or set it to NaN to leave the cell out."
        )
    return values
