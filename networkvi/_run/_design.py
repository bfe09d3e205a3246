"""A run's study design: its checks before training, and its tables."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from networkvi import tl
from networkvi._messages import with_flag
from networkvi._run._options import CLUSTER, KEYS, OWN_COLUMNS, Options
from networkvi.data import Data, Labels, Setup, modality_codes, obs_column, registration_of
from networkvi.explain import ModelSource
from networkvi.infer import Reading
from networkvi.model import NETWORKVI, parts_of
from networkvi.prior import Collection, read_collection
from networkvi.report import Analysis, BySample, analyse, as_ranks, is_ranked

logger = logging.getLogger(__name__)

_MAX_LOST = 0.8  # Of the groups' difference, to a correction of the batches.
_N_GENES_BY_SAMPLE = 300


def is_any_cluster_needed(data: Data, options: Options) -> bool:
    """Whether the design rests on clusters that the run has yet to find."""
    return options.groupby is None or any(
        key in options.columns() and key not in data.obs for key in OWN_COLUMNS
    )


def is_batch_the_groups(data: Data, options: Options) -> bool:
    """Whether a cell's batch all but tells its group, so that to correct the one would remove the other."""
    if options.batch_key is None or options.groupby in (None, *OWN_COLUMNS):
        return False
    groups, batches = (
        obs_column(data, key).reset_index(drop=True) for key in (options.groupby, options.batch_key)
    )
    if options.trend:
        doses = pd.to_numeric(groups.astype(object))
        return (
            doses.groupby(batches, observed=True).transform("mean").where(doses.notna()).var()
            > _MAX_LOST * doses.var()
        )
    # For each group, the share of the variance of being in it that lies between batches.
    table = pd.DataFrame({"batch": batches, "group": groups}).value_counts().unstack(fill_value=0)
    table = table.loc[table.any(axis=1), table.any()]
    shares, sizes = table.sum() / table.to_numpy().sum(), table.sum(axis=1)
    between = np.average((table.div(sizes, axis=0) - shares) ** 2, axis=0, weights=sizes)
    total = (shares * (1 - shares)).to_numpy()
    # In a search for markers, one sorted population is no reason to leave all batches uncorrected.
    return (between.sum() / total.sum() if options.reference is None else (between / total).max()) > _MAX_LOST


def _design(data: Data, options: Options) -> tl.Design:
    return tl.Design.of(
        data,
        options.groupby or CLUSTER,
        None,
        options.reference,
        Setup(options.batch_key, options.categorical_covariates),
        # Clusters are only ranked, and one patient's own must be ranked too.
        sample_key=options.sample_key or False if options.groupby in (None, CLUSTER) else options.sample_key,
        within=options.within,
        covariate_keys=[*options.covariates, *options.categorical_covariates],
        interaction=options.interaction,
        trend=options.trend,
    )


def check_design(data: Data, options: Options) -> None:
    """Refuse a design in which nothing can be tested, as far as that shows before there are clusters."""
    if is_any_cluster_needed(data, options):
        options = Options(
            **vars(options) | {name: None for name in KEYS if getattr(options, name) in OWN_COLUMNS}
        )
    for key, what in ((options.sample_key, "samples"), (options.proportions, "cell types")):
        if key and len(values := Labels.of(data, key).values) < 2:
            raise ValueError(f"The design needs two {what} or more, and obs[{key!r}] has {values}.")
    if options.pseudobulk:
        tl.require_pydeseq2()
    if options.groupby is None:
        return
    try:
        design = _design(data, options)
        if options.pseudobulk or options.proportions:
            design.by_samples()
        # One comparison is enough to go on. Those that cannot be made get a warning later.
        next(tl.contrasts(design, np.ones(data.n_obs, dtype=bool), strict=False))
    except ValueError as error:
        if options.covariates or options.categorical_covariates:
            with_flag(error, "covariate_keys is --covariates")
        elif obs_column(data, options.groupby).dtype.kind in "iuf" and not options.trend:
            with_flag(error, "--trend tests the slope along a column of numbers")
        raise


