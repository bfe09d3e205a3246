"""The results of a run's design: terms, programs, genes, proportions, and the samples behind the hits."""

import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from networkvi import explain
from networkvi.cli import _output
from networkvi.cli._folder import Folder
from networkvi.cli._options import Options
from networkvi.cli._results import write_activities, write_gene_sets, write_table
from networkvi.data import Labels
from networkvi.model import NETWORKVI, parts_of

if TYPE_CHECKING:
    from networkvi.report import Analysis

logger = logging.getLogger(__name__)


def write_study(model: NETWORKVI, analysis: "Analysis", options: Options, folder: Folder) -> None:
    """Stage each table, and the activities of the terms that were tested."""
    _write_activities(model, analysis, folder)
    write_table(analysis.table, folder.staged(_output.TABLE))
    if analysis.programs is not None and analysis.programs.table is not None:
        write_table(analysis.programs.table, folder.staged(_output.PROGRAM_TESTS))
    if samples := list(_samples(analysis)):
        write_table(pd.concat(samples), folder.staged(_output.SAMPLES))

    def write(name: str, what: str, test: Callable[[], pd.DataFrame]) -> None:
        logger.info("Testing %s.", what)
        try:
            table = test()
        except ValueError as error:
            warnings.warn(f"The {what} are not tested. {error}", stacklevel=1)
        else:
            write_table(table, folder.staged(name))

    design = analysis.design
    if (key := options.proportions) is not None:
        write(_output.PROPORTION_TESTS, "proportions", lambda: _proportions(model, design, key))
    if options.pseudobulk:
        write(_output.GENE_TESTS, "genes", lambda: _genes(model, design))


def _write_activities(model: NETWORKVI, analysis: "Analysis", folder: Folder) -> None:
    sets = {
        (each.modality, each.prior): each.stream
        for each in analysis.terms
        if isinstance(each.stream, explain.GeneSets)
    }
    for modality, wiring in model.prior.items():
        path = folder.staged(_output.ACTIVITIES[modality])
        if (modality, "") in sets:
            write_gene_sets({"": sets.pop((modality, ""))}, path)
        elif len(wiring.term_ids):
            write_activities(model, modality, path)
    if sets:
        write_gene_sets({name: each for (_, name), each in sets.items()}, folder.staged(_output.GENE_SETS))


def _genes(model: NETWORKVI, design: explain.Design) -> pd.DataFrame:
    fitted, cells = parts_of(model)
    modality = fitted.modality(None)
    wide = explain.with_every_feature(cells, modality)
    return explain.stacked(explain.differential_genes(wide, modality, design, strict=False))


def _proportions(model: NETWORKVI, design: explain.Design, key: str) -> pd.DataFrame:
    if design.levels is not None and design.levels.key == key:
        # Terms are compared within each cell type, but the types' shares over all cells.
        design = replace(design, levels=None, is_interaction=False)
    types = Labels.of(model.adata, key)
    return explain.stacked(explain.differential_proportions(types, design, strict=False, moderated=True))


def _samples(analysis: "Analysis") -> Iterator[pd.DataFrame]:
    """For each hit that the report plots, its replicates' adjusted values."""
    sources = [
        (each.modality, each.prior or each.stream.network.wiring.source, "term", each.tested)
        for each in analysis.terms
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
