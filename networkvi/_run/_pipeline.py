"""A run, from the input to the report."""

import logging
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from networkvi import tl
from networkvi._run import _folder, _map, _quality
from networkvi._run._cells import Read
from networkvi._run._design import analysed, read_gene_sets, tables_of
from networkvi._run._options import CELL_TYPE, CLUSTER, KEY_LISTS, Options, check_together, name_of
from networkvi._run._patients import factors_of
from networkvi._run._prepare import EMPTY, prepare
from networkvi._run._results import Results, steps, summary
from networkvi._run._writing import LATENT, UMAP, write_results
from networkvi.data import Data, in_memory
from networkvi.explain import ModelSource
from networkvi.infer import Reading
from networkvi.io import Input, Metadata, Paths, add_metadata, as_paths, as_tables, make_writable, open_input
from networkvi.model import NETWORKVI, parts_of
from networkvi.nn import sharing_cores
from networkvi.prior import PATHWAYS, Collection, Prior, markers, pathways
from networkvi.programs import Scoring, TooLittle
from networkvi.report import methods
from networkvi.train import cluster

logger = logging.getLogger(__name__)

CONFIDENCE = "networkvi_confidence"
_HARMLESS = (
    "Variable names are not unique|var_names are not unique|Cannot join columns with|Duplicated var_names"
)