def read_gene_sets(model: NETWORKVI, options: Options) -> dict[str, Collection]:
    """Each further collection by name, once it is known to match the data."""
    fitted, cells = parts_of(model)
    found: dict[str, Collection] = {}
    for name, given in options.gene_sets.items():
        found[name] = read_collection(given) if isinstance(given, Path) else given
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Said when it is tested.
                ModelSource(fitted, cells, Reading(fitted.modality(None))).terms(
                    found[name], options.all_genes
                )
        except ValueError as error:
            raise ValueError(f"The gene sets {name!r} do not fit the data. {error}") from None
    return found


def analysed(
    model: NETWORKVI, options: Options, collections: Mapping[str, Collection], programs: AnnData | None
) -> Analysis:
    """The terms and programs under the run's design."""
    modalities = modality_codes(registration_of(model.adata).measured, model.adata.n_obs)
    design = _design(model.adata, options).sampled(modalities)
    return analyse(model, design, all_genes=options.all_genes, priors=collections, programs=programs)


def tables_of(model: NETWORKVI, analysis: Analysis, options: Options) -> dict[str, Any]:
    """Each table that the run has, by its name in `Results`."""
    tables = {
        "differential_terms": analysis.table,
        "differential_programs": analysis.programs and analysis.programs.table,
    }
    for what, test, is_wanted in (
        ("proportions", _proportions, options.proportions),
        ("genes", _genes, options.pseudobulk),
    ):
        if is_wanted:
            logger.info("Testing %s.", what)
            try:
                found = test(model, analysis.design, options)
            except ValueError as error:
                warnings.warn(f"The {what} are not tested. {error}", stacklevel=1)
            else:
                tables[f"differential_{what}"] = table = (
                    as_ranks(found.table) if is_ranked(analysis.design) else found.table
                )
                analysis.others[what] = found._replace(table=table)
    samples = list(_samples(analysis))
    return tables | {"sample_values": pd.concat(samples, ignore_index=True) if samples else None}


def _genes(model: NETWORKVI, design: tl.Design, _: Options) -> BySample:
    fitted, cells = parts_of(model)
    source = ModelSource(fitted, cells, Reading(fitted.modality(None)))
    cells = source.with_all_features()
    table = tl.gene_table(cells, source.modality, design)
    leading = table.sort_values("pval")["gene"].drop_duplicates().head(_N_GENES_BY_SAMPLE)
    return BySample("gene", table, tl.gene_samples(cells, source.modality, design, leading))


def _proportions(model: NETWORKVI, design: tl.Design, options: Options) -> BySample:
    if design.levels is not None and design.levels.key == options.proportions:
        # Terms are compared within each cell type, but the types' shares over all cells.
        design = replace(design, levels=None, is_interaction=False)
    arguments = model.adata, options.proportions, design
    return BySample("cell_type", tl.proportion_table(*arguments), tl.proportion_samples(*arguments))


def _samples(analysis: Analysis) -> Iterator[pd.DataFrame]:
    """The replicates' values in each hit that the report plots, in each type's share, and in genes."""
    sources = [
        (each.modality, each.prior or each.stream.sets.source, "term", each.tested) for each in analysis.terms
    ]
    if (programs := analysis.programs) is not None:
        sources.append((programs.stream.modalities[0], "programs", "program", programs.tested))
    role = "interaction" if analysis.design.is_interaction else "within"
    for modality, prior, column, results in sources:
        for (level, group), tested in results.items():
            hits = tested.rows[(tested.rows["hit"] != 0) & tested.rows.index.isin(list(tested.values))]
            if tested.points is None or hits.empty:
                continue
            keys = {"modality": modality, "prior": prior} | ({} if level is None else {role: level})
            named = pd.DataFrame(keys | {"group": group, "term": hits[column], "name": hits["name"]})
            table = named.merge(tested.points[["sample", "side", "n_cells"]], how="cross")
            yield table.assign(adjusted=[value for at in hits.index for value in tested.values[at]])
    for kind, (column, _, values) in analysis.others.items():
        yield values.rename(columns={column: "name"}).assign(prior=kind)
