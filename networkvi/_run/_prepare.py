"""From opened data to an untrained model. Whatever can be refused is refused here, before training."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scvi
from anndata import AnnData
from mudata import MuData

from networkvi import __version__, prior
from networkvi._files import fingerprint
from networkvi._memory import check_fits
from networkvi._messages import listed, unknown, with_flag
from networkvi._modalities import MODALITIES, record
from networkvi._run._design import check_design, is_any_cluster_needed, is_batch_the_groups
from networkvi._run._droplets import empty_droplets
from networkvi._run._features import blocks, choose, counts_of, on_every_panel
from networkvi._run._options import OWN_COLUMNS, Options
from networkvi._run._quality import mitochondrial, quality
from networkvi.data import (
    RAW,
    Data,
    Setup,
    Table,
    categorical,
    find_tables,
    has_layer,
    holds_counts,
    obs_column,
    recognise,
    rows_of,
    set_up,
    without_controls,
)
from networkvi.io import FILES_KEY
from networkvi.model import NETWORKVI

logger = logging.getLogger(__name__)

FEATURE, EMPTY = "networkvi_feature", "networkvi_empty"
SHARED_PROTEINS = "networkvi_protein"
_MIN_CELLS = 50
_PRIOR_FLAGS = (
    "--prior sets the prior (such as --prior go-basic.obo mgi.gaf.gz), --organism its organism, --gene-table "
    "adds gene names and coordinates, and --peak-annotation links peaks to genes"
)


def prepare(data: Data, options: Options) -> dict[str, NETWORKVI]:
    """The models to train, each under a digest of all that its training depends on.

    The first gives the results. A second gives the clusters, if these must mix what the first keeps apart.
    """
    options.files_key = data.uns.get(FILES_KEY) if data.uns.get(FILES_KEY) in data.obs else None
    options.batch_key = batch_key = options.batch_key or options.files_key
    for key in options.columns():
        if key not in OWN_COLUMNS:
            obs_column(data, key)
    batches, names = categorical(data, batch_key, None)
    if batch_key is not None:
        logger.info("The batches are those of obs[%r]: %s.", batch_key, listed(names))
    setup = replace(_setup(data, options), batch_key=batch_key, mask_var=FEATURE)
    tables = without_controls(find_tables(data, setup))
    if options.peak_annotation and "atac" not in tables:
        raise ValueError("A peak annotation is given, but the data have no peaks.")
    arguments = read_prior(options, {name: table.var for name, table in tables.items()})
    cells, sizes = _cells(data, tables, batches, options)
    check_design(cells, options)

    is_corrected = not is_batch_the_groups(cells, options)
    if not is_corrected:
        warnings.warn(
            f"The batches of obs[{batch_key!r}] each hold one group of obs[{options.groupby!r}], so they are "
            "not corrected: that would remove what separates the groups. Any batch effect stays too.",
            stacklevel=1,
        )
    totals = _choose_features(data, tables, sizes, batches, is_corrected, options)
    if SHARED_PROTEINS in data.obsm and not is_corrected:
        cells.obsm[SHARED_PROTEINS] = data.obsm[SHARED_PROTEINS][~data.obs[EMPTY].to_numpy()]
        setup = replace(setup, protein_obsm_key=SHARED_PROTEINS, protein_names_uns_key=None)
    for name, table in find_tables(cells, setup).items():
        table.whole_var[FEATURE] = find_tables(data, setup)[name].whole_var[FEATURE].to_numpy()

    setups = [setup] if is_corrected else [replace(setup, batch_key=None)]
    if not is_corrected and is_any_cluster_needed(data, options):
        setups.append(setup)
    return dict(_model(cells, each, arguments, options, totals) for each in setups)


def _cells(
    data: Data, tables: Mapping[str, Table], batches: np.ndarray, options: Options
) -> tuple[Data, dict[str, np.ndarray]]:
    """Check every count, and note quality and empty droplets. Gives the cells, and each modality's sizes."""
    matrices, sizes, (n_genes, n_mito) = {}, {}, np.zeros((2, data.n_obs))
    rna = tables.get("rna")
    is_mito = np.zeros(0, bool) if rna is None else mitochondrial(rna.var.set_axis(rna.names))
    for name, table in tables.items():
        matrices[name] = matrix = counts_of(
            table, rows_of(data, table.mod), allow_fractions=options.allow_fractions
        )
        sizes[name] = np.zeros(data.n_obs)
        for block, counts in blocks(matrix, np.flatnonzero(matrix.rows >= 0)):
            sizes[name][block] = counts.sum(1).A1
            if table is rna:
                n_genes[block], n_mito[block] = counts.getnnz(1), counts @ is_mito
        if not sizes[name].any():
            raise ValueError(f"{table.where} has no {name} counts at all: leave the modality out.")
    has_counts, is_empty = sum(sizes.values()) > 0, np.zeros(data.n_obs, dtype=bool)
    on_disk = any(matrix.on_disk for matrix in matrices.values())
    if not options.keep_empty:
        libraries = batches if options.files_key is None else pd.factorize(data.obs[options.files_key])[0]
        is_empty = empty_droplets(matrices, sizes, libraries)
        # A few rows of zeros are no reason to load a large file.
        is_empty |= ~has_counts & (is_empty.any() or not on_disk)
    if (n_cells := (has_counts & ~is_empty).sum()) < _MIN_CELLS:
        raise ValueError(
            f"Too few cells to train on: {n_cells:,} of {data.n_obs:,} have counts; it takes {_MIN_CELLS}."
        )
    data.obs[EMPTY], cells = is_empty, data
    if rna is not None:
        measures = quality(sizes["rna"] * ~is_empty, n_genes, n_mito if is_mito.any() else None)
        for key, column in measures.items():
            data.obs[key] = column.to_numpy()
    if is_empty.any():
        warnings.warn(
            f"{is_empty.sum():,} of the {data.n_obs:,} barcodes are empty droplets, of median "
            f"size {np.median(next(iter(sizes.values()))[is_empty]):,.0f}. They are left out, and marked in "
            f"obs[{EMPTY!r}]; keep_empty=True (--keep-empty) keeps them.",
            stacklevel=1,
        )
        n_bytes = 8 * sum(
            np.minimum(own[~is_empty], len(tables[name].columns)).sum() for name, own in sizes.items()
        )
        check_fits(n_bytes, "A copy without the empty droplets", "Filter the input first.")
        cells = data[~is_empty].to_memory() if data.isbacked else data[~is_empty].copy()
    logger.info("%s cells.", f"{cells.n_obs:,}")
    return cells, {name: own * ~is_empty for name, own in sizes.items()}


