"""Gene programs: finding them with no labels, scoring cells with them, and testing them between groups."""

import warnings
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from networkvi import programs as search
from networkvi._modalities import record
from networkvi.data import Cells, Data, Labels, by_cell, evenly, scaled_chunks
from networkvi.nn import sharing_cores
from networkvi.prior import Collection, Wiring
from networkvi.stats import ALPHA
from networkvi.tl._comparisons import Compared, compare
from networkvi.tl._design import Design, Options, source_and_design
from networkvi.tl._recurrence import recurrence
from networkvi.tl._source import CountOptions, Source, with_features
from networkvi.tl._tables import add_scores, add_table, adjust, stacked
from networkvi.tl._tally import Chunk, Scores

_N_CHECKED = 32
_BLOCK = 256
_N_FIRST = 10
_MIN_EXPRESSED = 0.15  # Of the level of the type with the most. Less is mostly ambient RNA.


@sharing_cores()
def discover_programs(
    data: Data,
    *,
    indices: Any = None,
    within: str | None = None,
    sample_key: str | None = None,
    modality: str | None = None,
    prior: Collection | Wiring | None = None,
    batch_key: str | None = None,
    key_added: str | None = None,
    **counts: Unpack[CountOptions],
) -> AnnData:
    """Find the sets of genes that rise together in these cells, name them, and score every cell.

    It needs no labels, and the data set the number of programs. They are varimax factors (Kaiser 1958) of the
    Pearson residuals (Lause et al. 2021), and fainter ones grown from the prior's terms. See
    :doc:`/programs`.

    Parameters
    ----------
    data, indices, **counts
        As in :func:`term_activity`.
    within
        An `obs` column, such as the cell type. Only what varies inside its groups is found.
    sample_key
        The `obs` column of the samples, such as patients. Only what varies inside them is found, and `var`
        says in which of them each program recurs. See :doc:`/patients`.
    modality
        The modality to search and to score from; by default the first. The others get weights too.
    prior
        The only terms that may name the programs, as in :func:`term_activity`. By default, names come from
        :func:`networkvi.prior.markers`, and else from the Gene Ontology, Hallmark and Reactome.
    batch_key
        The `obs` column of the batches, which then make no program. Nor does library size.
    key_added
        Also put the scores in `data.obsm[key_added]`, and the programs' names in `data.uns[key_added]`.

    Returns
    -------
    Cells × programs, largest first, in standard deviations of these cells, with a copy of `obs`. Save it
    with `write_h5ad`. In `var`:

    `name`, `term`, `padj`
        The name that fits best, its ID, and its adjusted p-value. Where none fits, `term` is empty and
        the name is `"unnamed: "` and the first genes.
    `kind`
        `"cell type"`, `"state"`, `"process"` or `"technical"`; `"unknown"` if nothing fits.
    `evidence`, `runner_up`
        Its first genes among those of the name, and the name that fits next best.
    `top_genes`, `n_genes`
        The ten genes of most weight, and the number with any. Other modalities have `top_protein` or
        `top_atac`.
    `variance`
        The share of the searched features' standardised variance that it explains.
    `stability`, `stable`
        The cosine of its weights with those found in either half of the cells, whichever is less; and
        whether that reaches 0.8.
    `source`
        `"strong"` if it stands out among all genes; `"grown"` if it was grown from a few;
        `"population"` if it marks a cluster of cells that no other program does.
    `added_genes`, `dropped_genes`
        Up to 50 of its genes that the term lacks, and of the term's genes that it lacks.
    `varies_most_in`
        With `within`, the group in which its score varies most.
    `n_samples`, `samples`, `recurrence`
        With `sample_key`: in how many samples its genes rise together, and in which; and whether that makes
        it `"shared"`, `"private"` to one, or `"unclear"`.

    `varm["weights"]` is programs × the features, one modality after another, as named in
    `uns["networkvi"]["features"]`; it is positive for a program's features and zero for all others.
    `varm["annotated"]` marks the features of its term.

    Examples
    --------
    >>> programs = nvi.tl.discover_programs(adata)
    >>> bool(programs.var["top_genes"].str.contains("ISG15").any())
    True
    """
    source = Source.of(data, modality, batch_key, **counts)
    positions = source.cells.positions(indices)
    found = programs_of(source, positions, within, source.take_prior(prior), sample_key)
    return add_scores(data, key_added, found, positions)


