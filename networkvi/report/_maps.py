"""The values of terms, programs and genes in the cells on the map.

Every term has a map. To bound the file, a weaker one has it for fewer cells: the first of those shown.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from networkvi import explain
from networkvi.report._features import Features
from networkvi.report._terms import TermList
from networkvi.report._values import score

# Shared among all collections, and all modalities. Genes are mostly zero, which takes little room.
MAX_TERM_VALUES = 4_000_000
MAX_GENE_VALUES = 5_000_000
MIN_CELLS = 400
_BLOCK = 1000


def term_maps(terms: TermList, shown: np.ndarray, share: float) -> list[Any]:
    """A score for each kept term."""
    sizes = _sizes(terms.tiers, len(shown), share * MAX_TERM_VALUES)
    return _maps(terms.terms.stream, shown, sizes, lambda scores, _, items: scores[:, terms.kept[items]])


def program_maps(stream: explain.ProgramScores, shown: np.ndarray) -> list[Any]:
    """A score for each program, in every cell."""
    return _maps(stream, shown, np.full(len(stream.kink), len(shown)), lambda scores, *_: scores)


def gene_maps(features: Features, leading: set[str], shown: np.ndarray, share: float) -> list[Any]:
    """A score for each gene. Those named in `leading` get the most cells, and then those that change most."""
    changes = np.abs([each.changes @ features.from_features for each in features.terms.tested.values()])
    rank = np.argsort(-changes.max(0), kind="stable").argsort()
    tiers = np.where([name in leading for name in features.names], 0, np.where(rank < 1000, 1, 2))
    sizes = _sizes(tiers, len(shown), share * MAX_GENE_VALUES)
    # Of a very long list, the genes that change least get no map.
    sizes[(tiers == 2) & (rank >= 2 * share * MAX_GENE_VALUES / MIN_CELLS)] = 0
    weights = features.from_features.tocsc()
    return _maps(features.terms.stream, shown, sizes, lambda _, inputs, items: inputs @ weights[:, items])


def _sizes(tiers: np.ndarray, n_cells: int, budget: float) -> np.ndarray:
    """The cells of each map. Tier 0 gets the most; `MIN_CELLS` goes before the budget."""
    sizes = np.zeros(len(tiers), dtype=int)
    for tier, share in enumerate((0.4, 0.7, 1)):
        chosen = tiers == tier
        even = share * (budget - sizes.sum()) / max(chosen.sum(), 1)
        sizes[chosen] = min(n_cells, max(MIN_CELLS, 100 * int(even / 100)))
    return sizes


def _maps(
    stream: explain.Scores, shown: np.ndarray, sizes: np.ndarray, pick: Callable[..., Any]
) -> list[Any]:
    parts: list[list[np.ndarray]] = [[] for _ in sizes]
    for start in range(0, sizes.max(), _BLOCK):
        block, items = shown[start : start + _BLOCK], np.flatnonzero(sizes > start)
        order, values = np.argsort(block), np.full((len(items), len(block)), np.nan, dtype=np.float32)
        for rows, scores, inputs in stream.read(stream.cells, block[order]):
            picked = pick(scores, inputs, items)
            values[:, order[rows]] = (picked.toarray() if sp.issparse(picked) else picked).T
        for item, row in zip(items, values, strict=True):
            parts[item].append(row[: sizes[item] - start].copy())
    return [score(np.concatenate(rows)) if rows else None for rows in parts]
