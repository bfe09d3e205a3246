"""Programs as a stream of scores, and their table."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from scipy.stats import false_discovery_control

from networkvi.data import Cells
from networkvi.explain._comparisons import Compared
from networkvi.explain._tally import Chunk
from networkvi.infer import CHUNK, Fitted, evenly
from networkvi.programs import Scoring

_N_CHECKED = 32


class ProgramScores:
    """The scores of `cells`, read from their counts, so that these can be thinned."""

    n_features = 0

    def __init__(self, fitted: Fitted, cells: Cells, programs: AnnData) -> None:
        self.fitted, self.cells, self._scoring = fitted, cells, Scoring.of(programs, fitted)
        self.modalities, self.kink = [self._scoring.modality], np.zeros(programs.n_vars)

    def read(self, cells: Cells, positions: np.ndarray) -> Iterator[Chunk]:
        for rows, scores in self._scoring.read(self.fitted, cells, positions):
            yield rows, scores, scores[:, :0]

    def places_of(self, programs: AnnData) -> np.ndarray | None:
        """Where the cells of `programs` lie among these; `None` if they are other cells."""
        names, wanted = self.cells.data.obs_names, programs.obs_names
        if not names.equals(wanted) and (names.has_duplicates or wanted.has_duplicates):
            return None
        places = np.arange(len(names)) if names.equals(wanted) else names.get_indexer(wanted)
        # Barcodes recur between studies, so the scores must agree too.
        few = evenly(np.arange(len(places)), _N_CHECKED)
        is_same = (places >= 0).all() and all(
            np.allclose(scores, _dense(programs, few[rows]), atol=1e-2)
            for rows, scores, _ in self.read(self.cells, places[few])
        )
        return places if is_same else None


class StoredScores:
    """The scores that `programs` holds, whose counts are not at hand."""

    n_features = 0

    def __init__(self, programs: AnnData, *, warn: bool) -> None:
        self.cells, self.kink = programs, np.zeros(programs.n_vars)
        self.modalities: list[str] = []
        if warn:
            warnings.warn(
                "These scores are not those of the model's own cells, so the sides cannot be brought to one "
                "depth. Pass their counts as adata, or match_depth=False.",
                stacklevel=4,
            )

    def read(self, cells: AnnData, positions: np.ndarray) -> Iterator[Chunk]:
        for rows in np.split(np.arange(len(positions)), np.arange(CHUNK, len(positions), CHUNK)):
            scores = _dense(cells, positions[rows])
            if not np.isfinite(scores).all():
                raise ValueError("programs.X has values that are not finite: leave those cells out.")
            yield rows, scores, scores[:, :0]


def _dense(programs: AnnData, rows: np.ndarray) -> np.ndarray:
    scores = programs.X[rows]
    return np.asarray(scores.toarray() if sp.issparse(scores) else scores, dtype=np.float32)


def about_programs(programs: AnnData) -> dict[str, np.ndarray]:
    """The columns that name each program."""
    named = {name: programs.var[name].astype(str).to_numpy(object) for name in ("name", "term")}
    return {"program": programs.var_names.to_numpy(object), **named}


def program_table(programs: AnnData, compared: Compared) -> pd.DataFrame:
    """Every program with its test, from the strongest rise to the strongest fall."""
    found = compared.estimate
    columns = {
        "effect": found.effect,
        **found.interval(),
        "auroc": compared.auroc,
        "pval": (pvalues := found.pvalues()),
        "padj": (padj := false_discovery_control(pvalues)),
        "top_genes": programs.var["top_genes"].astype(str).to_numpy(object),
        "design": str(compared.contrast),
    }
    is_hit = padj < 0.05
    strength = np.where(is_hit, found.effect, found.effect / found.error)
    order = np.lexsort((-strength, -np.sign(found.effect) * is_hit))
    return pd.DataFrame(about_programs(programs) | columns).iloc[order]