@sharing_cores()
def score_programs(
    data: Data,
    programs: AnnData,
    *,
    indices: Any = None,
    batch_key: str | None = None,
    key_added: str | None = None,
    **counts: Unpack[CountOptions],
) -> AnnData:
    """Score other cells, such as a query or another study, with programs that were found before.

    A score is the best linear unbiased estimate of its factor (Bartlett 1937). Nothing is fitted: it depends
    on no other cell, and is on the scale of those in which the programs were found. A gene that the cells
    lack counts as its mean there. `programs` is the result of :func:`discover_programs`, or some of its
    columns, and the other parameters are that function's.

    Examples
    --------
    >>> programs = nvi.tl.discover_programs(adata[::2, :500])
    >>> nvi.tl.score_programs(adata, programs).shape == (adata.n_obs, programs.n_vars)
    True
    """
    source = Source.of(data, None, batch_key, **counts)
    positions = source.cells.positions(indices)
    return add_scores(data, key_added, ProgramScores(source, programs).scored(positions), positions)


@sharing_cores()
def rank_terms(
    data: Data,
    *,
    indices: Any = None,
    within: str | None = None,
    modality: str | None = None,
    prior: Collection | Wiring | None = None,
    batch_key: str | None = None,
    key_added: str | None = None,
    **counts: Unpack[CountOptions],
) -> pd.DataFrame:
    """The terms whose genes vary together more than random genes of like expression do.

    Like PAGODA (Fan et al. 2016), it needs no labels. Broad terms, with over a tenth of the genes, are left
    out. Parameters are as in :func:`discover_programs`; `key_added` puts the table in `data.uns`.

    Returns
    -------
    One row a term, by rising `pval`.

    `term`, `name`, `n_genes`, `top_genes`
        The term's ID, name and size, and the genes that carry most of its variance.
    `variance_ratio`
        The variance of the sum of its genes, over that of matched sets.
    `residual_ratio`
        For RNA, the same once the strong programs are removed, where faint terms show.
    `pval`, `padj`
        From the two ratios, corrected for trying both; then adjusted over the terms.

    Examples
    --------
    >>> ranked = nvi.tl.rank_terms(adata[:, :500], within="cell_type")
    >>> ranked["pval"].is_monotonic_increasing
    True
    """
    source = Source.of(data, modality, batch_key, **counts)
    table = varying_terms(source, source.cells.positions(indices), within, source.take_prior(prior))
    return add_table(data, key_added, table)


