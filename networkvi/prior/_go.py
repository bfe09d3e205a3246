"""The Gene Ontology as a prior."""

import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from networkvi._messages import counted
from networkvi._tables import PathLike, file_stem
from networkvi.prior._download import download
from networkvi.prior._genes import (
    NAME_COLUMNS,
    human_genes,
    mouse_genes,
    orthologues,
    snapshot_about,
    snapshot_table,
)
from networkvi.prior._go_files import Annotations, Ontology, read_annotations, read_obo
from networkvi.prior._names import guess_organism
from networkvi.prior._prior import Prior, TermLimits, assemble, organism_name

RELEASES = "https://release.geneontology.org"
_RENAMED = "2026-06-19"  # From this release on, annotation files have the second of these names.
_ANNOTATIONS = {
    "human": ("goa_human.gaf.gz", "gaf/HUMAN-uniprot.gaf.gz"),
    "mouse": ("mgi.gaf.gz", "gaf/MOUSE-mod.gaf.gz"),
}
_NAMESPACES = {"BP": "biological_process", "MF": "molecular_function", "CC": "cellular_component"}
_EVIDENCE = frozenset(
    {"EXP", "IDA", "IPI", "IMP", "IGI", "IEP", "HTP", "HDA", "HMP", "HGI", "HEP", "IBA", "IBD"}
    | {"IKR", "IRD", "ISS", "ISO", "ISA", "ISM", "IGC", "RCA", "TAS", "NAS", "IC", "ND", "IEA"}
)


def gene_ontology(
    organism: str = "human",
    release: str | None = None,
    *,
    namespace: str | Collection[str] | None = "biological_process",
    evidence: str | Collection[str] | None = None,
    exclude_evidence: str | Collection[str] = (),
    min_genes: int | None = None,
    max_genes: int | None = None,
    max_depth: int | None = None,
    cache_dir: PathLike | None = None,
    url: str = RELEASES,
) -> Prior:
    """The Gene Ontology (Ashburner et al., 2000) with an organism's annotations.

    Parameters
    ----------
    organism
        `"human"` or `"mouse"`.
    release
        The date of an official release to download, such as `"2024-01-17"`. By default, the bundled
        snapshot, which needs no network. There, a mouse gene has the terms of its human orthologue.
    namespace
        `"biological_process"`, `"molecular_function"` or `"cellular_component"` (or `"BP"`, `"MF"`,
        `"CC"`), several of them, or `None` for all.
    evidence
        Keep only these evidence codes. `ND` and negated rows are never kept.
    exclude_evidence
        Leave out these evidence codes, such as `"IEA"`.
    min_genes
        Drop terms with fewer genes of the data. By default 5, and fewer for small panels.
    max_genes
        Drop terms with more genes of the data.
    max_depth
        Drop terms whose longest path to a root has more edges. Their genes go to their ancestors.
    cache_dir
        Where downloads are kept. By default, the user's cache folder.
    url
        The release archive, or a mirror with the same layout.

    Examples
    --------
    >>> nvi.prior.gene_ontology(namespace="MF", exclude_evidence="IEA").name
    'Gene Ontology (molecular_function)'
    """
    limits = TermLimits(min_genes, max_genes, max_depth)
    codes = _codes(evidence), _codes(exclude_evidence)
    if (organism := organism_name(organism)) not in ("human", "mouse"):
        raise ValueError(f"organism is {organism!r}: pass 'human' or 'mouse', or give its files to read_go.")
    if release is None:
        (ontology, annotations), where = _bundled(), "the bundled snapshot"
        if organism == "human":
            return _build(ontology, annotations, "Gene Ontology", where, namespace, *codes, limits)
        name = "Gene Ontology through human orthologues"
        return _build(ontology, through_orthologues(annotations), name, where, namespace, *codes, limits)
    ontology, annotations = _release(organism, str(release), cache_dir, url)
    return _build(ontology, annotations, "Gene Ontology", f"release {release}", namespace, *codes, limits)


