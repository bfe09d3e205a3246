"""A run's gene programs."""

import warnings

from anndata import AnnData

from networkvi._files import atomic_path
from networkvi.cli import _output
from networkvi.cli._folder import Folder
from networkvi.cli._results import LATENT, UMAP, write_table
from networkvi.data import stored_bytes
from networkvi.model import NETWORKVI
from networkvi.programs import TooLittle

_MAX_PRINTED = 10


def write_programs(model: NETWORKVI, folder: Folder) -> AnnData | None:
    """Find the programs, and stage their scores and their table. Data too small for that give `None`."""
    try:
        programs = model.discover_programs()
    except TooLittle as error:
        warnings.warn(f"No programs were sought. {error.cause}", stacklevel=1)
        return None
    programs.obsm.update({key: model.adata.obsm[key] for key in (LATENT, UMAP)})
    with atomic_path(folder.staged(_output.PROGRAMS), stored_bytes(programs)) as scratch:
        programs.write_h5ad(scratch)
    write_table(programs.var.reset_index(), folder.staged(_output.PROGRAM_TABLE))
    return programs


def programs_summary(programs: AnnData | None) -> str:
    """The largest stable programs."""
    if programs is None or not programs.n_vars:
        return "No gene programs were found."
    stable = programs.var[programs.var["stable"]]
    lines = [f"Gene programs: {programs.n_vars}, of which {len(stable)} stable. The largest:"]
    for id_, row in (stable if len(stable) else programs.var).head(_MAX_PRINTED).iterrows():
        lines.append(f"  {id_:<4} {row['name']}  [{', '.join(row['top_genes'].split(', ')[:5])}]")
    return "\n".join(lines)