def _choose_features(
    data: Data,
    tables: Mapping[str, Table],
    sizes: Mapping[str, np.ndarray],
    batches: np.ndarray,
    is_corrected: bool,
    options: Options,
) -> list[bytes]:
    """Mark the features to use in each `var`, and give each modality's totals."""
    totals = []
    data.obsm.pop(SHARED_PROTEINS, None)
    for table in tables.values():
        table.whole_var[FEATURE] = False
    for name, table in tables.items():
        rows, own = rows_of(data, table.mod)[sizes[name] > 0], batches[sizes[name] > 0]
        matrix = counts_of(table, rows, allow_fractions=options.allow_fractions)
        n_top = options.n_peaks if record(name).is_regions else options.n_genes
        keep, sums = choose(matrix, name, own * is_corrected, n_top)
        if record(name).has_panels and not is_corrected:
            keep = on_every_panel(matrix, own)
            if not table.in_var and not keep.all():  # There is no `var` to mark.
                counts = sp.csr_matrix(table.matrix)[:, table.columns[keep]].toarray()
                data.obsm[SHARED_PROTEINS] = pd.DataFrame(counts, data.obs_names, table.names[keep])
        if table.in_var:
            table.whole_var.iloc[table.columns, table.whole_var.columns.get_loc(FEATURE)] = keep
        logger.info("Using %s of %s %s features.", f"{keep.sum():,}", f"{len(keep):,}", name)
        totals += [sums.tobytes(), sizes[name].tobytes()]
    return totals


def _model(
    cells: Data, setup: Setup, arguments: Mapping[str, Any], options: Options, totals: list[bytes]
) -> tuple[str, NETWORKVI]:
    scvi.settings.seed = options.seed
    set_up(cells, setup)
    try:
        model = NETWORKVI(cells, **arguments)
    except ValueError as error:
        # The library's errors name its own arguments, so add the flags that bear on this step.
        raise with_flag(error, _PRIOR_FLAGS) from error.__cause__
    if not any(len(wiring.term_ids) for wiring in model.prior.values()):
        raise ValueError("No feature reaches a term of the prior, so there would be nothing to report.")
    for wiring in model.prior.values():
        logger.info("%r", wiring)
    settings = [__version__, options.seed, options.max_epochs, options.devices]
    batches = categorical(cells, setup.batch_key, None)[0].tobytes()
    return fingerprint(settings, batches, *totals, *(each.to_arrays() for each in model.prior.values()))[
        :12
    ], model


