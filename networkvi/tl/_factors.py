"""Factors of samples: what varies together across cell types from one patient to the next."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Unpack

import numpy as np
import pandas as pd
from anndata import AnnData

from networkvi import stats
from networkvi._messages import listed
from networkvi.data import Data, obs_column
from networkvi.nn import sharing_cores
from networkvi.tl._columns import MIN_CELLS, Covariate, is_numeric, names_samples
from networkvi.tl._profiles import Profiles
from networkvi.tl._programs import ProgramScores, programs_of
from networkvi.tl._source import CountOptions, Source
from networkvi.tl._tables import add_table

_MIN_DF = 4  # The samples of a type, beyond those that the covariates use up.
_MAX_SAMPLES = 5000
_MIN_SD = 0.05  # Of a program in a type that hardly has its genes.
_MAX_FOLD = 5  # Times the median program's variance between samples, over all types.
_MIN_CAP = 2.0  # In variances between cells: where most programs are constant, those that vary must count.
_N_TOP = 5


class TooFewSamples(ValueError):
    """The samples, or their programs, are too few to show what varies between them."""


@sharing_cores()
def sample_factors(
    data: Data,
    programs: AnnData | None = None,
    *,
    sample_key: str | None = None,
    within: str | None = None,
    batch_key: str | None = None,
    covariate_keys: str | Sequence[str] | None = None,
    n_factors: int | None = None,
    reference: AnnData | None = None,
    key_added: str | None = None,
    **counts: Unpack[CountOptions],
) -> AnnData:
    """Find what varies together across cell types from one sample to the next, and place each sample on it.

    The factors are a weighted PCA of each sample's mean of every program in every type. Parallel analysis
    (Buja and Eyuboglu 1992) sets their number. See :doc:`/patients`.

    Parameters
    ----------
    data, **counts
        As in :func:`term_activity`.
    programs
        The result of :func:`discover_programs`. By default, they are found with `within` and `batch_key`.
    sample_key
        The `obs` column of the samples, such as donors.
    within
        The `obs` column of the cell types. By default, all cells are one type.
    batch_key, covariate_keys
        The `obs` columns whose effects are removed first. Numbers count as linear, but for the batch.
    n_factors
        At most 15. By default, as many as stand out from permuted samples, which may be none.
    reference
        An earlier result, on whose factors to place these samples. Nothing is fitted, and its programs and
        covariates are used. `sample_key` and `within` are its own unless given.
    key_added
        Also put the scores in `data.uns[key_added]`, as a table.

    Returns
    -------
    Samples × factors, largest first, in standard deviations of the fitted samples. `obs` has `n_cells` and
    every column that is constant in a sample. Save it with `write_h5ad`.

    `var`
        `variance`, the share of the adjusted, weighted variance between samples; `top_programs`; and
        `associated_with`, the column of `obs` with the best `padj`, if that is under 0.05.
    `uns["loadings"]`
        A row for each `factor`, `cell_type` and `program`, with its `name`. `loading` is the change with the
        factor, in standard deviations of the type's cells, `correlation` is across samples, and `variance`
        ranks the rows by what is explained. The program `"share"` is the type's share, in log2 odds.
    `uns["associations"]`
        For each `factor` and `column` of `obs`: `r2`, `pval` and `padj`, given the batch and covariates.

    Examples
    --------
    >>> cells = adata.copy()
    >>> cells.obs["donor"] = [f"{side} {at % 5}" for at, side in enumerate(cells.obs["condition"])]
    >>> factors = nvi.tl.sample_factors(cells, sample_key="donor", within="cell_type")
    >>> factors.var["associated_with"].iloc[0]
    'condition'
    >>> nvi.tl.sample_factors(cells[cells.obs["donor"] == "control 0"], reference=factors).n_obs
    1
    """
    if reference is not None:
        if any(each is not None for each in (programs, batch_key, covariate_keys, n_factors)):
            raise ValueError(
                "The reference has its own programs, batch_key, covariate_keys and n_factors: leave them out."
            )
        result = _placed(Source.of(data, None, None, **counts), reference, sample_key, within)
    else:
        if not sample_key:
            raise ValueError("This needs samples: pass sample_key, the obs column of the donors or the like.")
        keys = [covariate_keys] if isinstance(covariate_keys, str) else list(covariate_keys or ())
        if sample_key in (within, *keys):
            raise ValueError(
                f"obs[{sample_key!r}] holds the samples: leave it out of within and covariate_keys."
            )
        source = Source.of(data, None, None, **counts)
        if batch_key is not None and _renames(obs_column(data, batch_key), obs_column(data, sample_key)):
            batch_key = None
        keys = list(dict.fromkeys(filter(None, [batch_key, *keys])))
        covariates = [Covariate.of(data, key, as_categories=key == batch_key) for key in keys]
        _check_samples(obs_column(data, sample_key).nunique(), sample_key)
        if programs is None:
            searched = source if batch_key is None else Source.of(data, None, batch_key, **counts)
            programs = programs_of(searched, searched.cells.positions(), within, None)
        result = fitted_factors(ProgramScores(source, programs), sample_key, within, covariates, n_factors)
    add_table(data, key_added, result.to_df())
    return result


def _renames(batch: pd.Series, sample: pd.Series) -> bool:
    """Whether no batch has two samples, so that removing the batch would remove them."""
    return bool(sample.groupby(batch.to_numpy()).nunique().max() == 1)


def _check_samples(n_samples: int, key: str) -> None:
    if not _MIN_DF < n_samples <= _MAX_SAMPLES:
        raise TooFewSamples(
            f"obs[{key!r}] has {n_samples:,} samples, and factors take from {_MIN_DF + 1} to "
            f"{_MAX_SAMPLES:,}. Name another column, or fit on some and place the rest with reference=."
        )


def _has_all(data: Data, covariates: list[Covariate]) -> np.ndarray:
    return np.logical_and.reduce([np.ones(data.n_obs, bool), *(each.codes >= 0 for each in covariates)])


def fitted_factors(
    scores: ProgramScores,
    sample_key: str,
    within: str | None,
    covariates: list[Covariate],
    n_factors: int | None,
    *,
    is_sampled: bool = False,
) -> AnnData:
    """The result of :func:`sample_factors`, from checked arguments; if `is_sampled`, from some cells."""
    data, programs = scores.cells.data, scores.programs
    _check_samples(obs_column(data, sample_key).nunique(), sample_key)
    if not programs.n_vars:
        raise TooFewSamples("There is no program, so samples have nothing to differ in: pass more cells.")
    profiles = Profiles.of(scores, sample_key, within, _has_all(data, covariates), is_sampled=is_sampled)
    profiles = profiles.of_types(profiles.seen.sum(0) > 0)
    table = profiles.covariates(data, covariates)
    centre, spread = table.mean(), table.std(ddof=0).where(table.nunique() > 1, 1)
    design = _design(table, centre, spread)
    df = np.array([rows.sum() - np.linalg.matrix_rank(design[rows]) for rows in profiles.seen.T])
    if not (df >= _MIN_DF).any():
        raise TooFewSamples(
            f"No type has {MIN_CELLS} cells in {_MIN_DF + 1} samples of obs[{sample_key!r}], and in one more "
            "for each batch and covariate. Pass broader types as within, or fewer covariate_keys."
        )
    profiles = profiles.of_types(df >= _MIN_DF)
    design = _design(profiles.covariates(data, covariates), centre, spread)

    sd = np.sqrt(profiles.covariance.diagonal(axis1=1, axis2=2)).clip(min=_MIN_SD)
    means, noise = profiles.columns(sd)
    fit = _capped(stats.adjustment(means, noise, design), len(sd))
    most = stats.most_factors(design, sd.size)
    if n_factors is None:
        n_factors = _count(profiles, sd, design)
    elif not 1 <= n_factors <= most:
        raise ValueError(f"n_factors is {n_factors}: for these samples and programs, pass from 1 to {most}.")
    if not n_factors:
        warnings.warn(
            f"No factor stands out among these {len(design)} samples. For the leading ones, pass n_factors.",
            stacklevel=4,
        )
    residuals, weights = fit.weighted(means, noise, design)
    fit = stats.with_factors(fit, residuals, weights, n_factors, len(sd) if len(sd) > 1 else sd.size)
    values = fit.scores(residuals, weights)
    scale = values.std(0)

    index = pd.Index([f"F{at + 1}" for at in range(n_factors)], dtype=str, name="factor")
    about = {
        "sample_key": sample_key,
        "within": within or "",
        "types": profiles.types.to_numpy(object),
        "depth": profiles.depth,
        "sd": sd,
        "covariates": centre.index.to_frame(index=False)
        .astype(object)
        .assign(centre=centre.to_numpy(float), spread=spread.to_numpy(float)),
        "fit": fit._asdict(),
        "factors": index.to_numpy(object),
        "scale": scale,
        "programs": {"var": programs.var.copy(), "varm": dict(programs.varm), "uns": dict(programs.uns)},
    }
    loadings = _loadings(profiles, programs, design, index, values / scale, residuals, weights)
    explained = np.square(fit.loadings) @ weights.sum(0) / (weights * residuals**2).sum()
    var = pd.DataFrame({"variance": explained, "top_programs": _top_programs(loadings, index)}, index)
    uns = {"loadings": loadings, "networkvi": deepcopy(about)}
    return _tested(AnnData(values / scale, profiles.obs(data), var, uns), design, sample_key)


def _design(table: pd.DataFrame, centre: pd.Series, spread: pd.Series) -> np.ndarray:
    """An intercept and the standardised covariates. A category that the fit lacks counts as their mean."""
    known = table.reindex(columns=centre.index, fill_value=0.0)
    for key, category in table.columns.difference(centre.index):
        own = centre.index.get_level_values("key") == key
        known.loc[:, own] += np.outer(table[key, category], centre[own])
    return np.column_stack([np.ones(len(table)), ((known - centre) / spread).to_numpy(float)])


def _capped(fit: stats.Factors, n_types: int) -> stats.Factors:
    """The same with less weight for a program that would outweigh all others, as a gene of one's sex can."""
    totals = (fit.importance * fit.between).reshape(n_types, -1).sum(0)
    cap = max(_MAX_FOLD * np.median(totals), _MIN_CAP)
    return fit._replace(importance=fit.importance * np.tile(np.minimum(cap / totals, 1), n_types))


