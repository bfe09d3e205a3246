"""The cells on the report's map, and the `obs` columns that can colour it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from networkvi.data import Cells, label
from networkvi.report._values import score

MAX_CELLS = 6000
MAX_COLUMNS = 30
MAX_LEVELS = 100
_GRID = 2000


def shown_cells(groups: np.ndarray) -> np.ndarray:
    """The positions of the cells to draw, in an order of which every start is a sample of all groups.

    A group's share of a sample follows the square root of its size, so that small groups show.
    """
    order = np.random.default_rng(0).permutation(len(groups))
    codes = pd.Series(groups[order])
    turn = (codes.groupby(codes).cumcount() + 0.5) / np.sqrt(codes.map(codes.value_counts()))
    return order[np.argsort(turn.to_numpy(), kind="stable")[:MAX_CELLS]]


def on_grid(places: np.ndarray) -> dict[str, list[int]]:
    """`x` and `y` as whole numbers, on one scale."""
    scaled = np.rint(_GRID * (places - places.min(0)) / (np.ptp(places, axis=0).max() or 1)).astype(int)
    return {"x": scaled[:, 0].tolist(), "y": scaled[:, 1].tolist()}


def columns(
    cells: Cells, shown: np.ndarray, needed: Sequence[str], asked: Sequence[str] | None
) -> list[dict[str, Any]]:
    """The `needed` columns, and those `asked` for: by default, any that holds numbers or few categories."""
    obs = cells.obs
    if asked is None:
        # A MuData repeats its modalities' columns, with a prefix.
        own = [key for key in obs if not str(key).startswith("_") and str(key).partition(":")[2] not in obs]
        asked = [key for key in own if _is_useful(obs[key])]
        asked = sorted(asked, key=lambda key: _is_measure(obs[key]))[:MAX_COLUMNS]
    found = {key: cells.column(key) for key in dict.fromkeys([*needed, *asked])}
    return [{"name": str(key)} | _column(values, shown) for key, values in found.items()]


def _is_measure(values: pd.Series) -> bool:
    is_number = pd.api.types.is_float_dtype(values) or pd.api.types.is_integer_dtype(values)
    return is_number and (values.nunique() > MAX_LEVELS or bool((values.dropna() % 1).any()))


def _is_useful(values: pd.Series) -> bool:
    if values.dtype == object and pd.api.types.infer_dtype(values) not in ("string", "boolean"):
        return False
    return _is_measure(values) or 1 < values.nunique() <= min(MAX_LEVELS, len(values) / 2)


def _column(values: pd.Series, shown: np.ndarray) -> dict[str, Any]:
    if _is_measure(values):
        return {"score": score(values.to_numpy(float, na_value=np.nan)[shown])}
    values = values.astype("category").cat.remove_unused_categories()
    codes = values.cat.codes.to_numpy()
    largest = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MAX_LEVELS])
    levels = [label(name) for name in values.cat.categories[largest]]
    return {"levels": levels, "codes": pd.Index(largest).get_indexer(codes[shown]).tolist()}