def _setup(data: Data, options: Options) -> Setup:
    key, setup = options.protein_key, Setup(allow_fractions=options.allow_fractions)
    layer = RAW if options.use_raw else options.layer
    if not isinstance(data, MuData):
        if options.modalities:
            raise ValueError(
                "modalities (--modalities) names the parts of a MuData, and this input has one part."
            )
        layer = layer or _raw_if_needed(data, "adata", options)
        is_unnamed = key in data.obsm and not hasattr(data.obsm[key], "columns")
        return replace(
            setup,
            layers={} if layer is None else dict.fromkeys(MODALITIES, layer),
            protein_obsm_key=key,
            protein_names_uns_key="protein_names" if is_unnamed else None,
        )
    if key is not None:
        raise ValueError("protein_key (--protein-key) is for an AnnData; here, proteins are a modality.")
    setup = replace(setup, mods=dict(options.modalities or {}))
    for name in setup.mods:
        record(name)
    for mod in set(setup.mods.values()) - set(data.mod):
        raise ValueError(unknown("modality", mod, data.mod, "the input"))
    # Often only some modalities were normalised, and so only they have the layer.
    mods = setup.mods or recognise(data)
    layers = {name: layer for name, mod in mods.items() if layer and has_layer(data.mod[mod], layer)}
    if layer and not layers:
        valid = dict.fromkeys(name for mod in mods.values() for name in data.mod[mod].layers if name)
        raise ValueError(unknown("layer", layer, valid, "any modality"))
    for name, mod in mods.items():
        if name not in layers and _raw_if_needed(data.mod[mod], f"mdata[{mod!r}]", options):
            layers[name] = RAW
    return replace(setup, layers=layers)


def _raw_if_needed(adata: AnnData, name: str, options: Options) -> str | None:
    """`raw`, if it alone holds counts, as in CELLxGENE's files."""
    if adata.raw is None or options.allow_fractions or not holds_counts(adata.raw.X):
        return None
    if any(map(holds_counts, (adata.X, *adata.layers.values()))):
        return None
    warnings.warn(f"{name}.X holds no counts, so those of {name}.raw are used.", stacklevel=2)
    return RAW


def read_prior(options: Options, var: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """The model's arguments for its prior. `var` holds each modality's features."""
    arguments: dict[str, Any] = {}
    if isinstance(options.prior, prior.Prior):
        arguments["prior"] = options.prior
    elif options.prior:
        try:
            arguments["prior"] = _terms(options.prior, options.organism)
        except prior.SeveralOrganismsError as error:
            if not (organism := prior.organism_of(var)):
                raise with_flag(error, "pass --organism") from None
            message = (
                f"Of the annotations of several organisms, the {organism} ones are used, like the features."
            )
            warnings.warn(f"{message} organism (--organism) chooses others.", stacklevel=2)
            arguments["prior"] = _terms(options.prior, organism)
    elif options.organism:
        try:
            arguments["prior"] = prior.gene_ontology(options.organism)
        except ValueError as error:
            raise with_flag(error, "give its files as --prior go-basic.obo gene2go.gz") from None
    if options.gene_table:
        arguments["gene_table"] = prior.read_genes(options.gene_table)
    if options.peak_annotation:
        arguments["feature_genes"] = prior.read_peak_annotation(options.peak_annotation)
    return arguments


def _terms(files: Sequence[Path], organism: str | None) -> prior.Prior:
    obo, gmt = (
        [path for path in files if suffix in map(str.lower, path.suffixes)] for suffix in (".obo", ".gmt")
    )
    rest = [path for path in files if path not in obo + gmt]
    match obo, gmt, rest:
        case [ontology], [], [_, *_]:
            return prior.read_go(ontology, rest, organism=organism)
        case [], [sets], []:
            return prior.read_gmt(sets, organism=organism)
        case [], [sets], [_] | [_, _]:
            return prior.read_reactome(
                sets, *sorted(rest, key=lambda path: "relation" not in path.name.lower()), organism=organism
            )
        case [], [], [edges]:
            return prior.from_edges(edges, organism=organism)
    raise ValueError(
        "The prior takes an .obo file with its GAF or gene2go files; a .gmt file, alone or with Reactome's "
        f"relations and names; or one edge table. It was given {', '.join(path.name for path in files)}. "
        "To test several collections, pass them as gene_sets (--gene-sets)."
    )