def _count(profiles: Profiles, sd: np.ndarray, design: np.ndarray) -> int:
    """The types are permuted against each other; or, if there is one, its programs."""
    seen = list(profiles.seen.T)
    if len(seen) == 1:
        # Programs that go together in cells do so in any means of cells, which says nothing of the samples.
        values, vectors = np.linalg.eigh(profiles.covariance[0] / np.outer(sd, sd))
        whitening = vectors / np.sqrt(values.clip(min=_MIN_SD**2)) @ vectors.T
        profiles, seen = profiles._replace(means=(profiles.means / sd) @ whitening * sd), seen * sd.size
    means, noise = profiles.columns(sd)
    fit = _capped(stats.adjustment(means, noise, design), len(sd))
    residuals, weights = fit.weighted(means, noise, design)
    return stats.count_factors(np.split(np.sqrt(weights) * residuals, len(seen), axis=1), seen, design)


def _loadings(
    profiles: Profiles,
    programs: AnnData,
    design: np.ndarray,
    factors: pd.Index,
    scores: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
) -> pd.DataFrame:
    """How each program and share follows each factor. The shares have no say in the factors."""
    types, n_cells = profiles.types, profiles.n_cells
    columns = [(kind, *each) for kind in types for each in programs.var["name"].items()]
    if len(types) > 1:
        inside, outside = n_cells + 0.5, n_cells.sum(1, keepdims=True) - n_cells + 0.5
        odds, noise = np.log2(inside / outside), (1 / inside + 1 / outside) / np.log(2) ** 2
        shares = stats.adjustment(odds, noise, design).weighted(odds, noise, design)
        residuals, weights = np.hstack([residuals, shares[0]]), np.hstack([weights, shares[1]])
        columns += [(kind, "share", "share of the cells") for kind in types]
    total = (weights * residuals**2).sum(0)
    part = total / total[: profiles.means[0].size].sum() * (np.arange(len(total)) < profiles.means[0].size)
    weights = weights / weights.max(0)
    slopes = stats.regressed(scores, residuals, weights, 1e-3)
    sizes = np.sqrt((scores**2).T @ weights * (weights * residuals**2).sum(0))
    correlation = scores.T @ (weights * residuals) / sizes.clip(min=1e-12)
    table = pd.DataFrame(columns * len(factors), columns=["cell_type", "program", "name"], dtype=object)
    table.insert(0, "factor", factors.repeat(len(columns)).to_numpy(object))
    return table.assign(
        loading=slopes.ravel(), correlation=correlation.ravel(), variance=(part * correlation**2).ravel()
    )


