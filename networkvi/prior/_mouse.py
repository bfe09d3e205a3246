"""Mouse genes, annotated through their human orthologues."""

from dataclasses import replace
from functools import cache

import pandas as pd

from networkvi.prior import _snapshot
from networkvi.prior._annotations import Annotations
from networkvi.prior._genes import NAME_COLUMNS, human_genes


@cache
def _orthologues() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The bundled mouse genes, and pairs of a row of them and a row of the human genes."""
    mouse, human = _snapshot.table("mouse"), human_genes()._frame
    ids = mouse["human"].str.split("|").explode()
    pairs = pd.DataFrame({"mouse": ids.index, "human": pd.Index(human["id"]).get_indexer(ids)})
    return mouse, pairs[pairs["human"] >= 0]


@cache
def mouse_genes() -> pd.DataFrame:
    """The names of the bundled mouse genes.

    The two organisms' genes are renamed together, so a gene also answers to the names of its one-to-one
    orthologue. That finds older and newer symbols than the table's, and the targets of antibodies.
    """
    (mouse, pairs), human = _orthologues(), human_genes()._frame
    pairs = pairs[~pairs["mouse"].duplicated(keep=False) & ~pairs["human"].duplicated(keep=False)]
    names = (human["name"] + "|" + human["aliases"]).str.strip("|").str.split("|").explode()
    # A name that several human genes share could lead to the wrong one's orthologue.
    names = names[~names.duplicated(keep=False) | (names == human["name"][names.index])]
    aliases: list[list[str]] = [[] for _ in range(len(mouse))]
    for row, name in pairs.join(names.rename("alias"), on="human")[["mouse", "alias"]].to_numpy():
        aliases[row].append(name)
    return mouse.assign(aliases=list(map("|".join, aliases)))[NAME_COLUMNS]


def through_orthologues(human: Annotations) -> Annotations:
    """The bundled human annotations, each given to the gene's mouse orthologues."""
    rows = human.rows.merge(_orthologues()[1], left_on="gene", right_on="human")
    rows = rows.assign(gene=rows["mouse"])[list(human.rows)].drop_duplicates(ignore_index=True)
    # Every mouse prior is matched through the bundled names, so this one need not repeat them.
    return replace(
        human, genes=mouse_genes().assign(ids="", previous="", aliases=""), rows=rows, organism="mouse"
    )
