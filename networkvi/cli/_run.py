"""A run, from the input to the report."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import anndata
import pandas as pd
import scvi
from anndata import AnnData
from mudata import MuData

from networkvi._messages import listed
from networkvi.cli import _map, _output
from networkvi.cli._design import design_options, needs_clusters, read_gene_sets
from networkvi.cli._folder import Folder, claim
from networkvi.cli._input import Input, open_input
from networkvi.cli._manifest import describe
from networkvi.cli._options import CLUSTER, Options
from networkvi.cli._prepare import prepare
from networkvi.cli._programs import programs_summary, write_programs
from networkvi.cli._results import LATENT, UMAP, write_annotated
from networkvi.cli._study import write_study
from networkvi.cli._summary import terms_summary
from networkvi.model import NETWORKVI
from networkvi.prior import Collection
from networkvi.report import analyse, write_page
from networkvi.train import cluster

logger = logging.getLogger(__name__)


def run(options: Options, warned: list[str]) -> None:
    """Train, write every result, and print the terms that rise most. `warned` gathers the run's warnings."""
    out = options.out
    logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
    scvi.settings.seed = options.seed
    with ExitStack() as stack:
        folder = None if cluster().global_rank() else stack.enter_context(claim(out))
        # What anndata reads, it must write back, and it reads pandas' nullable strings.
        stack.enter_context(anndata.settings.override(allow_write_nullable_strings=True))
        source = open_input(options, stack)
        options = options.with_columns(source.renamed)
        if source.store is not None:
            logger.info("Streaming the counts from %s.", options.input)
        if source.sample_key and options.batch_key is None:
            samples = listed(source.data.obs[source.sample_key].unique())
            logger.info("Each sample is a batch, named in obs[%r]: %s.", source.sample_key, samples)
            options = replace(options, batch_key=source.sample_key)
        model, digest = prepare(source.data, options)
        gene_sets = read_gene_sets(model, options)
        about = describe(options, [*source.files, *options.files[len(options.inputs) :]]) if folder else {}
        checkpoints = out / _output.CHECKPOINTS / digest
        devices = "auto" if options.devices == 1 else options.devices
        model.train(options.max_epochs, devices=devices, checkpoint_dir=checkpoints)
        if folder is None:
            return
        table, programs = _write_results(model, source, options, gene_sets, folder, warned)
        folder.publish(about | {"warnings": warned}, checkpoints)
    print("", programs_summary(programs), sep="\n")
    print(terms_summary(table, options), end="\n\n")
    if warned:
        print("Warnings:", *(f"  - {message}" for message in warned), sep="\n", end="\n\n")
    annotated = out / _output.ANNOTATED[isinstance(source.data, MuData)]
    print(f"Embedding: obsm[{LATENT!r}] in {annotated}")
    print(f"Report: {out / _output.REPORT}")


def _write_results(
    model: NETWORKVI,
    source: Input,
    options: Options,
    gene_sets: dict[str, Collection],
    folder: Folder,
    warned: list[str],
) -> tuple[pd.DataFrame, AnnData | None]:
    """Stage every result, and give the table of differential terms and the programs."""
    data = source.data
    model.save(folder.staged(_output.MODEL).parent)

    logger.info("Mapping the latent space.")
    data.obsm[LATENT] = latent = model.get_latent_representation()
    data.obsm[UMAP] = _map.embed(latent, options.seed)
    if needs_clusters(data, options):
        data.obs[CLUSTER] = _map.cluster(latent, options.seed)

    logger.info("Finding gene programs.")
    programs = write_programs(model, folder)

    logger.info("Comparing groups, and writing the results.")
    write_annotated(source, folder.staged(_output.ANNOTATED[isinstance(data, MuData)]))
    groups = options.groupby or CLUSTER, options.reference, options.sample_key
    tested = {"all_genes": options.all_genes, "priors": gene_sets, "programs": programs}
    analysis = analyse(model, *groups, **tested, **design_options(options))
    write_study(model, analysis, options, folder)
    title = (
        "Blood cells with and without interferon-β" if options.input is None else options.input.resolve().name
    )
    report = folder.staged(_output.REPORT)
    keys, clustered = options.report_obs, options.groupby in (None, CLUSTER)
    write_page(
        model, analysis, data.obsm[UMAP], title, report, warned=warned, obs_keys=keys, clustered=clustered
    )
    return analysis.table, programs
