"""Features of another genome than the prior's."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from networkvi.prior._genes import genome_build
from networkvi.prior._text import as_text

OTHER_GENOME = "other genome"
_PREFIX = re.compile(r"(GRC[hm]\d+|hg\d+|mm\d+)[_.-]")
_STABLE_ID = re.compile(r"(ENS[A-Z]*G|FBgn|WBGene)\d{6}")
_ORGANISMS = {"ENSG": "human", "ENSMUSG": "mouse", "hg": "human", "hs": "human", "mm": "mouse"}


def of_other_genome(features: pd.DataFrame, columns: Sequence[Sequence[str]], organism: str) -> np.ndarray:
    """In data of two organisms, as from a barnyard run, which features are not the prior's."""
    builds = [[_of_build(name) for name in as_text(features["genome"])]] if "genome" in features else []
    for stated in (*([_stated(name) for name in column] for column in columns), *builds):
        foreign = ~np.isin(stated, ["", organism])
        if organism in stated and foreign.any():
            warnings.warn(
                f"{foreign.sum():,} of {len(foreign):,} features, such as {features.index[foreign][0]!r}, "
                f"are of another genome than the {organism} prior's. They are modelled, but reach no term.",
                stacklevel=5,
            )
            return foreign
    return np.zeros(len(features), dtype=bool)


def warn_of_other_organism(columns: Sequence[Sequence[str]], kinds: Sequence[str], organism: str) -> None:
    """Say so where genes are matched to the prior's by a likeness of their names alone."""
    stated = [[_stated(name) for name in column] for column in columns]
    if organism not in _ORGANISMS.values() or any(organism in column for column in stated):
        return
    n_other_case = sum(kind.endswith("other case") for kind in kinds)
    for column, found in zip(columns, stated, strict=True):
        if len(ids := [name for name, own in zip(column, found, strict=True) if own]) > len(column) / 2:
            evidence = f"The features' IDs, such as {ids[0]!r}, are not {organism}"
            break
    else:
        if n_other_case <= len(kinds) / 4:
            return
        evidence = f"{n_other_case:,} of {len(kinds):,} features are in another case than {organism} symbols"
    warnings.warn(
        f"{evidence}. They take the terms of the {organism} gene of the same name, which need not be their "
        "orthologue. For another organism, give its own annotations as the prior.",
        stacklevel=5,
    )


def _stated(name: str) -> str:
    """The organism that a name's prefix or ID states."""
    if found := _PREFIX.match(name):
        return _of_build(found[1])
    return _ORGANISMS.get(found[1], found[1]) if (found := _STABLE_ID.search(name)) else ""


def _of_build(text: str) -> str:
    return _ORGANISMS.get(genome_build(text)[:2], "")