@sharing_cores()
def run(
    data: Data | Paths,
    out: str | os.PathLike[str] | None = None,
    *,
    metadata: Metadata | Sequence[Metadata] | None = None,
    batch_key: str | None = None,
    groupby: str | None = None,
    reference: Any = None,
    sample_key: str | Literal[False] | None = None,
    covariates: str | Sequence[str] | None = None,
    categorical_covariates: str | Sequence[str] | None = None,
    within: str | None = None,
    interaction: str | None = None,
    trend: bool = False,
    resolution: float | None = None,
    tissue: str | Sequence[str] | None = None,
    gene_sets: Mapping[str, Collection] | Paths | None = None,
    all_genes: bool = True,
    pseudobulk: bool = False,
    proportions: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    transpose: bool = False,
    modalities: Mapping[str, str] | None = None,
    protein_key: str | None = None,
    allow_fractions: bool = False,
    keep_empty: bool = False,
    stream: bool | None = None,
    n_genes: int = 4000,
    n_peaks: int = 50_000,
    prior: Prior | Paths | None = None,
    organism: str | None = None,
    gene_table: str | os.PathLike[str] | None = None,
    peak_annotation: str | os.PathLike[str] | None = None,
    max_epochs: int | None = None,
    seed: int = 0,
    devices: int = 1,
    obs_keys: str | Sequence[str] | None = None,
    title: str | None = None,
    large_activities: bool = False,
) -> Results:
    """Run the whole analysis, as `networkvi run` does: from raw counts to an embedding, programs and tests.

    It leaves out empty droplets, picks variable genes by the method of Seurat v3 (Stuart et al., 2019),
    trains, flags doublets (Wolock et al., 2019), names clusters, and compares groups. Each flag
    in :ref:`run-options` is the argument of that name.

    Parameters
    ----------
    data
        Raw counts, which are left unchanged; or anything that :func:`read` takes.
    out
        A folder for the results, the report and checkpoints. By default, nothing is written.
    metadata
        A sample sheet or a table of cell metadata, as in :func:`read`.
    batch_key
        The `obs` column of the batches to correct. By default, each of several files is one.
    groupby, reference
        The `obs` column of the groups, and the one to compare the others with. By default, Leiden clusters
        (Traag et al., 2019) are ranked, each against all other cells.
    resolution, tissue
        Higher gives more clusters; by default, it is the highest up to 1 at which they are stable. They are
        named by :func:`networkvi.tl.annotate`, from the types of this tissue.
    sample_key
        The `obs` column of the replicates; by default the evident one, or the files. `False` takes cells.
    covariates, categorical_covariates, within, interaction, trend, pseudobulk, proportions
        The rest of the design, and further tests under it. See :ref:`cli-designs`.
    gene_sets, all_genes
        Further collections to test, by name or as files; and whether to score terms on all genes.
    layer, use_raw, transpose, modalities, protein_key, allow_fractions, keep_empty, stream, n_genes, n_peaks
        Where the counts lie, and which barcodes and features to use.
    prior, organism, gene_table, peak_annotation
        A prior, its files, `"hallmark"` or `"reactome"`; and what links the features to its genes. By
        default, the Gene Ontology.
    max_epochs, seed, devices
        The training. The seed becomes `scvi.settings.seed`.
    obs_keys, title
        Further `obs` columns for the report to hold, and its heading; by default, what is compared.
    large_activities
        Write every cell's term activities even where a file of them would take over 1 GiB.

    Examples
    --------
    >>> results = nvi.run(adata, groupby="condition", reference="control", n_genes=200, max_epochs=1)
    >>> results.differential_terms["group"].iloc[0], results.data.obsm["X_networkvi_umap"].shape[1]
    ('stimulated', 2)
    """
    options = _checked(Options(**locals()))
    logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
    is_first_rank = not cluster().global_rank()
    with ExitStack() as stack:
        warned = stack.enter_context(_recorded_warnings())
        # What anndata reads, it must write back, and it reads pandas' nullable strings.
        stack.enter_context(anndata.settings.override(allow_write_nullable_strings=True))
        folder = stack.enter_context(_folder.claim(options.out)) if options.out and is_first_rank else None
        source = _opened(data, options)
        models = prepare(source.data, options)
        model = next(iter(models.values()))
        collections = read_gene_sets(model, options)
        about = _folder.describe(options, [*source.files, *options.files]) if folder else {}
        for digest, each in models.items():
            checkpoints = options.out and options.out / _folder.CHECKPOINTS / digest
            each.train(max_epochs, devices="auto" if devices == 1 else devices, checkpoint_dir=checkpoints)
        if not is_first_rank:
            return Results(source.data, model)

        logger.info("Finding gene programs.")
        own = ModelSource(*parts_of(model), Reading(next(iter(model.prior))), is_trained=True)
        found = _programs(own)
        logger.info("Mapping the latent space, naming its clusters, and flagging doublets.")
        read = Read.of(own, found)
        cell_types = _annotate(source.data, list(models.values()), read, options)
        programs = None if found is None else _in_all_cells(found, read, model)
        logger.info("Comparing groups.")
        analysis = analysed(model, options, collections, programs)
        results = Results(
            source.data,
            model,
            programs,
            **tables_of(model, analysis, options),
            cell_types=cell_types,
            sample_factors=factors_of(model, analysis, options),
            warnings=warned,
        )
        results.methods = methods(model, analysis, *steps(results, options))
        if folder is not None:
            logger.info("Writing the results.")
            write_results(results, analysis, source, options, folder)
            folder.publish(about | {"warnings": warned}, models)
    results.summary = summary(results, options)
    return results


def _checked(options: Options) -> Options:
    """The arguments in one form each. `inputs` lists the paths of the counts, and `files` all others."""
    for name, least in {"n_genes": 1, "n_peaks": 1, "max_epochs": 1, "devices": 1, "seed": 0}.items():
        value = getattr(options, name)
        is_whole = isinstance(value, numbers.Integral) and int(value) >= least
        if not is_whole and (name, value) != ("max_epochs", None):
            raise ValueError(f"{name} is {value!r}: pass a whole number, {least} or more.")
    if options.resolution is not None and not (
        isinstance(options.resolution, numbers.Real) and 0 < float(options.resolution) < np.inf
    ):
        raise ValueError(f"resolution is {options.resolution!r}: pass a positive number, such as 0.5.")
    if options.tissue is not None:
        tl.in_tissue(markers(), options.tissue)
    for name in KEY_LISTS:
        keys = getattr(options, name)
        setattr(options, name, [keys] if isinstance(keys, str) else [] if keys is None else list(keys))
    data = vars(options).pop("data")
    options.inputs = [] if isinstance(data, AnnData | MuData) else as_paths(data)
    options.metadata = as_tables(options.metadata)
    options.files = as_paths(options.gene_table) + as_paths(options.peak_annotation)
    options.files += [table for table in options.metadata if isinstance(table, Path)]
    if not isinstance(options.prior, Prior):
        names, options.prior = _bundled_and_files(options.prior)
        if names and len(names) + len(options.prior) > 1:
            raise ValueError(f"The prior {names[0]!r} stands alone: pass the others as gene_sets.")
        options.files += options.prior
        options.prior = pathways(names[0]) if names else options.prior
    names = []
    if not isinstance(options.gene_sets, Mapping):
        names, options.gene_sets = _bundled_and_files(options.gene_sets)
        options.files += options.gene_sets
    check_together(vars(options))
    if isinstance(options.gene_sets, list):
        options.gene_sets = {name: name for name in names} | {
            name_of(path): path for path in options.gene_sets
        }
    if options.out is not None:
        options.out = Path(options.out).expanduser()
        _folder.check_apart(options.out, options.inputs + options.files)
    return options


