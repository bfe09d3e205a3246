"""What the page keeps of one comparison, within fixed limits."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from networkvi import explain
from networkvi.data import label
from networkvi.report._values import p_values, rounded

ALPHA = 0.05
MAX_COMPARISONS = 100
# Shared among all comparisons and collections:
MAX_SAMPLE_VALUES = 500_000
MAX_GENE_LISTS = 30_000

Key: TypeAlias = tuple[str | None, str]  # The value of `within` or of the interaction, and the group.


class Tested(NamedTuple):
    """`rows` is indexed by the place of each term or program, and has `hit` (1, -1 or 0) and `turn`.

    `changes` holds the same contrast of the features. `n_cells` counts the group, or all cells of a trend.
    """

    rows: pd.DataFrame
    changes: np.ndarray
    n_cells: int
    points: pd.DataFrame | None
    values: dict[int, np.ndarray]

    def packed(self, kept: pd.Index, digits: int) -> dict[str, Any]:
        """For `data.js`, with the `kept` items numbered anew."""
        rows = self.rows[self.rows.index.isin(kept)]
        order, (test, tests) = kept.get_indexer(rows.index).tolist(), pd.factorize(rows["test"])
        numbers = {"effect": "effect", "low": "ci_low", "high": "ci_high"}
        packed = {key: rounded(rows[column], digits) for key, column in numbers.items()}
        return packed | {
            "order": order,
            "auroc": rounded(rows["auroc"]),
            "padj": p_values(rows["padj"], ALPHA),
            "hit": rows["hit"].tolist(),
            "leader": pd.factorize(rows["representative"])[0].tolist(),
            "top": {item: top for item, top in zip(order, rows["top_genes"], strict=True) if top},
            "test": test.tolist(),
            "tests": list(tests),
            "model": self.rows["design"].iloc[0],
            "samples": self._samples(dict(zip(rows.index, order, strict=True))),
        }

    def _samples(self, numbers: dict[int, int]) -> dict[str, Any] | None:
        if self.points is None:
            return None
        return {
            "points": self.points.rename(columns={"n_cells": "nCells"}).to_dict("records"),
            "values": {numbers[at]: rounded(values) for at, values in self.values.items() if at in numbers},
        }


class Trimmer:
    """Gives each comparison of the largest groups an even share of the limits."""

    def __init__(self, design: explain.Design, n_collections: int) -> None:
        self._is_trend, groups = design.doses is not None, design.groups
        sizes = np.bincount(groups.codes[groups.codes >= 0], minlength=len(groups.values))
        largest = sorted(design.tested, key=lambda code: -sizes[code])[:MAX_COMPARISONS]
        self._groups = {label(groups.values[code]) for code in largest}
        n_levels = 1 if design.levels is None else len(design.levels.values)
        self._share = 1 / (min(len(largest) * n_levels, MAX_COMPARISONS) * max(n_collections, 1))
        self.keys: dict[Key, None] = {}

    def keep(
        self, keys: dict[str, Any], table: pd.DataFrame, compared: explain.Compared
    ) -> dict[Key, Tested]:
        """The comparison under its key, if there is room for it. `table` runs from rises to falls."""
        level, group = keys.get("within", keys.get("interaction")), label(keys["group"])
        key = None if level is None else label(level), group
        is_full = key not in self.keys and len(self.keys) >= MAX_COMPARISONS
        if is_full or not (self._is_trend or group in self._groups):
            return {}
        self.keys[key] = None

        rows = table.assign(hit=(np.sign(table["effect"]) * (table["padj"] < ALPHA)).fillna(0).astype(int))
        # Hits come first. Rises count for more than falls, and a term for more than its look-alikes.
        place = np.arange(1, len(rows) + 1)
        turn = np.minimum(place, 2 * place[::-1]) * np.where(rows["representative"].duplicated(), 3, 1)
        rows["turn"] = np.lexsort((turn, rows["hit"] == 0)).argsort()
        rows["top_genes"] = rows["top_genes"].where(rows["turn"] < MAX_GENE_LISTS * self._share, "")

        contrast, points, values = compared.contrast, None, {}
        own = contrast.level == contrast.at
        if compared.design.samples is not None:
            points = compared.samples({}, np.zeros(1, dtype=int), group)[["sample", "side", "n_cells"]]
            points = points.assign(sample=points["sample"].map(label), x=contrast.x[own].astype(float))
            first = rows.index[rows["turn"] < MAX_SAMPLE_VALUES * self._share / len(points)]
            values = dict(zip(first, contrast.adjusted(compared.means.scores)[own][:, first].T, strict=True))
        n_cells = contrast.n_cells[own & (self._is_trend | (contrast.x > 0))].sum()
        return {key: Tested(rows, contrast.weights @ compared.means.features, int(n_cells), points, values)}
