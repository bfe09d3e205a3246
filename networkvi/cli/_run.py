"""A run, from the input to the report."""

import logging
from contextlib import ExitStack

import pandas as pd
import scvi
from mudata import MuData

from networkvi._files import remove_scratch
from networkvi.cli import _map, _output
from networkvi.cli._input import open_input
from networkvi.cli._options import Options
from networkvi.cli._prepare import prepare
from networkvi.cli._results import CLUSTER, LATENT, UMAP, write_activities, write_annotated, write_table
from networkvi.pl import SIGNIFICANT, representatives
from networkvi.report import compare, write_page
from networkvi.train import cluster

logger = logging.getLogger(__name__)

_MAX_PRINTED = 30


def run(options: Options) -> None:
    """Train, write every result, and print the terms that rise most."""
    out = options.out
    logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
    scvi.settings.seed = options.seed
    with ExitStack() as stack:
        data = (source := open_input(options, stack)).data
        if source.store is not None:
            logger.info("Streaming the counts from %s.", options.input)
        model, digest = prepare(data, options)
        checkpoints = out / _output.CHECKPOINTS / digest
        devices = "auto" if options.devices == 1 else options.devices
        model.train(options.max_epochs, devices=devices, checkpoint_dir=checkpoints)
        if cluster().global_rank():
            return
        remove_scratch(out, _output.WRITTEN)
        model.save(out / _output.MODEL, overwrite=True)

        logger.info("Mapping the latent space.")
        data.obsm[LATENT] = latent = model.get_latent_representation()
        data.obsm[UMAP] = _map.embed(latent, options.seed)
        if options.groupby is None:
            data.obs[CLUSTER] = _map.cluster(latent, options.seed)

        logger.info("Comparing groups, and writing the results.")
        written = []
        for modality, wiring in model.prior.items():
            if len(wiring.term_ids):
                written.append(_output.ACTIVITIES[modality])
                write_activities(model, modality, out / written[-1])
        written.append(_output.ANNOTATED[isinstance(data, MuData)])
        write_annotated(source, out / written[-1])
        comparison = {"groupby": options.groupby or CLUSTER, "group2": options.reference}
        comparison["sample_key"] = options.sample_key
        write_table(table := compare(model, comparison), out / _output.TABLE)
        title = (
            "Blood cells with and without interferon-β"
            if options.input is None
            else options.input.resolve().name
        )
        write_page(model, table, comparison, data.obsm[UMAP], title, out / _output.REPORT)
        _output.remove_stale(out, written, checkpoints)
    print(_summary(table, options), f"Report: {out / _output.REPORT}", sep="\n\n")


def _summary(table: pd.DataFrame, options: Options) -> str:
    """The first modality's significant, distinct rises."""
    modality = table["modality"].iloc[0]
    groups = list(table[table["modality"] == modality].groupby("group", sort=False, observed=True))
    n_each, lines = min(10, max(1, _MAX_PRINTED // len(groups))), []
    for group, rows in groups[:_MAX_PRINTED]:
        name = group if options.groupby else f"cluster {group}"
        lines += ["", f"Rising in {name}, against {options.reference or 'all other cells'} ({modality}):"]
        hits = representatives(rows[(rows["effect"] > 0) & (rows["padj"] < SIGNIFICANT)]).head(n_each)
        if hits.empty:
            hits, lines[-1] = rows.head(1), f"{lines[-1]} none has padj < {SIGNIFICANT}; the nearest is"
        lines += [
            f"  {row.effect:+5.2f} SD  padj {row.padj:7.1e}  {row.name}  [{row.top_genes}]"
            for row in hits.itertuples()
        ]
    return "\n".join(lines)
