"""The prior for data that come with none."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from networkvi._modalities import record
from networkvi.prior._catalog import guess_organism
from networkvi.prior._genes import GeneTable, genome_build, named_genes
from networkvi.prior._go import gene_ontology
from networkvi.prior._matching import name_columns
from networkvi.prior._mouse import mouse_genes
from networkvi.prior._peaks import covers_mouse_chromosomes, locate
from networkvi.prior._prior import Prior
from networkvi.prior._text import as_text


def default_prior(var: Mapping[str, pd.DataFrame], gene_table: GeneTable | None = None) -> Prior:
    """The bundled Gene Ontology: for mouse if the features are a mouse's, and else for human."""
    if organism_of(var, gene_table) != "mouse":
        return gene_ontology()
    warnings.warn(
        "The features look like a mouse's, so each gene takes the Gene Ontology terms of its human "
        "orthologue, and a gene without one reaches no term. For MGI's own annotations, give go-basic.obo "
        "and mgi.gaf.gz as the prior.",
        stacklevel=4,
    )
    return gene_ontology("mouse")


def for_organism(prior: Prior, var: Mapping[str, pd.DataFrame], gene_table: GeneTable | None) -> Prior:
    """Give upper-case gene sets, as Enrichr's are, mouse symbols if they or the data are a mouse's."""
    if not prior._is_upper_case or (prior.organism != "mouse" and organism_of(var, gene_table) != "mouse"):
        return prior
    if prior.organism != "mouse":
        warnings.warn(
            f"The features look like a mouse's, and the genes of {prior.name} are in upper case, like human "
            "ones. Each is taken as the mouse gene of the same name, which need not be its orthologue.",
            stacklevel=4,
        )
    symbols = {name.upper(): name for name in mouse_genes()["name"]}
    names = [symbols.get(name, name.capitalize()) for name in prior._genes["name"]]
    return replace(prior, organism="mouse", _genes=named_genes(names), _is_upper_case=False)


def organism_of(var: Mapping[str, pd.DataFrame], gene_table: GeneTable | None = None) -> str:
    """Genes say most, then peaks. Antibodies have the same names in both organisms."""
    for modality, features in var.items():
        if record(modality).is_genes:
            found = set(map(_of_genes, name_columns(features)))
            # Human names beside mouse ones are the user's own choice of orthologues.
            if organism := next((name for name in ("human", "mouse") if name in found), ""):
                return organism
    builds = [gene_table.genome] if gene_table else []
    for modality, features in var.items():
        if record(modality).is_regions:
            builds += as_text(features["genome"].unique()) if "genome" in features else []
            # Peaks need no coordinates where the user gives their genes.
            with suppress(ValueError):
                if covers_mouse_chromosomes(locate(features)):
                    return "mouse"
    return "mouse" if any(genome_build(build).startswith("mm") for build in builds) else ""


def _of_genes(names: list[str]) -> str:
    if words := [name for name in names if name and not name.isdecimal()]:
        return guess_organism(words)
    entrez = mouse_genes()["ids"].str.split("|").explode()
    return "mouse" if pd.Index(names).isin(entrez[entrez != ""]).mean() > 0.5 else ""