def _bundled_and_files(given: Paths | None) -> tuple[list[str], list[Path]]:
    """The names of bundled collections, and the files. A file of such a name comes first."""
    words = [str(each) for each in ([given] if isinstance(given, str | os.PathLike) else given or ())]
    names = [word for word in words if word in PATHWAYS and not os.path.isfile(word)]
    return names, as_paths([word for word in words if word not in names])


@contextmanager
def _recorded_warnings() -> Iterator[list[str]]:
    """The list of warnings, which grows as they arise. The user's filters decide only which are shown."""
    warned: list[str] = []
    filters, show = list(warnings.filters), warnings.showwarning

    def record(message: Warning | str, category: type[Warning], file: str, line: int, *_: object) -> None:
        text = " ".join(str(message).split())
        if issubclass(category, FutureWarning | DeprecationWarning | ResourceWarning):
            show(message, category, file, line)  # A notice to programmers, which changes no result.
        elif text not in warned:
            warned.append(text)
            with warnings.catch_warnings():
                warnings.filters, warnings.showwarning = filters, show
                warnings.warn_explicit(message, category, file, line)

    with warnings.catch_warnings():
        warnings.showwarning = record  # type: ignore[assignment]
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", _HARMLESS)
        yield warned


def _opened(data: Data | Paths, options: Options) -> Input:
    """Data that are the run's own to annotate."""
    if isinstance(data, AnnData | MuData):
        if options.transpose or options.stream:
            raise ValueError("transpose and stream are for files: pass adata.T, or the path of the data.")
        copy = _copy(data)
        for table in options.metadata:
            add_metadata(copy, table)
        source = Input(copy, renamed=make_writable(copy) if options.out else {})
    else:
        own = {(options.out / name).resolve() for name in _folder.RESULTS} if options.out else set()
        reading = {name: getattr(options, name) for name in ("transpose", "protein_key", "stream")}
        source = open_input(options.inputs, options.metadata, **reading, results=own)
    if source.store is not None:
        logger.info("Streaming the counts from %s.", source.files[0])
    options.rename_columns(source.renamed)
    return source


def _copy(data: Data) -> Data:
    """A copy, of which what was on disk stays there."""

    def copied(value: Any) -> Any:
        return value.copy() if sp.issparse(value) or isinstance(value, np.ndarray | pd.DataFrame) else value

    def entries(owner: Any, name: str) -> dict[str, Any]:
        skipped = {None, *getattr(owner, "mod", ())}
        return {key: copied(value) for key, value in getattr(owner, name).items() if key not in skipped}

    parts = {name: entries(data, name) for name in ("obsm", "obsp", "varm", "varp")}
    obs, var, uns = in_memory(data.obs).copy(), in_memory(data.var).copy(), deepcopy(dict(data.uns))
    if isinstance(data, MuData):
        mods = {key: _copy(part) for key, part in data.mod.items()}
        maps = {"obsmap": deepcopy(dict(data.obsmap)), "varmap": deepcopy(dict(data.varmap))}
        return MuData(mods, obs=obs, var=var, uns=uns, **maps, **parts)
    raw = data.raw and {"X": copied(data.raw.X), "var": in_memory(data.raw.var).copy()}
    raw = raw and raw | {"varm": entries(data.raw, "varm")}
    return AnnData(copied(data.X), obs, var, uns, layers=entries(data, "layers"), raw=raw, **parts)