def _top_programs(loadings: pd.DataFrame, factors: pd.Index) -> np.ndarray:
    """Each factor's leading programs, with a sign and the type in which each is strongest."""
    rows = loadings[loadings["program"] != "share"]
    rows = rows.sort_values("variance", ascending=False, kind="stable")
    named = []
    for factor in factors:
        top = rows[rows["factor"] == factor].drop_duplicates("program").head(_N_TOP)
        parts = (
            f"{'+' if row.loading > 0 else '-'} {row.name} in {row.cell_type}" for row in top.itertuples()
        )
        named.append("; ".join(parts))
    return np.array(named, dtype=object)


def _tested(result: AnnData, design: np.ndarray, sample_key: str) -> AnnData:
    """The same with the tests of each factor against each column of the samples."""
    obs, rows = result.obs, list[tuple]()
    donors = [key for key in obs if names_samples(key) and 1 < obs[key].nunique() < len(obs)]
    for key in obs.columns.difference([sample_key, "n_cells", *donors], sort=False):
        column = obs[key]
        has = np.isfinite(column.to_numpy(float, na_value=np.nan)) if is_numeric(column) else column.notna()
        if column[has].nunique() < 2:
            continue
        # Several samples of one donor are one replicate of what holds for the donor.
        unit = np.arange(len(obs))
        for donor in donors:
            codes = pd.factorize(obs[donor])[0]
            if codes.min() >= 0 and codes.max() < unit.max() and column.groupby(codes).nunique().max() == 1:
                unit = codes
        column = column[has]
        tested = (column - column.mean()) / column.std() if is_numeric(column) else pd.get_dummies(column)
        parts = result.X[np.asarray(has)], design[has], tested.to_numpy(float)
        r2, pval = stats.partial_test(
            *(pd.DataFrame(part).groupby(unit[has]).mean().to_numpy() for part in parts)
        )
        rows += zip(result.var_names, [str(key)] * len(r2), r2, pval, strict=True)
    table = pd.DataFrame(rows, columns=["factor", "column", "r2", "pval"])
    table = table.astype({"r2": float, "pval": float}).dropna().sort_values("pval", ignore_index=True)
    table["padj"] = stats.adjusted(table["pval"].to_numpy())
    best = table[table["padj"] < stats.ALPHA].drop_duplicates("factor").set_index("factor")["column"]
    result.var["associated_with"] = np.array([best.get(name, "") for name in result.var_names], dtype=object)
    result.uns["associations"] = table
    return result


