"""From opened data to an untrained model. Whatever can be refused is refused here, before training."""

import logging
import warnings
from dataclasses import replace

import numpy as np
from anndata import AnnData
from mudata import MuData

from networkvi import __version__
from networkvi._files import fingerprint
from networkvi._messages import unknown, with_flag
from networkvi._modalities import MODALITIES, record
from networkvi.cli._design import check_design
from networkvi.cli._features import Survey, survey
from networkvi.cli._options import Options
from networkvi.cli._prior import read_prior
from networkvi.cli._results import FEATURE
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
from networkvi.model import NETWORKVI

logger = logging.getLogger(__name__)

_MIN_CELLS = 50
_PRIOR_FLAGS = (
    "--prior sets the prior (such as --prior go-basic.obo mgi.gaf.gz), --organism its organism, --gene-table "
    "adds gene names and coordinates, and --peak-annotation links peaks to genes"
)


def prepare(data: Data, options: Options) -> tuple[NETWORKVI, str]:
    """The model, and a digest of all that its training depends on."""
    batches = categorical(data, options.batch_key, None)[0]
    check_design(data, options)
    for key in options.report_obs or ():
        obs_column(data, key)
    setup = _setup(data, options)
    tables = without_controls(find_tables(data, setup))
    if options.peak_annotation and "atac" not in tables:
        raise ValueError("--peak-annotation is given, but the data have no peaks.")
    prior = read_prior(options, {name: table.var for name, table in tables.items()})
    surveys = _choose_features(data, tables, batches, options)
    set_up(data, replace(setup, batch_key=options.batch_key, mask_var=FEATURE))
    try:
        model = NETWORKVI(data, **prior)
    except ValueError as error:
        # The library's errors name its own arguments, so add the flags that bear on this step.
        raise with_flag(error, _PRIOR_FLAGS) from error.__cause__
    if not any(len(wiring.term_ids) for wiring in model.prior.values()):
        raise ValueError("No feature reaches a term of the prior, so there would be nothing to report.")

    settings = [__version__, options.seed, options.max_epochs, options.devices]
    parts: list[object] = [settings, batches.tobytes()]
    for name, wiring in model.prior.items():
        logger.info("%r", wiring)
        parts += [surveys[name].totals.tobytes(), wiring.to_arrays()]
    return model, fingerprint(*parts)[:12]


def _setup(data: Data, options: Options) -> Setup:
    key, setup = options.protein_key, Setup(allow_fractions=options.allow_fractions)
    if options.layer is not None and options.use_raw:
        raise ValueError("--layer and --use-raw both say where the counts are: pass one.")
    layer = RAW if options.use_raw else options.layer
    if not isinstance(data, MuData):
        if options.modalities:
            raise ValueError("--modalities names the parts of a MuData, and this input has one part.")
        layer = layer or _raw_if_needed(data, "adata", options)
        is_unnamed = key in data.obsm and not hasattr(data.obsm[key], "columns")
        return replace(
            setup,
            layers={} if layer is None else dict.fromkeys(MODALITIES, layer),
            protein_obsm_key=key,
            protein_names_uns_key="protein_names" if is_unnamed else None,
        )
    if key is not None:
        raise ValueError(
            "--protein-key is for an AnnData; in this input, proteins are a modality of their own."
        )
    setup = replace(setup, mods=dict(options.modalities))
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


def _choose_features(
    data: Data, tables: dict[str, Table], batches: np.ndarray, options: Options
) -> dict[str, Survey]:
    """Survey each modality, and mark the features to use in its `var`."""
    surveys, has_counts = {}, np.zeros(data.n_obs, dtype=bool)
    for table in tables.values():
        table.whole_var[FEATURE] = False
    for name, table in tables.items():
        rows, own = rows_of(data, table.mod), np.zeros(table.owner.n_obs, dtype=np.int64)
        own[rows[rows >= 0]] = batches[rows >= 0]
        n_top = options.n_peaks if record(name).is_regions else options.n_genes
        surveys[name] = found = survey(table, name, own, n_top, allow_fractions=options.allow_fractions)
        has_counts |= (rows >= 0) & found.has_counts[rows]
        if table.in_var:
            table.whole_var.iloc[table.columns, table.whole_var.columns.get_loc(FEATURE)] = found.keep
    if has_counts.sum() < _MIN_CELLS:
        raise ValueError(
            f"Too few cells to train on: {has_counts.sum():,} of {data.n_obs:,} have counts, and a run needs "
            f"{_MIN_CELLS}."
        )
    kept = (f"{found.keep.sum():,} of {len(found.keep):,} {name}" for name, found in surveys.items())
    logger.info("%s cells; using %s features.", f"{data.n_obs:,}", " and ".join(kept))
    return surveys