def _annotate(data: Data, models: Sequence[NETWORKVI], read: Read, options: Options) -> pd.DataFrame | None:
    """Give all but empty droplets their embedding, clusters and doublet score. Returns the cell types."""
    cells, mapped = models[0].adata, _map.Map(read.latent)
    rows = np.where(data.obs[EMPTY], -1, np.cumsum(~data.obs[EMPTY].to_numpy()) - 1)
    if isinstance(data, MuData) and cells.obs_names.is_unique:  # A copy may order its cells anew.
        rows = cells.obs_names.get_indexer(data.obs_names)
    for key, values in {LATENT: mapped.latent, UMAP: mapped.places(options.seed)}.items():
        cells.obsm[key] = values
        data.obsm[key] = pd.api.extensions.take(values, rows, allow_fill=True)
    if read.confidence is not None:
        cells.obs[CONFIDENCE] = read.confidence
        data.obs[CONFIDENCE] = pd.api.extensions.take(read.confidence, rows, allow_fill=True)
    # An earlier run's clusters stay if the design names them.
    is_kept = options.groupby is not None and CLUSTER in options.columns() and CLUSTER in cells.obs
    mapped = mapped if len(models) == 1 else _map.Map(models[1].get_latent_representation())
    clusters = pd.Categorical(cells.obs[CLUSTER]) if is_kept else mapped.clusters(options.resolution)
    columns, table = _described(models[0], clusters.remove_unused_categories(), options)
    if CELL_TYPE in options.columns() and CELL_TYPE in cells.obs:
        columns = columns.drop(columns=CELL_TYPE, errors="ignore")
    for key, column in columns.items():
        cells.obs[key] = column.array
        fill = False if column.dtype == bool else None
        data.obs[key] = column.array.take(rows, allow_fill=True, fill_value=fill)
    return table


def _described(
    model: NETWORKVI, clusters: pd.Categorical, options: Options
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The run's `obs` columns, and the table of the clusters' types if these have markers."""
    fitted, cells = parts_of(model)
    columns, table = pd.DataFrame({CLUSTER: clusters}), None
    names = [name for name in ("rna", "protein") if name in cells.matrices]
    sources = [
        tl.Source(ModelSource(fitted, cells, Reading(name)).with_all_features(), name) for name in names
    ]
    positions = np.flatnonzero(clusters.codes >= 0)
    try:
        table = tl.cell_types(
            sources, positions, clusters.codes[positions].astype(int), tissue=options.tissue
        )
    except tl.NoMarkers as error:
        if CELL_TYPE in options.columns() and CELL_TYPE not in cells.obs:
            raise
        logger.info("The clusters are not named. %s", error)
    else:
        columns[CELL_TYPE] = pd.Categorical(table["cell_type"].to_numpy(object)).take(
            clusters.codes, allow_fill=True
        )
        table.insert(0, "cluster", clusters.categories)
    if "rna" in names:
        key = options.files_key or options.batch_key
        libraries = np.zeros(len(cells)) if key is None else pd.factorize(cells.column(key))[0]
        columns = columns.join(_quality.doublets(cells, libraries, options.seed))
    return columns, table


def _programs(source: ModelSource) -> AnnData | None:
    try:
        return tl.searched_programs(source, source.cells.positions())
    except TooLittle as error:
        warnings.warn(f"No programs were sought. {error.cause}", stacklevel=1)
        return None


def _in_all_cells(found: AnnData, read: Read, model: NETWORKVI) -> AnnData:
    assert read.scores is not None and read.is_imputed is not None
    programs = Scoring.of(found).with_scores(found, parts_of(model)[1].obs, read.scores, read.is_imputed)
    programs.obsm.update({key: model.adata.obsm[key] for key in (LATENT, UMAP)})
    return programs
