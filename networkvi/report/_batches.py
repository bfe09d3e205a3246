"""How well the batches mixed, in words and as a table."""

from typing import Any

import numpy as np
import pandas as pd

from networkvi.data import Labels, label
from networkvi.model import NETWORKVI, parts_of
from networkvi.report._values import rounded
from networkvi.report._words import counted, joined

_N_NAMED = 5
# Groups are named from these values on:
_POOR_MIXING = 0.5
_LOST_PURITY = 0.1


def about_batches(model: NETWORKVI, groupby: str | None, keys: list[str]) -> tuple[str, list[dict[str, Any]]]:
    """A paragraph, and a row for each group, least mixed first. Only a batch column in `keys` gives names."""
    fitted, cells = parts_of(model)
    if (key := fitted.layout.setup.batch_key) is None:
        return "No batches were named, so none were corrected.", []
    if (n_batches := len(Labels.of(cells.data, key).values)) < 2:
        return f"All cells are of one batch of “{key}”.", []
    groupby = None if groupby == key else groupby
    try:
        table = model.check_mixing(groupby).sort_values(["lone", "mixing"], ascending=[False, True])
    except ValueError as error:
        return f"The batches of “{key}” were not checked. {error}", []

    groups = "clusters of like cells" if groupby is None else f"the groups of “{groupby}”"
    text = f"The model corrects for the {n_batches:,} batches of “{key}”."
    if len(shared := table.dropna(subset="mixing")):
        mean = np.average(shared["mixing"], weights=shared["n_cells"])
        text += f" Within {groups}, their mixing is {mean:.2f}, where 1 is fully mixed and 0 is apart."
    troubles = {
        "Poorly mixed": table["mixing"] < _POOR_MIXING,
        "Nearly all from one batch": table["lone"],
        "Merged with other cells by the correction": table["raw_purity"] - table["purity"] > _LOST_PURITY,
    }
    for title, chosen in troubles.items():
        if chosen.any():
            text += f" {title}: {_names(table[chosen], groupby)}."
    return text, [] if groupby is None else _rows(table, is_named=key in keys)


def _names(rows: pd.DataFrame, groupby: str | None) -> str:
    if groupby is None:
        return counted(len(rows), "cluster")
    names = [f"“{label(name)}”" for name in rows.index[:_N_NAMED]]
    return joined(names + [f"{len(rows) - _N_NAMED:,} more"] * (len(rows) > _N_NAMED))


def _rows(table: pd.DataFrame, *, is_named: bool) -> list[dict[str, Any]]:
    mixing, purity = rounded(table["mixing"]), rounded(table["purity"])
    return [
        {
            "name": label(name),
            "mixing": mixing[at],
            "purity": purity[at],
            "onlyIn": (label(row["main_batch"]) if is_named else "one batch") if row["lone"] else None,
        }
        for at, (name, row) in enumerate(table.iterrows())
    ]
