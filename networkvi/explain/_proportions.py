"""Changes in the proportions of cell types, under the design of the terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import false_discovery_control

from networkvi.data import Labels
from networkvi.explain._contrasts import Part, contrasts
from networkvi.explain._design import Design
from networkvi.explain._difference import estimate


def differential_proportions(
    types: Labels, design: Design, *, strict: bool, moderated: bool
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Each comparison's table of types, from the strongest rise to the strongest fall."""
    if len(types.values) < 2:
        raise ValueError(f"Proportions need two cell types, and obs[{types.key!r}] has {types.values}.")
    for keys, contrast, parts in contrasts(design, types.codes >= 0, strict=strict):
        counts, n_cells = np.concatenate([_counts(types, part) for part in parts]), contrast.n_cells[:, None]
        # A type's odds take half a cell more at the typical size, so that samples of any size shrink alike.
        extra = 0.5 * n_cells / np.median(n_cells)
        inside, outside = counts + extra, n_cells - counts + extra
        noise = (1 / (counts + 0.5) + 1 / (n_cells - counts + 0.5)) / np.log(2) ** 2
        seen = counts.any(0)
        odds, spread = np.log2(inside / outside)[:, seen], (noise * n_cells)[:, seen]
        found = estimate(contrast, odds, spread, moderated=moderated)
        own, shares = contrast.level == contrast.at, (counts / n_cells)[:, seen]
        is_first = contrast.x > contrast.x[own].mean()
        columns = {
            "cell_type": pd.Index(types.values)[seen],
            "effect": found.effect,
            **found.interval(),
            "pval": (pvalues := found.pvalues()),
            "padj": false_discovery_control(pvalues),
            "proportion1": shares[own & is_first].mean(0),
            "proportion2": shares[own & ~is_first].mean(0),
            "design": str(contrast),
        }
        yield keys, pd.DataFrame(columns).iloc[np.argsort(-found.effect / found.error, kind="stable")]


def _counts(types: Labels, part: Part) -> np.ndarray:
    """Replicates × types."""
    strata, pool = part.level.strata, part.pooled.pool
    cells = np.ones(len(strata.positions)), (strata.of_cell, types.codes[strata.positions])
    return (pool @ sp.csr_matrix(cells, (pool.shape[1], len(types.values)))).toarray()