@sharing_cores()
def differential_programs(
    data: Data,
    programs: AnnData,
    groupby: str,
    group1: Any = None,
    group2: Any = None,
    *,
    match_depth: bool = True,
    moderated: bool = True,
    key_added: str | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """The programs that differ between groups, by a moderated t-test of the samples' means (Smyth 2004).

    The cells of `data` are scored with `programs`, the result of :func:`discover_programs` or some of its
    columns. Other parameters are as in :func:`differential_terms`.

    Returns
    -------
    Every program for each comparison: rising hits (`padj` < 0.05) by `effect`, the others by their
    evidence, then falling hits. With `within`, a program is tested only in the types that express its
    first genes; in the others, `pval` and `padj` are NaN.

    `group`, `program`, `name`, `term`, `top_genes`
        The group tested, and the program as `programs.var` describes it.
    `effect`, `ci_low`, `ci_high`, `auroc`, `design`
        As for terms, in standard deviations of the cells in which the programs were found.
    `pval`, `padj`
        The test's p-value; then adjusted over the table.

    Examples
    --------
    >>> programs = nvi.tl.discover_programs(adata[:, :500])
    >>> table = nvi.tl.differential_programs(adata, programs, "condition", "stimulated")
    >>> bool(table["effect"].iloc[0] > 1)
    True
    """
    source, design = source_and_design(data, (groupby, group1, group2), None, **options)
    scores = ProgramScores(source, programs)
    table = program_table(scores, programs, design, match_depth=match_depth, moderated=moderated)
    return add_table(data, key_added, table)


def programs_of(
    source: Source,
    positions: np.ndarray,
    within: str | None,
    prior: Collection | None,
    sample_key: str | None = None,
) -> AnnData:
    """The result of :func:`discover_programs`."""
    found = searched_programs(source, positions, within, prior, sample_key)
    if found.n_obs == len(positions):
        return found
    return search.Scoring.of(found).scored(source.cells, positions, found, source.decode)


def searched_programs(
    source: Source,
    positions: np.ndarray,
    within: str | None = None,
    prior: Collection | None = None,
    sample_key: str | None = None,
) -> AnnData:
    """The same for only the cells that were searched."""
    samples = Labels.of(source.cells.data, sample_key) if sample_key else None
    if samples is not None and len(set(samples.codes[positions]) - {-1}) < 2:
        raise ValueError(f"These cells have one sample of obs[{sample_key!r}]: leave sample_key out.")
    residuals, wirings, naming = _searched(source, positions, within, prior, samples)
    has_markers = not record(source.modality).is_regions
    vocabulary = search.Vocabulary.of(source.var(source.modality), source.modality) if has_markers else None
    is_chosen = prior is not None or source.prior is not None
    found = search.discover(residuals, wirings, naming, source.decode, vocabulary, is_chosen=is_chosen)
    if samples is not None:
        about = recurrence(
            residuals.held, search.Scoring.of(found), residuals.positions, samples, residuals.within
        )
        found.var = found.var.assign(**about)
    return found


def varying_terms(
    source: Source, positions: np.ndarray, within: str | None, prior: Collection | None
) -> pd.DataFrame:
    """The result of :func:`rank_terms`."""
    residuals, wirings, naming = _searched(source, positions, within, prior)
    return search.rank_terms(residuals, wirings[source.modality], naming)


def _searched(
    source: Source,
    positions: np.ndarray,
    within: str | None,
    prior: Collection | None,
    samples: Labels | None = None,
) -> tuple[search.Residuals, dict[str, Wiring], search.Terms]:
    groups = None if within is None else Labels.of(source.cells.data, within)
    residuals = search.Residuals(source.cells, source.scalers, source.modality, positions, groups, samples)
    try:
        wirings = source.wirings
    except ValueError as error:
        # Programs need no names, so genes that the bundled ontology does not know will do.
        if source.prior is not None:
            raise
        if prior is None:
            warnings.warn(f"Nothing can be named. {error}", stacklevel=5)
        wirings = source.wired(None)
    return (
        residuals,
        wirings,
        search.Terms.of(wirings[source.modality] if prior is None else source.sets(prior)),
    )


class ProgramScores:
    """The scores of a source's cells, read from their counts, so that these can be downsampled."""

    def __init__(self, source: Source, programs: AnnData) -> None:
        self.programs, self._scoring = programs, source.scoring(programs)
        modality, names, ids = self._scoring[:3]
        self.cells, self._decode = source.cells, source.decode
        if names != source.cells.layout.features.get(modality):
            self.cells, self._decode = with_features(source.cells, modality, names, ids, quiet=False), None
        self.modalities, self.n_scores = [modality], programs.n_vars
        # Each program's "feature" is the mean count of its first genes. Antibodies have no zero to go by.
        is_own = np.asarray(programs.uns["networkvi"]["feature_modality"]) == modality
        weights = np.asarray(programs.varm["weights"])[:, is_own]
        is_first = (weights > 0) & (weights >= np.sort(weights)[:, -_N_FIRST:][:, :1])
        self.n_features = programs.n_vars if record(modality).inputs != "log" else 0
        self._first = is_first[: self.n_features].T.astype(np.float32)

    def read(self, cells: Cells, positions: np.ndarray) -> Iterator[Chunk]:
        scoring = self._scoring
        for rows, inputs in scaled_chunks(cells, scoring.modality, scoring.scaler, positions):
            yield rows, scoring.sums(inputs) - scoring.offset, by_cell(inputs) @ self._first

    def scored(self, positions: np.ndarray) -> AnnData:
        """The result of :func:`score_programs`."""
        return self._scoring.scored(self.cells, positions, self.programs, self._decode)

    def positions_of(self, programs: AnnData) -> np.ndarray | None:
        """Where the cells of `programs` lie among these; `None` if they are other cells."""
        names, wanted = self.cells.data.obs_names, programs.obs_names
        if not names.equals(wanted) and (names.has_duplicates or wanted.has_duplicates):
            return None
        found = np.arange(len(names)) if names.equals(wanted) else names.get_indexer(wanted)
        # Barcodes recur between studies, so the scores must agree too.
        few = evenly(np.arange(len(found)), _N_CHECKED)
        is_same = (found >= 0).all() and all(
            np.allclose(scores, _dense(programs, few[rows]), atol=1e-2)
            for rows, scores, _ in self.read(self.cells, found[few])
        )
        return found if is_same else None


class StoredScores:
    """The scores that `programs` holds, whose counts are not at hand."""

    n_features = 0

    def __init__(self, programs: AnnData, *, warn: bool) -> None:
        self.cells, self.n_scores = programs, programs.n_vars
        self.modalities: list[str] = []
        if warn:
            warnings.warn(
                "These scores are not those of the model's own cells, so the sides cannot be brought to one "
                "depth. Pass their counts as adata, or match_depth=False.",
                stacklevel=4,
            )

    def read(self, cells: AnnData, positions: np.ndarray) -> Iterator[Chunk]:
        for rows in np.split(np.arange(len(positions)), np.arange(_BLOCK, len(positions), _BLOCK)):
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


def program_table(
    scores: Scores, programs: AnnData, design: Design, *, match_depth: bool, moderated: bool
) -> pd.DataFrame:
    """The table of :func:`differential_programs`."""
    if not programs.n_vars:
        raise ValueError("programs has no columns, so there is nothing to test.")
    found = compare(scores, design, strict=design.is_named, match_depth=match_depth, moderated=moderated)
    table = stacked((keys, program_rows(programs, each)) for keys, each in found)
    adjust(table)
    return ranked_programs(table, programs.n_vars)


def program_rows(programs: AnnData, compared: Compared) -> pd.DataFrame:
    """Every program with its test, for :func:`adjust` and then :func:`ranked_programs`."""
    found = compared.estimate
    columns = {
        "effect": found.effect,
        **found.interval(),
        "auroc": compared.auroc,
        "pval": found.pvalues(),
        "padj": np.nan,
        "top_genes": programs.var["top_genes"].astype(str).to_numpy(object),
        "design": str(compared.contrast),
    }
    design, levels = compared.design, compared.means.features
    if design.levels is not None and not design.is_interaction and levels.shape[1]:
        is_high = compared.contrast.x > compared.contrast.x.mean()
        columns["expression"] = np.maximum(levels[is_high].mean(0), levels[~is_high].mean(0))
    return pd.DataFrame(about_programs(programs) | columns)


def ranked_programs(table: pd.DataFrame, n_programs: int) -> pd.DataFrame:
    """Stacked and adjusted tables of programs, each from the strongest rise to the strongest fall."""
    if "expression" in table:
        levels = table.pop("expression").to_numpy().reshape(-1, n_programs)
        table.loc[(levels < _MIN_EXPRESSED * levels.max(0)).ravel(), "pval"] = np.nan
        adjust(table)
    effect, is_hit = table["effect"], table["padj"] < ALPHA
    strength = np.where(is_hit, effect, effect / (table["ci_high"] - table["ci_low"]))
    strength = np.where(table["pval"].isna(), 0, strength)
    order = np.lexsort((-strength, -np.sign(effect) * is_hit, np.arange(len(table)) // n_programs))
    return table.iloc[order].reset_index(drop=True)
