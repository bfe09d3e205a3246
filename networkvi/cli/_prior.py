"""The prior that the command line names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from networkvi import prior
from networkvi.cli._options import Options


def read_prior(options: Options) -> dict[str, Any]:
    """The model's arguments for its prior."""
    arguments: dict[str, Any] = {}
    if options.prior:
        arguments["prior"] = _terms(options.prior)
    if options.gene_table:
        arguments["gene_table"] = prior.read_genes(options.gene_table)
    if options.peak_annotation:
        arguments["feature_genes"] = prior.read_peak_annotation(options.peak_annotation)
    return arguments


def _terms(files: Sequence[Path]) -> prior.Prior:
    obo, gmt = (
        [path for path in files if suffix in map(str.lower, path.suffixes)] for suffix in (".obo", ".gmt")
    )
    rest = [path for path in files if path not in obo + gmt]
    match obo, gmt, rest:
        case [ontology], [], [_, *_]:
            return prior.read_go(ontology, rest)
        case [], [sets], []:
            return prior.read_gmt(sets)
        case [], [sets], [_] | [_, _]:
            return prior.read_reactome(
                sets, *sorted(rest, key=lambda path: "relation" not in path.name.lower())
            )
        case [], [], [edges]:
            return prior.from_edges(edges)
    raise ValueError(
        "--prior takes an .obo file with its GAF or gene2go files; a .gmt file, alone or with Reactome's "
        f"relations and names; or one edge table. It was given {', '.join(path.name for path in files)}."
    )