def _placed(source: Source, reference: AnnData, sample_key: str | None, within: str | None) -> AnnData:
    about: dict[str, Any] = reference.uns.get("networkvi", {}) if isinstance(reference, AnnData) else {}
    if "fit" not in about:
        raise ValueError(
            "reference must be the AnnData that sample_factors returned, or one read from its file."
        )
    data, sample_key = source.cells.data, sample_key or about["sample_key"]
    known = about["covariates"].astype({"key": str, "category": str}).set_index(["key", "category"])
    keys = known.index.unique("key")
    covariates = [Covariate.of(data, key, as_categories=(key, "") not in known.index) for key in keys]
    if wrong := [each.key for each in covariates if (each.key, "") in known.index and not each.is_linear]:
        raise ValueError(f"obs[{wrong[0]!r}] holds numbers in the reference: convert it with pd.to_numeric.")

    scores = ProgramScores(source, AnnData(**deepcopy(about["programs"])))
    depth = pd.Series(about["depth"], list(about["types"]))
    profiles = Profiles.of(
        scores, sample_key, within or about["within"] or None, _has_all(data, covariates), depth
    )
    if not profiles.seen.any():
        raise ValueError(
            f"No sample has {MIN_CELLS} cells of one of the reference's types: label them as "
            f"{listed(list(depth.index))}."
        )
    profiles = profiles.of_types(np.ones(len(depth), dtype=bool))
    table = profiles.covariates(data, covariates)
    if new := [f"{key} {category!r}" for key, category in table.columns.difference(known.index)]:
        message = f"The reference has no {listed(new, quoted=False)}, whose effect stays in the scores."
        warnings.warn(f"{message} Compare these samples with controls of their own.", stacklevel=4)
    design, fit = _design(table, known["centre"], known["spread"]), stats.Factors(**about["fit"])
    values = fit.scores(*fit.weighted(*profiles.columns(about["sd"]), design)) / about["scale"]
    values = values[:, pd.Index(about["factors"]).get_indexer(reference.var_names)]
    result = AnnData(values, profiles.obs(data), reference.var.copy(), deepcopy(dict(reference.uns)))
    return _tested(result, design, sample_key)
