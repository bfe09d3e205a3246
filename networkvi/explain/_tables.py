"""The tables of many comparisons as one."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

_MAX_PLAIN_ROWS = 1_000_000


def stacked(tables: Iterable[tuple[dict[str, Any], pd.DataFrame]]) -> pd.DataFrame:
    """Each table after the columns that name it. Past a million rows, text is categorical, to save memory."""
    parts: dict[str, list[np.ndarray]] = {}
    codes: dict[str, dict[Any, int]] = {}
    for keys, table in tables:
        for name, column in table.assign(**keys)[[*keys, *table.columns]].items():
            if name in keys or column.dtype.kind not in "biuf":
                own, values = pd.factorize(column, use_na_sentinel=False)
                known = codes.setdefault(name, {})
                column = np.array([known.setdefault(v, len(known)) for v in values.tolist()], np.int32)[own]
            parts.setdefault(name, []).append(np.array(column))
    columns = {}
    for name in list(parts):
        column = np.concatenate(parts.pop(name))
        if name in codes:
            values = pd.Index(list(codes.pop(name)), tupleize_cols=False)
            is_large = len(column) > _MAX_PLAIN_ROWS
            column = pd.Categorical.from_codes(column, values) if is_large else values.take(column).array
        columns[name] = column
    return pd.DataFrame(columns, copy=False)