def read_go(
    obo: PathLike,
    annotations: PathLike | Sequence[PathLike],
    *,
    organism: str | int | None = None,
    namespace: str | Collection[str] | None = "biological_process",
    evidence: str | Collection[str] | None = None,
    exclude_evidence: str | Collection[str] = (),
    min_genes: int | None = None,
    max_genes: int | None = None,
    max_depth: int | None = None,
) -> Prior:
    r"""Read a release of the Gene Ontology (Ashburner et al., 2000), or another ontology, plain or gzipped.

    Annotations to an `alt_id` or a replaced term go to the current term. :attr:`Prior.dropped` counts the
    rows that are left out.

    Parameters
    ----------
    obo
        An ontology in OBO format, such as `go-basic.obo`.
    annotations
        One or several GAF 2 or NCBI gene2go files.
    organism
        `"human"`, `"mouse"` or an NCBI taxon ID. Needed only where the files hold several.
    namespace, evidence, exclude_evidence, min_genes, max_genes, max_depth
        As in :func:`gene_ontology`.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("go.obo").write_text("[Term]\nid: GO:0006955\nname: immune response")
    >>> _ = Path("gene2go").write_text("9606\t920\tGO:0006955\tIDA\t-")
    >>> nvi.prior.read_go("go.obo", "gene2go")
    Prior(Gene Ontology, human: 1 terms, 1 genes, 1 annotations)
    """
    limits = TermLimits(min_genes, max_genes, max_depth)
    codes = _codes(evidence), _codes(exclude_evidence)
    paths = [annotations] if isinstance(annotations, str | os.PathLike) else list(annotations)
    if not paths:
        raise ValueError("annotations is empty: pass at least one GAF or gene2go file.")
    ontology = read_obo(obo)
    rows = read_annotations(paths, organism_name(organism or ""))
    if not rows.organism:
        rows = replace(rows, organism=guess_organism(rows.genes["name"].tolist()))
    name = "Gene Ontology" if any(id_.startswith("GO:") for id_ in ontology.names) else file_stem(obo, "")
    return _build(ontology, rows, name, str(obo), namespace, *codes, limits)


def _codes(evidence: str | Collection[str] | None) -> set[str] | None:
    if evidence is None:
        return None
    codes = {code.upper() for code in ([evidence] if isinstance(evidence, str) else evidence)}
    if unknown := codes - _EVIDENCE:
        raise ValueError(f"Unknown evidence codes {sorted(unknown)}: use {', '.join(sorted(_EVIDENCE))}.")
    return codes


def _release(organism: str, date: str, cache_dir: PathLike | None, url: str) -> tuple[Ontology, Annotations]:
    if not re.fullmatch(r"\d{4}-\d{2}-\d{2}", date):
        raise ValueError(f"release is {date!r}: pass a date listed at {url}, such as '2024-01-17'.")
    mirror = "" if url == RELEASES else "-" + hashlib.sha256(url.encode()).hexdigest()[:8]
    base, folder = f"{url.rstrip('/')}/{date}", f"go-{date}{mirror}"
    ontology = download(f"{base}/ontology/go-basic.obo", f"{folder}/go-basic.obo", read_obo, cache_dir)
    gaf, failures = f"{folder}/{organism}.gaf.gz", []
    for name in _ANNOTATIONS[organism][:: -1 if date >= _RENAMED else 1]:
        try:
            rows = download(
                f"{base}/annotations/{name}", gaf, lambda path: read_annotations([path], organism), cache_dir
            )
            return replace(ontology, release=date), rows
        except OSError as error:
            failures.append(str(error))
    raise OSError(" ".join(failures))


def _bundled() -> tuple[Ontology, Annotations]:
    terms, rows = snapshot_table("terms"), snapshot_table("annotations")
    genes = human_genes()._frame[NAME_COLUMNS]
    ids = terms["id"].tolist()
    ontology = Ontology(
        release=snapshot_about()["release"],
        names=dict(zip(ids, terms["name"].tolist(), strict=True)),
        namespaces=dict(zip(ids, terms["namespace"].tolist(), strict=True)),
        # As many lists would set off a full garbage collection, which takes longer than all of this.
        parents={
            i: tuple(p.split("|")) if p else () for i, p in zip(ids, terms["parents"].tolist(), strict=True)
        },
    )
    rows["term"] = pd.Categorical.from_codes(rows["term"], ids)
    # Every human prior is matched through the bundled names, so this one need not repeat them.
    return ontology, Annotations(genes.assign(ids="", aliases=""), rows, "human", Counter())


