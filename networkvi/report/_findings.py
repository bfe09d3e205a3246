"""The report's first sentences: what was found."""

import pandas as pd

from networkvi.report._terms import TermList
from networkvi.report._tested import Key
from networkvi.report._words import counted, joined

_N_NAMED = 3


def about_terms(terms: TermList, name: str, titles: dict[Key, str]) -> str:
    """The hits of one collection: by name for one comparison, and by number for several."""
    tables = {titles[key]: tested.rows for key, tested in terms.tested.items()}
    hits = {title: rows[rows["hit"] != 0] for title, rows in tables.items() if rows["hit"].any()}
    if not hits:
        return f"{name}: none of the {len(terms.network.wiring.term_ids):,} is significant."
    if len(tables) > 1:
        rows = pd.concat(hits.values())
        n_up, n_down = (rows.index[rows["hit"] == way].nunique() for way in (1, -1))
        text = f"{name}: {n_up:,} up and {n_down:,} down, in at least one of {len(tables):,} comparisons."
        rises = rows[rows["hit"] > 0].groupby("name")["turn"].agg(["size", "mean"])
        common = rises[2 * rises["size"] > len(tables)].sort_values(["size", "mean"], ascending=[False, True])
        return text + "".join(f" “{term}” is up in {n} of them." for term, n in common["size"][:1].items())
    ((title, rows),) = hits.items()
    up, down = rows[rows["hit"] > 0], rows[rows["hit"] < 0][::-1]
    leaders = (up if len(up) else down).drop_duplicates("representative")["name"].head(_N_NAMED)
    return (
        f"{name}, {title}: {len(up):,} up and {len(down):,} down. "
        f"The {'rises' if len(up) else 'falls'} are led by {joined(f'“{each}”' for each in leaders)}."
    )


def about_programs(var: pd.DataFrame) -> str:
    """How many programs there are, and the largest that have a name."""
    if var.empty:
        return "No gene program stands out from the noise."
    text = f"{counted(len(var), 'gene program')} found, {var['stable'].sum():,} of them stable."
    named = var["name"][(var["term"] != "") & var["stable"]].head(_N_NAMED)
    return text + (
        f" Those with a name are led by {joined(f'“{each}”' for each in named)}." if len(named) else ""
    )
