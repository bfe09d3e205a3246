"""The tables of many comparisons as one."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

MAX_PLAIN_ROWS = 1_000_000
"""A longer table of terms is compact."""

Keyed = Iterable[tuple[dict[str, Any], pd.DataFrame]]


def stacked(tables: Keyed) -> pd.DataFrame:
    """Each table after the columns that name it."""
    return pd.concat(_named(tables), ignore_index=True)


def compact(tables: Keyed) -> pd.DataFrame:
    """:func:`stacked` with text as categories, and single precision for all but p-values."""
    columns: dict[str, Any] = {}
    codes: dict[str, dict[Any, int]] = {}
    for table in _named(tables):
        for name, column in table.items():
            if column.dtype.kind in "biuf":
                is_short = column.dtype.kind == "f" and not name.startswith(("pval", "padj"))
                values = column.to_numpy(np.float32 if is_short else None)
            else:
                own, texts = pd.factorize(column)
                known = codes.setdefault(name, {})
                values = np.array([known.setdefault(text, len(known)) for text in texts.tolist()], np.int32)[
                    own
                ]
            # Grown in place, since joining the parts at the end would hold them twice.
            whole = columns.setdefault(name, values[:0].copy())
            whole.resize(len(whole) + len(values), refcheck=False)
            whole[-len(values) :] = values
    for name, known in codes.items():
        columns[name] = pd.Categorical.from_codes(columns[name], list(known))
    return pd.DataFrame(columns, copy=False)


def _named(tables: Keyed) -> Iterator[pd.DataFrame]:
    return (table.assign(**keys)[[*keys, *table.columns]] for keys, table in tables)