def _terms_in(ontology: Ontology, namespaces: list[str], where: str) -> dict[str, str]:
    # An ontology that has no namespaces is used whole.
    present = set(ontology.namespaces.values())
    if "" not in present and (unknown := [name for name in namespaces if name not in present]):
        raise ValueError(f"{where} has no namespace {unknown[0]!r}: pass one of {sorted(present)}, or None.")
    wanted = {"", *(namespaces or present)}
    return {id_: name for id_, name in ontology.names.items() if ontology.namespaces[id_] in wanted}


def _build(
    ontology: Ontology,
    annotations: Annotations,
    name: str,
    where: str,
    namespace: str | Collection[str] | None,
    evidence: set[str] | None,
    excluded: set[str] | None,
    limits: TermLimits,
) -> Prior:
    asked = [namespace] if isinstance(namespace, str) else namespace or ()
    namespaces = sorted({_NAMESPACES.get(key.upper(), key) for key in asked})
    terms = _terms_in(ontology, namespaces, where)
    edges = [(child, parent) for child in terms for parent in ontology.parents[child] if parent in terms]

    rows, dropped = annotations.rows, Counter(annotations.dropped)

    def drop(reason: str, unwanted: pd.Series) -> pd.DataFrame:
        dropped[reason] += int(unwanted.sum())
        return rows[~unwanted]

    rows = drop("ND", rows["evidence"] == "ND")
    rows = drop("by evidence", rows["evidence"].isin(excluded or ()))
    if evidence is not None:
        rows = drop("by evidence", ~rows["evidence"].isin(evidence))
    if not (live := rows["term"].isin(ontology.names.keys())).all():
        n_rows = len(rows)
        rows = drop("unknown terms", ~live & ~rows["term"].isin(ontology.successors.keys()))
        current = {term: ontology.current(term) for term in rows["term"].unique()}
        rows = rows.assign(term=rows["term"].map(current)).explode("term", ignore_index=True)
        rows = drop("obsolete terms", rows["term"].isna())
        if len(rows) and dropped["unknown terms"] > n_rows / 20:
            warnings.warn(
                f"{dropped['unknown terms']:,} of {n_rows:,} annotations name terms that {where} lacks, and "
                "are left out. Use the whole ontology, of the same release as the annotations.",
                stacklevel=3,
            )
    n_usable = len(rows)
    rows = rows[rows["term"].isin(terms.keys())]
    if rows.empty:
        reasons = counted({**dropped, "in other namespaces": n_usable})
        raise ValueError(
            f"No annotation is left for {where} (dropped: {reasons}). Check namespace and evidence, and "
            "that the annotations belong to this ontology."
        )
    return assemble(
        name=f"{name} ({', '.join(namespaces)})"
        if namespaces and any(ontology.namespaces.values())
        else name,
        release=ontology.release,
        organism=annotations.organism,
        limits=limits,
        terms=terms,
        edges=([child for child, _ in edges], [parent for _, parent in edges]),
        genes=annotations.genes,
        annotations=(rows["gene"].to_numpy(), rows["term"].to_numpy()),
        where=where,
        dropped=dropped,
    )


def through_orthologues(human: Annotations) -> Annotations:
    """The bundled human annotations, each given to the gene's mouse orthologues."""
    rows = human.rows.merge(orthologues()[1], left_on="gene", right_on="human")
    rows = rows.assign(gene=rows["mouse"])[list(human.rows)].drop_duplicates(ignore_index=True)
    # Every mouse prior is matched through the bundled names, so this one need not repeat them.
    return replace(
        human, genes=mouse_genes().assign(ids="", previous="", aliases=""), rows=rows, organism="mouse"
    )
