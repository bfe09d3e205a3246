"""The prior that the command line names."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from networkvi import prior
from networkvi._messages import with_flag
from networkvi.cli._options import Options


def read_prior(options: Options, var: Mapping[str, pd.DataFrame] | None = None) -> dict[str, Any]:
    """The model's arguments for its prior. `var` holds each modality's features."""
    arguments: dict[str, Any] = {}
    if options.prior:
        try:
            arguments["prior"] = _terms(options.prior, options.organism)
        except prior.SeveralOrganismsError as error:
            if not (organism := prior.organism_of(var or {})):
                raise with_flag(error, "pass --organism") from None
            message = (
                f"Of the annotations of several organisms, the {organism} ones are used, like the features."
            )
            warnings.warn(f"{message} --organism chooses others.", stacklevel=2)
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
        "--prior takes an .obo file with its GAF or gene2go files; a .gmt file, alone or with Reactome's "
        f"relations and names; or one edge table. It was given {', '.join(path.name for path in files)}. "
        "To test several collections, pass them as --gene-sets."
    )
