"""The comparisons of a report: the whole table, and what the page shows beside it."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData

from networkvi import explain
from networkvi._modalities import record
from networkvi.infer import Reading
from networkvi.model import NETWORKVI, parts_of
from networkvi.prior import Collection
from networkvi.report._tested import Key, Tested, Trimmer


@dataclass
class Terms:
    """One collection of terms in one modality. `prior` is its name, and empty for the model's own."""

    modality: str
    prior: str
    stream: explain.ModelTerms | explain.GeneSets
    tested: dict[Key, Tested]


@dataclass
class Programs:
    """Programs, and the `table` of their tests if any could be made."""

    found: AnnData
    stream: explain.ProgramScores
    tested: dict[Key, Tested]
    table: pd.DataFrame | None = None


@dataclass
class Analysis:
    """A design and its results. `table` is that of the terms."""

    design: explain.Design
    table: pd.DataFrame
    terms: list[Terms]
    programs: Programs | None = None


def analyse(
    model: NETWORKVI,
    groupby: str,
    group2: Any = None,
    sample_key: str | None = None,
    *,
    all_genes: bool = False,
    priors: Mapping[str, Collection] | None = None,
    programs: AnnData | None = None,
    trend: bool | None = None,
    categorical: Iterable[str | None] = (),
    **options: Any,
) -> Analysis:
    """Test the terms of every modality that has any, `priors` on the first modality, and `programs`.

    `options` are `within`, `covariate_keys` and `interaction`. The table has a `modality` column; with
    `priors`, also a `prior` column.
    """
    fitted, cells = parts_of(model)
    options |= {"trend": trend, "categorical": [*fitted.layout.categorical_keys, *categorical]}
    design = explain.Design.of(cells.data, groupby, None, group2, sample_key, **options)
    wanted: list[tuple[str, str, Collection | None]] = [
        (modality, "", None) for modality, wiring in model.prior.items() if len(wiring.term_ids)
    ]
    wanted += [(fitted.modality(None), name, prior) for name, prior in (priors or {}).items()]
    trimmer, found, tables, errors = Trimmer(design, len(wanted)), [], [], {}
    for modality, name, prior in wanted:
        is_wide = all_genes and record(modality).is_genes
        stream = explain.term_stream(fitted, cells, cells.data, Reading(modality), prior, is_wide)
        terms = Terms(modality, name, stream, {})
        try:
            table = explain.stacked(_tables(terms, design, trimmer))
        except ValueError as error:
            errors[name or modality] = error
            continue
        named = {"modality": modality} | ({"prior": name or stream.network.wiring.source} if priors else {})
        tables.append(table.assign(**named)[[*named, *table.columns]])
        found.append(terms)
    if not found:
        raise next(iter(errors.values()), ValueError("The model has no terms: see model.prior.matches."))
    for name, reason in errors.items():
        warnings.warn(f"The {name} terms are left out. {reason}", stacklevel=3)
    analysis = Analysis(design, pd.concat(tables, ignore_index=True), found)
    if programs is not None:
        analysis.programs = own = Programs(programs, explain.ProgramScores(fitted, cells, programs), {})
        try:
            own.table = explain.stacked(_program_tables(own, design, trimmer)) if programs.n_vars else None
        except ValueError as error:
            warnings.warn(f"The programs are not tested. {error}", stacklevel=3)
    return analysis


def _program_tables(
    programs: Programs, design: explain.Design, trimmer: Trimmer
) -> Iterable[tuple[dict[str, Any], pd.DataFrame]]:
    for keys, compared in explain.compare(programs.stream, design, strict=False):
        table = explain.program_table(programs.found, compared)
        rows = table.set_axis(programs.found.var_names.get_indexer(table["program"]))
        programs.tested |= trimmer.keep(keys, rows.assign(representative=rows.index, test=""), compared)
        yield keys, table


def _tables(
    terms: Terms, design: explain.Design, trimmer: Trimmer
) -> Iterable[tuple[dict[str, Any], pd.DataFrame]]:
    """Each comparison's table. On the way, `terms` gains what the page needs of it."""
    ids = pd.Index(terms.stream.network.wiring.term_ids)
    for keys, comparison in explain.term_comparisons(terms.stream, design, strict=False):
        table = comparison.terms()
        terms.tested |= trimmer.keep(
            keys, table.set_axis(ids.get_indexer(table["term"])), comparison.compared
        )
        yield keys, table
