"""From opened data to an untrained model. Whatever can be refused is refused here, before training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mudata import MuData

from networkvi import __version__
from networkvi._files import fingerprint
from networkvi._messages import unknown
from networkvi._modalities import MODALITIES, record
from networkvi.cli._features import Survey, survey
from networkvi.cli._options import Options
from networkvi.cli._prior import read_prior
from networkvi.cli._results import FEATURE
from networkvi.data import (
    Data,
    Labels,
    Setup,
    Table,
    categorical,
    find_tables,
    recognise,
    rows_of,
)
from networkvi.explain import Design
from networkvi.model import NETWORKVI

logger = logging.getLogger(__name__)

_MIN_CELLS = 50
_COUNT_FLAGS = "--layer NAME reads counts from a layer, and --allow-fractions accepts corrected counts"
_PRIOR_FLAGS = (
    "--prior sets the prior (such as --prior go-basic.obo mgi.gaf.gz), --gene-table adds gene names and "
    "coordinates, and --peak-annotation links peaks to genes"
)


def prepare(data: Data, options: Options) -> tuple[NETWORKVI, str]:
    """The model, and a digest of all that its training depends on."""
    batches = categorical(data, options.batch_key, None)[0]
    _check_comparison(data, options)
    setup = _setup(data, options)
    tables = find_tables(data, setup)
    if options.peak_annotation and "atac" not in tables:
        raise ValueError("--peak-annotation is given, but the data have no peaks.")
    prior = read_prior(options)
    surveys = _choose_features(data, tables, batches, options)
    arguments: dict[str, Any] = {
        "batch_key": options.batch_key,
        "mask_var": FEATURE,
        "allow_fractions": options.allow_fractions,
    }
    if isinstance(data, MuData):
        arguments |= {f"{name}_layer": key for name, key in setup.layers.items()}
        NETWORKVI.setup_mudata(data, **arguments)
    else:
        arguments["protein_expression_obsm_key"] = setup.protein_obsm_key
        arguments["protein_names_uns_key"] = setup.protein_names_uns_key
        NETWORKVI.setup_anndata(data, layer=options.layer, **arguments)
    with _advising(_PRIOR_FLAGS):
        model = NETWORKVI(data, **prior)
    if not any(len(wiring.term_ids) for wiring in model.prior.values()):
        raise ValueError("No feature reaches a term of the prior, so there would be nothing to report.")

    settings = [__version__, options.seed, options.max_epochs, options.devices]
    parts: list[object] = [settings, batches.tobytes()]
    for name, wiring in model.prior.items():
        logger.info("%r", wiring)
        parts += [surveys[name].totals.tobytes(), wiring.to_arrays()]
    return model, fingerprint(*parts)[:12]


@contextmanager
def _advising(flags: str) -> Iterator[None]:
    """The library's errors name its own arguments, so add the flags that bear on this step."""
    try:
        yield
    except ValueError as error:
        error.add_note(f"On the command line, {flags}.")
        raise


def _setup(data: Data, options: Options) -> Setup:
    layer, key = options.layer, options.protein_key
    if not isinstance(data, MuData):
        is_unnamed = key in data.obsm and not hasattr(data.obsm[key], "columns")
        return Setup(
            layers={} if layer is None else dict.fromkeys(MODALITIES, layer),
            protein_obsm_key=key,
            protein_names_uns_key="protein_names" if is_unnamed else None,
        )
    if key is not None:
        raise ValueError(
            "--protein-key is for an AnnData; in this input, proteins are a modality of their own."
        )
    if layer is None:
        return Setup()
    # Often only some modalities were normalised, and so only they have the layer.
    mods = {name: data.mod[mod] for name, mod in recognise(data).items()}
    if not (layers := {name: layer for name, part in mods.items() if layer in part.layers}):
        valid = dict.fromkeys(name for part in mods.values() for name in part.layers if name is not None)
        raise ValueError(unknown("layer", layer, valid, "any modality"))
    return Setup(layers=layers)


def _check_comparison(data: Data, options: Options) -> None:
    samples = None if options.sample_key is None else Labels.of(data, options.sample_key)
    if samples is not None and len(samples.values) < 2:
        raise ValueError(
            f"--sample-key needs two samples or more, and obs[{samples.key!r}] has {samples.values}."
        )
    if options.groupby is None:
        return
    design = Design.of(data, options.groupby, None, options.reference, options.sample_key)
    for _, strata in design.strata():
        sizes = np.bincount(strata.of_cell)
        if any(
            design.is_enough(min(map(len, design.replicates(strata, sizes, group))))
            for group in design.tested
        ):
            return
    raise ValueError(design.too_small(["every comparison"], set()))


def _choose_features(
    data: Data, tables: dict[str, Table], batches: np.ndarray, options: Options
) -> dict[str, Survey]:
    """Survey each modality, and mark the features to use in its `var`."""
    surveys, has_counts = {}, np.zeros(data.n_obs, dtype=bool)
    for table in tables.values():
        table.owner.var[FEATURE] = False
    for name, table in tables.items():
        rows, own = rows_of(data, table.mod), np.zeros(table.owner.n_obs, dtype=np.int64)
        own[rows[rows >= 0]] = batches[rows >= 0]
        n_top = options.n_peaks if record(name).is_regions else options.n_genes
        with _advising(_COUNT_FLAGS):
            surveys[name] = found = survey(table, name, own, n_top, allow_fractions=options.allow_fractions)
        has_counts |= (rows >= 0) & found.has_counts[rows]
        if table.in_var:
            table.owner.var.iloc[table.columns, table.owner.var.columns.get_loc(FEATURE)] = found.keep
    if has_counts.sum() < _MIN_CELLS:
        raise ValueError(
            f"Too few cells to train on: {has_counts.sum():,} of {data.n_obs:,} have counts, and a run needs "
            f"{_MIN_CELLS}."
        )
    kept = (f"{found.keep.sum():,} of {len(found.keep):,} {name}" for name, found in surveys.items())
    logger.info("%s cells; using %s features.", f"{data.n_obs:,}", " and ".join(kept))
    return surveys
